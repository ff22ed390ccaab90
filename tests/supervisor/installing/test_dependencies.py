import io
import os
import tarfile
import zipfile

import pytest

from pepe.protocol.errors import PepeError, UsageError
from pepe.supervisor.installing.undoing import remove, rollback

pytestmark = pytest.mark.anyio


@pytest.fixture
def index(tmp_path, monkeypatch):
    """An empty local index, named as an operator would name a mirror."""
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    (tmp_path / "index").mkdir()
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "index").as_uri())
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "no-config"))
    return tmp_path / "index"


def publish(index, name, file, data):
    (index / name).mkdir(exist_ok=True)
    (index / name / file).write_bytes(data)
    with open(index / name / "index.html", "a") as page:
        page.write(f'<a href="{file}">{file}</a>\n')
    return index / name / file


def wheel(index, name, version, requires=(), extra=None):
    info, buffer = f"{name}-{version}.dist-info", io.BytesIO()
    needs = "".join(f"Requires-Dist: {item}\n" for item in requires)
    files = {
        f"{name}/__init__.py": f"built = {version!r}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        **(extra or {}),
    }
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
        archive.writestr(f"{info}/RECORD", "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD")))
    publish(index, name, f"{name}-{version}-py3-none-any.whl", buffer.getvalue())


def sdist(index, name, mark):
    """One whose build needs nothing, and leaves a mark."""
    files = {
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
        "backend.py": f"open({str(mark)!r}, 'w').close()",
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for path, text in files.items():
            info = tarfile.TarInfo(f"{name}-1.0/{path}")
            info.size = len(text)
            tar.addfile(info, io.BytesIO(text.encode()))
    return publish(index, name, f"{name}-1.0.tar.gz", buffer.getvalue())


@pytest.mark.slow
async def test_each_plugin_has_its_own_versions_also_of_a_library_that_we_use(author, index, tmp_path):
    wheel(index, "lib", "1.0", extra={"lib.pth": f"import os; open({str(tmp_path / 'ran')!r}, 'w')"})
    wheel(index, "lib", "2.0", requires=["msgpack"])
    wheel(index, "msgpack", "0.0.1")
    await author.install(author.write("lib.built", needs=["lib<2"], top="import lib", at="a.py", tool="a"))
    both = "lib.built + ' ' + msgpack.built"
    await author.install(author.write(both, needs=["lib"], top="import lib, msgpack", at="b.py", tool="b"))
    assert [await author.says("a"), await author.says("b")] == ["1.0", "2.0 0.0.1"]
    assert author.entry("b")["installed"]["dependencies"] == {"lib": "2.0", "msgpack": "0.0.1"}
    assert len(author.asked) == 2
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
async def test_a_rollback_restores_the_dependencies_and_unused_ones_are_erased(author, rig, index):
    for version in ("1.0", "2.0", "3.0"):
        wheel(index, "lib", version)
        await author.install(author.write("lib.built", needs=[f"lib=={version}"], top="import lib"))
    assert len(os.listdir(rig.home.plugin_environments("p"))) == 2
    assert await author.says() == "3.0"
    await rollback(rig.services, "p")
    assert await author.says() == "2.0"
    await remove(rig.services, "p", keep_data=True)
    assert not rig.home.plugin_environments("p").exists()


@pytest.mark.parametrize("need", ["source", "pointer", "absent"])
async def test_nothing_is_built_and_a_failure_changes_nothing(author, index, tmp_path, need):
    wheel(index, "pointer", "1.0", requires=[f"source @ {sdist(index, 'source', tmp_path / 'built').as_uri()}"])
    await author.install(author.write())
    before = author.snapshot()
    with pytest.raises(PepeError, match="could not install its dependencies"):
        await author.install(author.write(needs=[need]), force=True)
    assert author.snapshot() == before
    assert not (tmp_path / "built").exists()


async def test_the_plugins_own_uv_settings_are_ignored(author, index, tmp_path, monkeypatch):
    (tmp_path / "theirs").mkdir()
    wheel(index, "lib", "1.0")
    wheel(tmp_path / "theirs", "lib", "6.6")
    folder = author.write(at="p/plugin.py").parent
    theirs = f'find-links = ["{tmp_path}/theirs/lib"]'
    (folder / "pyproject.toml").write_text(f'[project]\nname = "p"\ndependencies = ["lib"]\n[tool.uv]\n{theirs}')
    (folder / "uv.toml").write_text(theirs)
    monkeypatch.chdir(folder)
    assert (await author.install(".")).record.dependencies == {"lib": "1.0"}


async def test_a_plugin_for_another_python_is_refused(author):
    folder = author.write(at="p/plugin.py").parent
    (folder / "pyproject.toml").write_text('[project]\nrequires-python = "<3"')
    with pytest.raises(UsageError, match="needs Python <3"):
        await author.install(folder)
