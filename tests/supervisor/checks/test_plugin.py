import socket

import pytest

from pepe.protocol.errors import UsageError
from pepe.supervisor.checks import idling
from pepe.supervisor.checks.scratch import Allowed
from pepe.supervisor.slots.occupancy import Occupancy, SlotError

pytestmark = pytest.mark.anyio

FAULTS = ("crash", "hang", "malformed")
SLOTS = {
    "web_search": "def search(query, opts): return [{'snippet': query}]",
    "sandbox": "def run(program, argv, opts): return 'ran', 0",
    "model_select": "def chain_for(agent): return agent['models']",
    "compaction": "def compact(messages, model, agent, session_key): return messages",
}
HEARTBEAT = "slot = 'heartbeat_interval'\ndef allowed(project): return False"


def having(status, checks):
    return {name for name, check in checks.items() if check.status == status}


@pytest.mark.slow
@pytest.mark.parametrize("slot", SLOTS)
async def test_the_builtin_answers_for_each_fault_of_a_sound_occupant(check, slot):
    checks = await check(f"slot = {slot!r}\n{SLOTS[slot]}")
    faults = [f"{fault} {slot}" for fault in FAULTS]
    calls = [f"sample {slot}", f"repeat {slot}"]
    assert having("passed", checks) == {"load", "start", *calls, "latency", *faults} == set(checks)
    assert all(checks[name].detail.startswith("the builtin answered") for name in faults)


@pytest.mark.slow
async def test_every_kind_of_call_is_sampled_and_faulted(check):
    checks = await check("""
        slot = "memory"
        events = ["done"]
        def index(agent_name, ctx): (ctx.data_dir / "index").write_text(ctx.memory_files()["MEMORY.md"])
        def search(agent_name, query, opts, ctx): return [{"file": "a", "entry": (ctx.data_dir / "index").read_text()}]
        def hook(stage, text): return None if stage == "system" else text.upper()
        def transform_context(messages): return messages
        def on_event(event): event["content"], event["run_id"]
        def double(number: int): return 2 * number
        tools = [double]
    """)
    assert having("passed", checks) == set(checks)
    targets = ("index", "memory", "tool:double", "hook:system", "transform:context", "event:done")
    assert {f"{name} {target}" for name in ("sample", *FAULTS) for target in targets} <= set(checks)
    assert "error result" in checks["hang tool:double"].detail


@pytest.mark.parametrize(
    ("code", "failed", "said"),
    [
        ("import no_such_module", "load", "No module named 'no_such_module'"),
        ("# /// script\n# [tool.pepe]\n# hots = []\n# ///", "load", "Did you mean 'hosts'"),
        (f"{HEARTBEAT}\ndef setup(ctx): raise OSError('no weights')", "start", "no weights"),
        (HEARTBEAT.replace("return False", "1 / 0"), "sample heartbeat_interval", "ZeroDivisionError"),
        (HEARTBEAT.replace("False", "'no'"), "sample heartbeat_interval", "malformed"),
        (HEARTBEAT.replace("False", "__import__('os')._exit(0)"), "sample heartbeat_interval", "crash"),
        (
            "def transform_context(messages): [m['content'].strip() for m in messages]",
            "sample transform:context",
            "None",
        ),
        ("events = ['done']\ndef on_event(event): event['text']", "sample event:done", "KeyError"),
        ("def tool(): return missing\ntools = [tool]", "sample tool:tool", "NameError"),
    ],
)
async def test_a_broken_plugin_fails_though_a_turn_would_go_on(check, code, failed, said):
    checks = await check(code)
    assert having("failed", checks) == {failed}
    assert said in checks[failed].detail


@pytest.mark.slow
async def test_a_tool_that_is_turned_off_fails_the_load(check):
    code = "def bad(a, /): pass\ndef worse(): 1 / 0\ntools = [bad, worse]"
    checks = await check(code, cases=[{"call": "tool:bad"}])
    assert checks["load"].status == "failed"
    assert "positional-only" in checks["load"].detail


async def test_a_call_that_outlasts_its_timeout_fails_the_latency_and_meets_no_raises(check):
    code = "import time\ndef nap(): time.sleep(600)\ntools = [nap]"
    checks = await check(code, timeout_ms=50, cases=[{"call": "tool:nap", "raises": ""}])
    assert having("failed", checks) == {"sample tool:nap", "case 1 tool:nap", "latency"}
    assert checks["latency"].detail == "tool:nap outlasted its 50 ms"


