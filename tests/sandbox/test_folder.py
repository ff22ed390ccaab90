import errno
import os
import stat

import pytest

from pepe.sandbox import moving
from pepe.sandbox.folder import Entry, Folder, FolderError, Missing
from pepe.sandbox.spot import Kind

OPERATIONS = {
    "read": lambda folder, path: folder.read(path, 100),
    "write": lambda folder, path: folder.write(path, b"changed"),
    "entries": lambda folder, path: folder.entries(path),
    "remove": lambda folder, path: folder.remove(path),
    "move from": lambda folder, path: folder.move(path, folder, "taken"),
    "move to": lambda folder, path: folder.move("sub/note", folder, path),
}
every_operation = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root/sub").mkdir(parents=True)
    (tmp_path / "root/sub/note").write_bytes(b"inside")
    return tmp_path / "root"


@pytest.fixture
def folder(root):
    return Folder(root)


@pytest.fixture
def outside(tmp_path):
    """A folder next to the root, which must come through the test unchanged."""
    path = tmp_path / "root-outside"
    path.mkdir()
    (path / "note").write_bytes(b"secret")
    yield path
    assert {item.name: item.read_bytes() for item in path.iterdir()} == {"note": b"secret"}


@pytest.fixture
def other(tmp_path):
    (tmp_path / "other").mkdir()
    return Folder(tmp_path / "other")


@pytest.fixture
def separate_disks(monkeypatch):
    rename = os.rename

    def within_one_folder(source, target, *, src_dir_fd, dst_dir_fd):
        if src_dir_fd != dst_dir_fd:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        rename(source, target, src_dir_fd=src_dir_fd, dst_dir_fd=dst_dir_fd)

    monkeypatch.setattr(os, "rename", within_one_folder)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("target", ["sub", "./sub/", "sub/../sub", "../root/sub", "{root}/sub", "{alias}/sub"])
def test_a_link_that_ends_inside_is_followed(folder, root, tmp_path, target):
    (tmp_path / "alias").symlink_to(root)
    (root / "link").symlink_to(target.format(root=root, alias=tmp_path / "alias"))
    assert folder.read("link/note", 100) == b"inside"
    assert folder.entries("link") == [Entry("note", Kind.FILE, 6)]


@every_operation
@pytest.mark.parametrize("target", ["{outside}", "../root-outside", "sub/../../root-outside", "{root}/../root-outside"])
def test_a_link_to_a_folder_outside_is_refused(folder, root, outside, operation, target):
    (root / "link").symlink_to(target.format(root=root, outside=outside))
    with pytest.raises(FolderError, match=r"'link/note' leads out of .* through a link"):
        operation(folder, "link/note")


@pytest.mark.parametrize("operation", ["read", "write"])
@pytest.mark.parametrize("name", ["note", "absent"])
def test_a_link_to_a_file_outside_is_refused(folder, root, outside, operation, name):
    (root / "link").symlink_to(outside / name)
    with pytest.raises(FolderError, match="through a link"):
        OPERATIONS[operation](folder, "link")


