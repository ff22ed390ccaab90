import pytest

from support.engine import containers_of

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("name", "arguments", "output"),
    [
        ("bash", {"command": "echo out; echo err >&2; exit 3"}, "Error: out\nerr\n[exit status 3]"),
        ("bash", {"command": "true"}, "[no output]"),
        ("run_script", {"code": "import sys; print(sys.argv[1:])", "args": ["$HOME; x", "-v"]}, "['$HOME; x', '-v']\n"),
        ("run_script", {"language": "Bash", "code": 'echo "$1"', "args": ["a  b"]}, "a  b\n"),
        ("run_script", {"file": "workspace/-hello.sh", "args": ["you"]}, "hello you\n"),
    ],
)
async def test_commands_and_scripts_run(rig, name, arguments, output):
    (rig.workspace / "-hello.sh").write_text('echo hello "$1"')
    assert (await rig.tool(name, **arguments)).output == output


@pytest.mark.parametrize(
    ("name", "arguments", "complaint"),
    [
        ("bash", {"command": "sleep 99", "timeout_ms": 50}, "its whole timeout_ms of 50]\n[exit status 124]"),
        ("bash", {"command": "true", "timeout_ms": 0}, "timeout_ms must be from 1"),
        ("bash", {"command": "a\0b"}, "NUL"),
        ("bash", {"command": "#" * 200_000}, "Save it with write_file"),
        ("run_script", {}, "either `code` or `file`"),
        ("run_script", {"code": "1", "language": "pyton"}, "Did you mean 'python'"),
        ("run_script", {"file": "absent.py"}, "absent.py"),
    ],
)
async def test_a_command_that_cannot_finish_says_why(rig, name, arguments, complaint):
    result = await rig.tool(name, **arguments)
    assert result.error
    assert complaint in result.output


async def test_the_operators_tool_timeout_bounds_a_builtin(rig):
    rig.agent(tool_timeouts_ms={"bash": 100})
    assert (await rig.tool("bash", command="sleep 99")).output == "Error: bash was stopped at its limit of 100 ms."


@pytest.mark.slow
@pytest.mark.docker
async def test_a_failed_occupant_falls_back_to_docker_and_never_to_the_host(rig, docker_image, monkeypatch):
    monkeypatch.setenv("PROVIDER_KEY", "sk-very-secret")
    rig.script(api_key="${PROVIDER_KEY}")
    rig.plugin("box", 'import os\nslot = "sandbox"\ndef run(program, argv, opts): os._exit(1)', pin="sandbox")
    rig.configure(sandbox={"backend": "docker", "image": docker_image})
    result = await rig.tool("bash", command=f"ls /.dockerenv; env; cat {rig.home.config}; echo x > made")
    assert result.output.startswith("/.dockerenv\n")
    assert "very-secret" not in result.output
    assert "config.json: No such file" in result.output
    assert (await rig.tool("read_file", path="made")).output == "x\n"
    assert len(containers_of(rig.home.root)) == 1