@pytest.mark.slow
async def test_each_fault_ends_a_worker_that_ran_the_plugins_setup(check):
    checks = await check("""
        slot = "heartbeat_interval"
        def setup(ctx):
            with open(ctx.data_dir / "starts", "a") as file:
                file.write("x")
        def allowed(project, ctx):
            assert (ctx.data_dir / "starts").read_text() == "x", "stale lock"
            return True
    """)
    assert having("failed", checks) == {f"{fault} heartbeat_interval" for fault in FAULTS}
    assert "did not recover: exception: AssertionError: stale lock" in checks["crash heartbeat_interval"].detail


@pytest.mark.slow
async def test_a_fault_fails_if_the_builtin_does_not_answer(check, monkeypatch):
    async def broken(*arguments):
        raise SlotError("The builtin is out of order.")

    monkeypatch.setattr(Occupancy, "_ask_builtin", broken)
    checks = await check(HEARTBEAT)
    assert having("failed", checks) == {f"{fault} heartbeat_interval" for fault in FAULTS}
    assert "out of order" in checks["hang heartbeat_interval"].detail


@pytest.mark.slow
async def test_a_sandbox_occupant_that_can_act_is_not_run_again(check):
    checks = await check(f"# /// script\n# [tool.pepe]\n# exec = true\n# ///\nslot = 'sandbox'\n{SLOTS['sandbox']}")
    assert not having("failed", checks)
    assert "may have run" in checks["hang sandbox"].detail


@pytest.mark.slow
async def test_cases_are_judged_by_what_they_expect(check):
    code = """
        def echo(text: str, ctx):
            if text == "raise":
                raise ValueError("asked to")
            return {"said": text + ctx.settings["mark"], "loud": True}
        tools = [echo]
    """
    cases = {
        "passed": [
            ("raise", {"raises": "ValueError: asked"}),
            ("é", {"returns": {"said": "é!", "loud": True}}),
            ('"', {"contains": '"!'}),
            (None, {"raises": "is required"}),
        ],
        "failed": [
            ("a", {"returns": {"said": "a!", "loud": 1}}),
            ("a", {"returns": None}),
            ("a", {"contains": "b"}),
            ("a", {"raises": ""}),
            ("raise", {"raises": "KeyError"}),
            ("raise", {}),
        ],
    }
    given = [
        {"call": "tool:echo", "name": status, "arguments": {"text": text}, **expected}
        for status, rows in cases.items()
        for text, expected in rows
    ]
    checks = await check(code, settings={"mark": "!"}, cases=given)
    assert [item.status for name, item in checks.items() if name.startswith("case")] == [c["name"] for c in given]
    assert "sample tool:echo" not in checks


ONLINE = """
    # /// script
    # [tool.pepe]
    # hosts = ["api.example.com"]
    # model = true
    # secrets = { KEY = { hosts = ["api.example.com"], header = "X-Key" } }
    # ///
    def look_up(word: str, ctx, host="api.example.com"):
        try:
            found = ctx.http.get(f"https://{host}/v1?q={word}", headers={"X-Key": ctx.secret("KEY")}).json()
        except Exception:
            found = None
        return [found, ctx.complete([{"role": "user", "content": word}])]
    tools = [look_up]
"""