@every_operation
@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("../root-outside/note", "leads out of"),
        ("{outside}/note", "must be relative"),
        ("a\0b", "NUL"),
        ("a\ud800", "lone surrogate"),
        ("x" * 300, "name that is too long"),
        ("x/" * 3000 + "x", "is too long"),
        ("sub/note/x", "not a folder"),
        ("loop/x", "too many links"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_a_bad_path_gets_its_cause(folder, root, outside, operation, path, cause):
    (root / "loop").symlink_to("loop")
    with pytest.raises(FolderError, match=cause) as caught:
        operation(folder, path.format(outside=outside))
    assert not isinstance(caught.value, Missing)
    assert len(str(caught.value).encode()) < 400


@pytest.mark.parametrize(("swapped", "target"), [("sub", ""), ("sub/note", "note")])
def test_a_name_swapped_for_a_link_just_before_it_is_opened_leads_nowhere(
    folder, root, outside, monkeypatch, swapped, target
):
    real_open = os.open

    def swap_first(name, *arguments, **options):
        if name == (root / swapped).name:
            (root / swapped).rename(root / "aside")
            (root / swapped).symlink_to(outside / target)
        return real_open(name, *arguments, **options)

    monkeypatch.setattr(os, "open", swap_first)
    with pytest.raises(FolderError):
        folder.read("sub/note", 100)
    assert (root / swapped).is_symlink()


def test_a_file_swapped_for_a_pipe_just_before_it_is_opened_does_not_block(folder, root, monkeypatch):
    real_open = os.open

    def swap_first(name, *arguments, **options):
        if name == "note":
            (root / "sub/note").unlink()
            os.mkfifo(root / "sub/note")
        return real_open(name, *arguments, **options)

    monkeypatch.setattr(os, "open", swap_first)
    with pytest.raises(FolderError, match="special file"):
        folder.read("sub/note", 100)


@pytest.mark.parametrize("operation", ["read", "write", "entries", "move from"])
def test_a_pipe_is_refused(folder, root, operation):
    os.mkfifo(root / "pipe")
    with pytest.raises(FolderError, match="'pipe' is a special file"):
        OPERATIONS[operation](folder, "pipe")


@pytest.mark.parametrize("path", ["absent", "absent/note", "dangling"])
def test_nothing_there_is_missing(root, path):
    (root / "dangling").symlink_to("absent")
    with pytest.raises(Missing, match=f"'shared/{path}' does not exist"):
        Folder(root, "shared/").read(path, 100)


def test_reading_stops_at_the_limit(folder):
    assert folder.read("sub/note", 6) == b"inside"
    with pytest.raises(FolderError, match="has 6 bytes, and the limit is 5 bytes"):
        folder.read("sub/note", 5)


def test_a_new_file_gets_its_parents_and_the_usual_mode(folder, root):
    folder.write("a/b/c", b"new")
    (root / "usual").touch()
    assert (root / "a/b/c").read_bytes() == b"new"
    assert mode(root / "a/b/c") == mode(root / "usual")


def test_replacing_keeps_the_mode_and_the_link_and_is_one_step(folder, root):
    (root / "sub/note").chmod(0o4751)
    (root / "link").symlink_to("sub/note")
    with (root / "sub/note").open("rb") as reader:
        folder.write("link", b"new")
        assert reader.read() == b"inside"
    assert (root / "link").is_symlink()
    assert (root / "sub/note").read_bytes() == b"new"
    assert mode(root / "sub/note") == 0o751


def test_a_failed_write_leaves_the_old_file_and_no_draft(folder, root, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(FolderError, match="No space left"):
        folder.write("sub/note", b"new")
    assert {item.name: item.read_bytes() for item in (root / "sub").iterdir()} == {"note": b"inside"}


@pytest.mark.parametrize("path", ["", "sub", "new/", "new/../../x", "d/" * 200 + "x"], ids=lambda path: path[:12])
def test_a_refused_write_makes_nothing(folder, root, path):
    with pytest.raises(FolderError):
        folder.write(path, b"new")
    assert os.listdir(root) == ["sub"]


def test_entries_are_sorted_typed_and_bounded(folder, root, outside):
    os.mkfifo(root / "pipe")
    (root / "link").symlink_to(outside)
    kinds = [(entry.name, entry.kind) for entry in folder.entries()]
    assert kinds == [("link", Kind.LINK), ("pipe", Kind.OTHER), ("sub", Kind.FOLDER)]
    assert len(folder.entries(".", 2)) == 2


def test_remove_takes_a_link_itself_a_file_or_an_empty_folder(folder, root, outside):
    (root / "link").symlink_to(outside / "note")
    with pytest.raises(FolderError, match="not empty"):
        folder.remove("sub")
    for path in ("link", "sub/note", "sub"):
        folder.remove(path)
    with pytest.raises(FolderError, match="the folder itself"):
        folder.remove(".")
    assert os.listdir(root) == []


@pytest.mark.parametrize("source", ["sub/note", "sub"])
@pytest.mark.parametrize("make", [lambda path: path.touch(), os.mkdir, lambda path: path.symlink_to("absent")])
def test_a_move_replaces_nothing(folder, root, source, make):
    make(root / "taken")
    before = (root / "taken").lstat()
    with pytest.raises(FolderError, match="'taken' already exists"):
        folder.move(source, folder, "taken")
    assert os.path.samestat(before, (root / "taken").lstat())
    assert (root / "sub/note").exists()


def test_a_folder_is_not_moved_into_itself(folder, root):
    with pytest.raises(FolderError, match="'sub' cannot be moved into itself"):
        folder.move("sub", folder, "sub/inner")
    assert os.listdir(root / "sub") == ["note"]


@pytest.mark.parametrize("one_disk", [True, False])
def test_a_move_keeps_modes_times_and_links(folder, root, other, outside, request, one_disk):
    if not one_disk:
        request.getfixturevalue("separate_disks")
    (root / "sub/link").symlink_to(outside)
    (root / "sub/note").chmod(0o750)
    os.utime(root / "sub/note", (1000, 1000))
    folder.move("sub", other, "a/b")
    other.move("a/b/note", folder, "back")
    assert (os.listdir(root), os.listdir(other.root / "a")) == (["back"], ["b"])
    assert [(item.name, item.readlink()) for item in (other.root / "a/b").iterdir()] == [("link", outside)]
    back = root / "back"
    assert (back.read_bytes(), mode(back), back.stat().st_mtime) == (b"inside", 0o750, 1000)


@pytest.mark.usefixtures("separate_disks")
@pytest.mark.parametrize("limit", ["COPY_BYTES", "COPY_ENTRIES"])
def test_a_copy_past_its_limit_leaves_both_sides_as_they_were(folder, root, other, monkeypatch, limit):
    monkeypatch.setattr(moving, limit, 1)
    with pytest.raises(FolderError, match="too large to move"):
        folder.move("sub", other, "new")
    assert os.listdir(other.root) == []
    assert (root / "sub/note").read_bytes() == b"inside"


@every_operation
def test_no_descriptor_is_left_open(folder, operation):
    before = len(os.listdir("/dev/fd"))
    with pytest.raises(FolderError):
        operation(folder, "sub/../sub/note/x")
    folder.read("sub/note", 100)
    assert len(os.listdir("/dev/fd")) <= before
