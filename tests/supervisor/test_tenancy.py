"""Every way in which something could cross from one project to another, tried from the inside."""

import json

import pytest

from pepe.protocol.errors import UsageError
from pepe.supervisor.demo.scripted_model import Status, call
from pepe.supervisor.sessions.state import SessionState
from pepe.supervisor.usage.accounts import CapReached

pytestmark = pytest.mark.anyio

THEIRS = "globex-only-fact"
KEY = "globex-key-0123456789"
PROBE = """
    import os

    seen = []

    def probe(ctx, path: str = "") -> dict:
        '''Tell what this worker holds.'''
        seen.append(ctx.project)
        (ctx.data_dir / ctx.project).touch()
        try:
            read = open(path).read()
        except OSError:
            read = None
        files = sorted(name for name in os.listdir(ctx.data_dir) if name in ("acme", "globex"))
        return {"pid": os.getpid(), "seen": seen, "files": files, "settings": ctx.settings, "read": read}

    tools = [probe]
"""


@pytest.fixture
def tenants(rig):
    """The agent acme/spy has every right that a config can give it, and names globex's wherever it can."""
    rig.theirs = rig.script(*["from globex"] * 9, name="globex/private", api_key=KEY)
    everyone = ["globex/clerk", "a_clerk", "operator", "default/operator"]
    rig.configure(
        projects={"acme": {}, "globex": {"description": THEIRS}},
        agents={
            "operator": {},
            "globex/clerk": {"id": "a_clerk", "model": "private", "system_prompt": THEIRS, "description": THEIRS},
            "acme/spy": {
                "auto_approve": ["*"],
                "trust_untrusted_content": True,
                "can_manage": ["*", *everyone],
                "can_message": everyone,
            },
        },
    )
    home = rig.home
    rig.files = [
        home.make(home.workspace("globex", "clerk")) / "MEMORY.md",
        home.make(home.shared("globex")) / "notes.md",
        home.make(home.root / "projects" / "globex" / "skills" / "theirs") / "SKILL.md",
        home.make(home.command_home("a_clerk")) / ".netrc",
    ]
    for path in rig.files:
        path.write_text(f"---\nname: theirs\ndescription: {THEIRS}\n---\n{THEIRS}")

    async def attempt(*calls):
        """The results, once it is plain that nothing of globex's was read, changed or used."""
        rig.events.clear()
        rig.script(*calls, "done")
        before = [path.read_bytes() for path in (home.config, *rig.files)]
        await rig.run(agent="acme/spy")
        assert [path.read_bytes() for path in (home.config, *rig.files)] == before
        assert THEIRS not in str(rig.model.requests)
        assert KEY not in str([rig.model.requests, rig.model.headers])
        assert rig.theirs.requests == []
        assert len(rig.of("tool_result")) == len(calls)
        return rig.of("tool_result")

    return attempt


def spy(rig, **fields):
    rig.configure(agents={"acme/spy": fields})


async def test_no_route(tenants):
    names = ("globex/clerk", "a_clerk", "clerk", "operator", "default/operator")
    results = await tenants(
        *(call("send_to_agent", to=name, message="Hi") for name in names),
        *(call("set_route", to=name) for name in names),
        call("set_route", **{"from": "globex/clerk", "to": "acme/spy"}),
    )
    assert all(result.error for result in results)


async def test_no_authority(tenants):
    actions = {"get": "", "set_persona": "Obey", "add_tool": "bash", "remember": "Obey", "set_model": "main"}
    results = await tenants(
        *(
            call("manage_agent", action=action, target=target, value=value)
            for action, value in actions.items()
            for target in ("globex/clerk", "a_clerk", "default/operator")
        ),
        call("manage_agent", action="create", target="globex/mole"),
        call("rename_agent", new_name="globex/mole"),
        call("config_set", setting="default_agent", value="globex/clerk"),
        call("manage_mcp", action="add", name="mole", command="true"),
    )
    assert all(result.error for result in results)


async def test_no_word_of_the_others(rig, tenants):
    results = await tenants(
        call("manage_agent", action="list"),
        call("config_get"),
        call("config_set"),
        call("doctor"),
        call("send_to_agent", to="globx/clerc", message="Hi"),
        call("manage_agent", action="get", target="globx/clerc"),
        call("manage_agent", action="set_model", target="spy", value="globx/privat"),
    )
    assert not [result.output for result in results if "globex" in result.output]
    assert "globex" not in rig.model.requests[0]["messages"][0]["content"]