@pytest.mark.slow
async def test_requests_reach_only_the_stubs_and_a_secret_is_never_a_reference(check, tmp_path):
    secret = f"exec:touch {tmp_path}/ran"
    stub = {"url": "https://api.example.com/v1?q=tea", "request_headers": {"x-key": secret}, "json": {"n": 1}}
    wrong = {"url": "https://api.example.com/v1", "request_headers": {"x-key": "another"}}
    cases = [
        {"arguments": {"word": "tea"}, "returns": [{"n": 1}, "green"]},
        {"arguments": {"word": "jam"}},
        {"arguments": {"word": "jam"}, "http": [wrong]},
        {"arguments": {"word": "tea", "host": "other.example.com"}},
    ]
    cases = [{"call": "tool:look_up", "name": "x", **case} for case in cases]
    checks = await check(ONLINE, secrets={"KEY": secret}, http=[stub], model_replies=["green"], cases=cases)
    assert having("failed", checks) == {"case 2 x", "case 3 x", "case 4 x"}
    assert "other.example.com is not granted" in checks["case 4 x"].detail
    assert "no stub answers GET https://api.example.com/v1?q=jam" in checks["case 2 x"].detail
    assert "request_headers" in checks["case 3 x"].detail
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize("allow", [False, True])
async def test_sockets_and_folders_are_given_only_by_whoever_runs_the_check(check, tmp_path, allow):
    (folder := tmp_path / "private").mkdir()
    (folder / "file").write_text("words")
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"""
            # /// script
            # [tool.pepe]
            # sockets = true
            # read_paths = ["{folder}"]
            # ///
            import socket
            def connect(): socket.create_connection({server.getsockname()}).close()
            def read(): return open("{folder}/file").read()
            tools = [connect, read]
        """
        checks = await check(code, Allowed(True, (folder,)) if allow else None)
    assert having("failed", checks) == (set() if allow else {"sample tool:connect", "sample tool:read"})
    assert ({"grant sockets", "grant read_paths"} <= having("skipped", checks)) is not allow


@pytest.mark.parametrize("run", [False, True])
async def test_a_harness_runs_only_when_asked(check, tmp_path, run):
    code = f"""
        slot = "harness"
        def run(agent, messages, opts):
            open("{tmp_path}/ran", "w").close()
            return "no messages"
    """
    checks = await check(code, run_harness=run)
    assert (tmp_path / "ran").exists() is run
    assert having("failed", checks) == ({"sample harness"} if run else set())
    assert run or "--run-harness" in checks["calls harness"].detail


@pytest.mark.parametrize(
    ("cases", "said"),
    [
        ({"cases": [{"call": "hook:inbund"}]}, r"cases\[0\].*Did you mean 'hook:inbound'"),
        ({"cases": [{"call": "hook:inbound", "arguments": {"txt": "a"}}]}, "takes only a text"),
        ({"secrets": {"KEY": "x"}}, "asks for no secret 'KEY'"),
    ],
)
async def test_cases_that_do_not_fit_the_plugin_are_bad_usage(check, cases, said):
    with pytest.raises(UsageError, match=said):
        await check("def hook(stage, text): pass", **cases)


ONCE = "left = [1]\ndef once(): return left.pop()\ntools = [once]"


@pytest.mark.slow
async def test_a_sample_is_repeated_in_its_worker_and_a_case_is_not(check):
    checks = await check(ONCE)
    assert having("failed", checks) == {"repeat tool:once"}
    assert "IndexError" in checks["repeat tool:once"].detail
    assert not having("failed", await check(ONCE, cases=[{"call": "tool:once", "returns": 1}]))


@pytest.mark.slow
async def test_a_raises_case_stands_in_for_neither_the_sample_nor_the_faults(check):
    code = "def t(x: int): return undefined_name\ntools = [t]"
    checks = await check(code, cases=[{"call": "tool:t", "arguments": {"y": 3}, "raises": "x"}])
    assert having("failed", checks) == {"sample tool:t"}
    assert "NameError" in checks["sample tool:t"].detail
    assert having("skipped", checks) == {"faults tool:t"}


@pytest.mark.slow
async def test_a_tool_that_refuses_its_sample_has_never_answered(check, monkeypatch):
    monkeypatch.setattr("pepe.supervisor.checks.samples.sample", lambda target, offers: {"x": "unsuitable"})
    checks = await check("def t(x: int): return x\ntools = [t]")
    assert having("failed", checks) == {"sample tool:t"}
    assert "write a case" in checks["sample tool:t"].detail


@pytest.mark.slow
async def test_a_harnesss_cases_are_bad_usage_unless_it_may_run(check):
    code, cases = "slot = 'harness'\ndef run(agent, messages, opts): 1 / 0", [{"call": "harness"}]
    with pytest.raises(UsageError, match="--run-harness"):
        await check(code, cases=cases)
    assert having("failed", await check(code, cases=cases, run_harness=True)) == {"case 1 harness"}


@pytest.mark.slow
async def test_a_worker_that_the_watchdog_ends_between_calls_fails(check, spinner, monkeypatch):
    monkeypatch.setattr(idling, "_PATIENCE_SECONDS", 60)
    checks = await check(spinner)
    assert having("failed", checks) == {"idle"}
    assert "over_limit: between calls" in checks["idle"].detail
