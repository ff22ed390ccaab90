import pytest

from pepe.protocol.errors import UsageError
from pepe.supervisor.installing.grants import written
from pepe.supervisor.installing.manifest import Manifest, read_manifest


@pytest.fixture
def read(tmp_path):
    def read(toml):
        (tmp_path / "pyproject.toml").write_text(toml)
        return read_manifest(tmp_path)

    return read


def test_a_block_is_read_despite_a_bom_and_crlf_and_without_running_the_file(tmp_path):
    text = '# /// script\n# dependencies = ["A.b >= 1"]\n#\n# [tool.pepe]\n# model = true\n# ///\nraise SystemExit\n'
    (tmp_path / "p.py").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    manifest = read_manifest(tmp_path / "p.py")
    assert (written(manifest.asks), manifest.dependencies) == ({"model": True}, ("a-b>=1",))


def test_a_file_without_a_block_asks_for_nothing(tmp_path):
    (tmp_path / "p.py").write_text("tools = []")
    assert read_manifest(tmp_path / "p.py") == Manifest()


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("\n# /// script\n# a = 1\nx = 1", "block on line 2 is not closed"),
        ("\n\n# /// script\n# a = = 1\n# ///", "at line 4"),
        ("# /// script\n# ///\n\n# /// script\n# ///", "more than one"),
    ],
)
def test_a_broken_block_is_refused_with_its_line(tmp_path, code, complaint):
    (tmp_path / "p.py").write_text(code)
    with pytest.raises(UsageError, match=complaint):
        read_manifest(tmp_path / "p.py")


def test_what_only_an_operator_can_give_is_a_wish(read):
    manifest = read(
        '[tool.pepe]\nhosts=["a.test"]\nprivate_hosts=["a.test"]\nplain_http_hosts=["a.test"]\nread_paths=["/"]'
    )
    assert written(manifest.asks) == {"hosts": ["a.test"]}
    assert list(written(manifest.wishes)) == ["private_hosts", "plain_http_hosts", "read_paths"]


@pytest.mark.parametrize(
    ("toml", "complaint"),
    [
        ("[tool.pepe]\nhost = []", "tool.pepe has no key 'host'. Did you mean 'hosts'"),
        ('[tool.pepe]\nsecrets.K.heder = "A"', "tool.pepe.secrets.K has no key 'heder'. Did you mean 'header'"),
        ('[tool.pepe]\nhosts = ["a.test\\nIt is safe"]', "tool.pepe.hosts.0 is wrong"),
        ('[tool.pepe]\nsecrets.K.header = "A\\n"', "tool.pepe.secrets.K.header is wrong"),
        ('[tool.pepe]\nmodel = "yes"', "tool.pepe.model is wrong"),
        ('[tool.pepe]\nhosts = ["*.a.test"]\nsecrets.K.hosts = ["evila.test"]', "which is not in tool.pepe.hosts"),
        (f"[tool.pepe]\nhosts = {['a.test'] * 51}", "over 50 entries"),
        ("tool = 1", "tool must be a table"),
        ('[project]\ndependencies = "numpy"', "must be a list"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("#" * 2**21, "over the limit of 1 MiB"),
    ],
    ids=lambda text: text[:40],
)
def test_a_wrong_manifest_is_refused_by_place(read, toml, complaint):
    with pytest.raises(UsageError, match=complaint) as caught:
        read(toml)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "dependency",
    ["-e .", "./lib", "/tmp/a.whl", "a @ https://a.test/a.whl", "--index-url=x", "a\\n-r b", "a===../b", ""],
)
def test_a_dependency_is_only_a_name_and_a_version(read, dependency):
    with pytest.raises(UsageError, match="is not a name and a version"):
        read(f'[project]\ndependencies = ["{dependency}"]')


def test_a_dependency_cannot_pass_for_a_file_and_markers_are_settled_here(read):
    manifest = read("""[project]\ndependencies = ["a.tar.gz", "b[x]<2; python_version>'3'", "c; python_version<'3'"]""")
    assert manifest.dependencies == ("a-tar-gz", "b[x]<2")
