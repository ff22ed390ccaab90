import pytest

from pepe.protocol.errors import UsageError
from pepe.supervisor.plugins.mcp_program import as_typed, locate, program_paths


def make(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        (root / name).chmod(0o755 if "bin/" in name else 0o644)


def readable(root, *argv):
    return {path.removeprefix(f"{root}/") for path in program_paths([str(root / word) for word in argv])}


def test_a_venvs_script_gets_its_environment_and_python_but_not_what_lies_beside_them(tmp_path):
    files = dict.fromkeys(["py/bin/python3", "py/lib/python3.12/os.py", "app/lib/a.py", "app/.env"], "")
    make(tmp_path, {**files, "app/pyvenv.cfg": f"home = {tmp_path}/py/bin"})
    make(tmp_path, {"app/bin/serve": f"#!{tmp_path}/app/bin/python\n"})
    (tmp_path / "app/bin/python").symlink_to(tmp_path / "py/bin/python3")
    assert readable(tmp_path, "app/bin/serve") == {"app/bin", "app/lib", "app/pyvenv.cfg", "py/bin/python3", "py/lib"}


def test_a_node_script_gets_its_packages_code(tmp_path):
    make(tmp_path, dict.fromkeys(["bin/node", "package.json", "node_modules/a/i.js", "dist/index.js", ".env"], ""))
    assert readable(tmp_path, "bin/node", "dist/index.js") == {"bin/node", "package.json", "node_modules", "dist"}


def test_a_server_cannot_name_the_files_that_it_gets(tmp_path):
    make(tmp_path, {"private/lib/key": "", "app/bin/serve": f"#!{tmp_path}/private/lib/key\n"})
    make(tmp_path, {"app/pyvenv.cfg": f"home = {tmp_path}/private/bin"})
    assert readable(tmp_path, "app/bin/serve", "private") == {"app/bin", "app/pyvenv.cfg"}


def test_only_a_typed_command_is_looked_for_in_the_current_folder(tmp_path, monkeypatch):
    make(tmp_path, {"bin/run": "", "server.py": ""})
    monkeypatch.chdir(tmp_path)
    assert as_typed("bin/run", ["-u", "server.py"]) == [f"{tmp_path}/bin/run", "-u", f"{tmp_path}/server.py"]
    assert locate(f"{tmp_path}/bin/run", ["server.py"])[1] == "server.py"
    with pytest.raises(UsageError):
        locate("bin/run", [])
