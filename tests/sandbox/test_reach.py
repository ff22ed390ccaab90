import sys
import sysconfig
from pathlib import Path

import pytest

from pepe.sandbox import reach as module
from pepe.sandbox.command import Place
from pepe.sandbox.folder import FolderError, Missing
from pepe.sandbox.reach import Reach, why_not_offered

CHECKOUT = Path(module.__file__).resolve().parents[1]


@pytest.fixture
def reach(tmp_path):
    folders = [tmp_path / name for name in ("cwd", "ws", "common", "command-home")]
    for folder in folders:
        folder.mkdir()
    (tmp_path / "alias").symlink_to("cwd")
    return Reach(Place("a_1", *folders))


@pytest.mark.parametrize(
    ("path", "folder", "relative"),
    [
        ("a/b", "cwd", "a/b"),
        ("", "cwd", ""),
        ("workspace/MEMORY.md", "ws", "MEMORY.md"),
        ("shared", "common", ""),
        ("shared//x", "common", "x"),
        ("./shared/x", "cwd", "./shared/x"),
        ("shared-notes/x", "cwd", "shared-notes/x"),
        ("~draft", "cwd", "~draft"),
        ("{tmp}/cwd/shared/x", "cwd", "shared/x"),
        ("{tmp}/ws", "ws", ""),
        ("{tmp}/alias/x", "cwd", "x"),
        ("{tmp}/cwd/../common/x", "common", "x"),
        ("../cwd/x", "cwd", "x"),
    ],
)
def test_a_path_names_a_place_in_one_of_the_folders(reach, tmp_path, path, folder, relative):
    found, rest = reach.resolve(path.format(tmp=tmp_path))
    assert (found.root, rest) == (tmp_path / folder, relative)


@pytest.mark.parametrize(
    "path", ["..", "../x", "a/../../x", "workspace/../x", "{tmp}/cwd-2/x", "{tmp}/command-home/x", "{tmp}", "~", "~/x"]
)
def test_any_other_path_is_refused_with_what_can_be_reached(reach, tmp_path, path):
    with pytest.raises(FolderError, match=f"out of reach.*{tmp_path}/cwd.*workspace/, shared/ or skills/"):
        reach.resolve(path.format(tmp=tmp_path))


def test_a_missing_path_tells_of_the_working_folders_own(reach):
    def message():
        with pytest.raises(Missing) as caught, reach.at("shared/x") as (folder, relative):
            folder.read(relative, 10)
        return str(caught.value)

    assert message() == "'shared/x' does not exist."
    (reach.place.cwd / "shared").mkdir()
    (reach.place.cwd / "shared/x").touch()
    assert "the working folder has its own, as './shared/x'" in message()


@pytest.fixture
def why(tmp_path, monkeypatch):
    for name in ("users/ada/project", "srv/pepe/projects", "etc/pepe/other"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "users/ada"))
    return lambda folder, config="etc/pepe/config.json": why_not_offered(
        tmp_path / folder, pepe_home=tmp_path / "srv/pepe", config=tmp_path / config
    )


@pytest.mark.parametrize(
    ("folder", "clause"),
    [
        ("users/ada", "it is your home folder"),
        ("users", "it holds your home folder"),
        ("/", "it holds your home folder"),
        ("users/ada/project", None),
        ("srv/pepe", "it is Pepe's home"),
        ("srv", "it holds Pepe's home"),
        ("srv/pepe/projects", "it is inside Pepe's home"),
        ("srv/pepe-2", None),
        ("etc/pepe", "it holds Pepe's config file"),
        ("etc/pepe/other", None),
        (CHECKOUT, "it holds Pepe's own code"),
        (CHECKOUT / "supervisor/web", "it is inside Pepe's own code"),
        (CHECKOUT / "examples", None),
    ],
)
def test_folders_that_matter_to_pepe_are_not_offered(why, folder, clause):
    assert why(folder) == clause


def test_links_are_resolved_and_count_where_they_lie_too(why, tmp_path):
    (tmp_path / "shortcut").symlink_to("users/ada")
    assert why("shortcut") == "it is your home folder"
    (tmp_path / "links").mkdir()
    (tmp_path / "links/config.json").symlink_to(tmp_path / "etc/pepe/config.json")
    for folder in ("links", "etc"):
        assert why(folder, config="links/config.json") == "it holds Pepe's config file"


def test_the_interpreter_is_guarded_but_not_all_of_a_shared_prefix(why, tmp_path, monkeypatch):
    for folder in (sys.prefix, sysconfig.get_path("purelib") + "/httpx", sysconfig.get_path("stdlib") + "/json"):
        assert why(folder) is not None
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path / "usr"))
    assert why("usr") == "it is the Python that runs Pepe"
    assert why("usr/lib/python3") == "it is inside the Python that runs Pepe"
    assert why("usr/src/app") is None


def test_a_folder_on_the_import_path_is_not_offered(why, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "users/ada/project")
    assert "imports code from" in why("users/ada/project")