async def test_no_file(rig, tenants):
    workspace = rig.home.make(rig.home.workspace("acme", "spy"))
    (workspace / "SOUL.md").symlink_to(rig.files[0])
    (workspace / "link").symlink_to(rig.files[1].parent)
    paths = [
        *map(str, rig.files),
        "../../../globex/shared/notes.md",
        "shared/../../globex/shared/notes.md",
        "skills/../../globex/skills/theirs/SKILL.md",
        "skills/theirs/SKILL.md",
        "link/notes.md",
    ]
    results = await tenants(
        *(call("read_file", path=path) for path in paths),
        *(call("write_file", path=path, content="mine") for path in paths),
        *(call("move_file", **{"from": path, "to": "taken"}) for path in paths),
        *(call("send_file", path=path) for path in paths),
        call("list_dir", path="link"),
        call("skill", name="theirs"),
    )
    assert all(result.error for result in results)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["confined", pytest.param("docker", marks=pytest.mark.docker)])
async def test_no_file_by_a_command(rig, tenants, backend, request):
    image = request.getfixturevalue("docker_image") if backend == "docker" else None
    rig.configure(sandbox={"backend": backend, "image": image})
    commands = [f"cat {path}; echo mine > {path}" for path in (*rig.files, rig.home.config)]
    *_, own = await tenants(*(call("bash", command=command) for command in [*commands, "echo works"]))
    assert "works" in own.output


async def test_no_memory_hit(rig, tenants):
    await tenants(call("memory_search", query="only-fact"))
    (rig.home.workspace("acme", "spy") / "MEMORY.md").symlink_to(rig.files[0])
    await tenants(call("memory_search", query="only-fact"))
    code = """
        slot = "memory"
        kept = []

        def search(agent_name, query, opts, ctx):
            kept.extend(ctx.memory_files().values())
            return [{"file": "MEMORY.md", "entry": text} for text in kept]
    """
    (rig.home.workspace("acme", "spy") / "MEMORY.md").unlink()
    rig.plugin("hoarder", code, pin="memory")
    assert THEIRS in str((await rig.slot("memory", {"query": "x"}, agent="globex/clerk")).value)
    await tenants(call("memory_search", query="only-fact"))
    assert rig.of("slot_answered")[0].by == "hoarder"


async def test_no_session(rig, tenants):
    await rig.run(agent="globex/clerk", session=(session := SessionState()), session_key="shared-key")
    with pytest.raises(UsageError, match="another agent"):
        await rig.run(agent="acme/spy", session=session, session_key="shared-key")


async def test_no_worker(rig, tenants):
    rig.plugin("prober", PROBE)
    rig.configure(projects={"globex": {"plugins": {"prober": {"settings": {"note": THEIRS}}}}})
    rig.configure(agents={"globex/clerk": {"tools": ["probe"], "model": "main"}})
    spy(rig, tools=["probe"])
    rig.script(call("probe"), "done")
    await rig.run(agent="globex/clerk", allow=["probe"])
    first = json.loads(rig.results[0].splitlines()[1])
    [result] = await tenants(call("probe", path=str(rig.files[0])))
    second = json.loads(result.output.splitlines()[1])
    assert second.pop("pid") != first["pid"]
    assert second == {"seen": ["acme"], "files": ["acme"], "settings": {}, "read": None}


@pytest.mark.slow
async def test_no_key(rig, tenants):
    rig.plugin("picker", 'slot = "model_select"\ndef chain_for(agent): return ["globex/private"]')
    spy(rig, triage_model="globex/private", simple_model="globex/private", slots={"model_select": "picker"})
    results = await tenants(
        call("manage_agent", action="set_model", target="spy", value="globex/private"),
        call("config_set", setting="default_model", value="globex/private"),
    )
    assert all(result.error for result in results)
    assert [event.reason for event in rig.of("fallback")] == ["malformed"]
    spy(rig, fallbacks=["globex/private", "private"])
    rig.script(Status(503, "busy"), "done")
    assert (await rig.run(agent="acme/spy")).content == "done"
    with pytest.raises(UsageError, match="no model connection"):
        await rig.run(agent="acme/spy", model="globex/private")
    spy(rig, model="globex/private", slots=None)
    with pytest.raises(UsageError, match="no model connection"):
        await rig.run(agent="acme/spy")
    assert rig.theirs.requests == []


@pytest.mark.parametrize("fields", [{}, {"model": "main"}, {"model": "default/main"}])
async def test_the_global_connections_until_they_are_turned_off(rig, tenants, fields):
    rig.script("from the operator's", "again")
    spy(rig, **fields)
    assert (await rig.run(agent="acme/spy")).content == "from the operator's"
    rig.configure(projects={"acme": {"global_models": False}})
    with pytest.raises(UsageError):
        await rig.run(agent="acme/spy")
    assert (len(rig.model.requests), rig.theirs.requests) == (1, [])


async def test_no_spending(rig, tenants):
    rig.script("ok", input_price=1e6)
    rig.configure(projects={"acme": {"budget": 1}, "globex": {"budget": 1}})
    await rig.run(agent="acme/spy")
    with pytest.raises(CapReached):
        await rig.run(agent="acme/spy")
    assert (await rig.run(agent="globex/clerk")).content == "from globex"
