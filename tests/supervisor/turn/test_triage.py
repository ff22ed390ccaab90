import pytest

from pepe.protocol.errors import PepeError, UsageError
from pepe.supervisor.demo.scripted_model import Raw, Status, call
from pepe.supervisor.sessions.state import SessionState
from pepe.supervisor.turn import triage

pytestmark = pytest.mark.anyio


@pytest.fixture
def sorted_by(rig):
    def sorted_by(*verdicts, **entry):
        rig.script(*["from main"] * 3)
        rig.script(*["from cheap"] * 3, name="cheap")
        rig.agent(model="main", triage_model="sorter", simple_model="cheap", system_prompt="THE PERSONA")
        return rig.script(*verdicts, name="sorter", **entry)

    return sorted_by


def verdicts(rig):
    return [(event.verdict, event.chosen_model) for event in rig.of("triage")]


async def two_turns(rig):
    session = SessionState()
    first = await rig.run("hello", session=session)
    return [first.content, (await rig.run("more", session=session, history=first.messages)).content]


@pytest.mark.parametrize("verdict", ["SIMPLE", "It is simple."])
async def test_a_simple_session_stays_on_the_simple_model(rig, sorted_by, verdict):
    sorter = sorted_by(verdict)
    assert await two_turns(rig) == ["from cheap", "from cheap"]
    assert verdicts(rig) == [("simple", "cheap")]
    [asked] = sorter.requests
    assert asked["messages"][1] == {"role": "user", "content": "hello"}
    assert "THE PERSONA" not in str(asked)
    assert "tools" not in asked
    assert "".join(event.text for event in rig.of("assistant_delta")) == "from cheap" * 2


async def test_a_complex_session_keeps_its_model_and_is_not_sorted_again(rig, sorted_by):
    sorter = sorted_by("COMPLEX", "SIMPLE")
    assert await two_turns(rig) == ["from main", "from main"]
    assert (verdicts(rig), len(sorter.requests)) == ([("complex", None)], 1)


@pytest.mark.parametrize("failure", [Status(401, "no"), Status(503, "busy"), Raw([], then="drop")])
async def test_a_failed_triage_is_quiet_and_not_retried(rig, sorted_by, failure):
    sorter = sorted_by(failure, "SIMPLE")
    assert await two_turns(rig) == ["from main", "from main"]
    assert (verdicts(rig), len(sorter.requests)) == ([("failed", None)], 1)
    assert not rig.of("notice") + rig.of("retry")


async def test_a_slow_triage_is_given_up(rig, sorted_by, monkeypatch):
    monkeypatch.setattr(triage, "SECONDS", 0.05)
    sorted_by(Raw([], then="hang"))
    assert (await rig.run()).content == "from main"
    assert "no answer" in rig.of("triage")[0].detail


@pytest.mark.parametrize("field", ["triage_model", "simple_model"])
async def test_a_model_that_is_gone_does_not_stop_the_turn(rig, sorted_by, field):
    sorter = sorted_by("SIMPLE")
    rig.agent(**{field: "gone"})
    assert (await rig.run()).content == "from main"
    assert (verdicts(rig), sorter.requests) == ([("failed", None)], [])


@pytest.mark.parametrize(
    ("agent", "request_"),
    [
        ({"simple_model": None}, {}),
        ({}, {"model": "main"}),
        ({}, {"history": [{"role": "user", "content": "earlier"}]}),
    ],
)
async def test_when_there_is_no_triage(rig, sorted_by, agent, request_):
    sorter = sorted_by("SIMPLE")
    rig.agent(**agent)
    assert (await rig.run(**request_)).content == "from main"
    assert (verdicts(rig), sorter.requests) == ([], [])


async def test_a_very_long_message_is_complex_unasked(rig, sorted_by):
    sorter = sorted_by("SIMPLE")
    await rig.run("word " * triage.LONGEST_MESSAGE)
    assert (verdicts(rig), sorter.requests) == ([("complex", None)], [])


@pytest.mark.parametrize(("verdict", "asked"), [("SIMPLE", False), ("COMPLEX", True)])
async def test_model_select_is_asked_only_if_triage_chose_nothing(rig, sorted_by, verdict, asked):
    sorted_by(verdict)
    rig.plugin("picker", 'slot = "model_select"\ndef chain_for(agent): return ["main"]', pin="model_select")
    assert (await rig.run()).content == ("from main" if asked else "from cheap")
    assert bool(rig.of("slot_answered")) is asked


async def test_the_simple_model_has_its_own_fallbacks(rig, sorted_by):
    sorted_by("SIMPLE")
    rig.script(*[Status(503, "busy")] * 3, name="cheap", fallbacks=["main"])
    assert (await rig.run()).content == "from main"


async def test_a_triage_model_that_requires_redaction_gets_nothing_without_a_hook(rig, sorted_by):
    sorter = sorted_by("SIMPLE", require_redaction=True)
    assert (await rig.run("I am ann@example.com")).content == "from main"
    assert sorter.requests == []


async def test_a_simple_model_that_requires_redaction_refuses_the_turn(rig, sorted_by):
    sorted_by("SIMPLE")
    cheap = rig.script("from cheap", name="cheap", require_redaction=True)
    with pytest.raises(PepeError, match="redact"):
        await rig.run("I am ann@example.com")
    assert cheap.requests == []


async def test_triage_sees_only_redacted_text(rig, sorted_by):
    sorter = sorted_by("SIMPLE")
    rig.agent(hooks=["pii_redact"])
    await rig.run("I am ann@example.com")
    assert sorter.requests[0]["messages"][1]["content"].splitlines()[0] == "I am [EMAIL_1]"


async def test_after_end_session_the_next_turn_starts_afresh(rig, sorted_by):
    sorted_by("SIMPLE", "COMPLEX")
    rig.script(call("end_session"), "bye", name="cheap")
    talk = await rig.session()
    talk.state.grants |= {"end_session", "bash"}
    assert (await rig.send("THE OLD TOPIC")).content == "bye"
    assert (await rig.send()).content == "from main"
    assert "THE OLD TOPIC" not in str(rig.model.requests)
    assert (talk.state.grants, talk.state.ended) == (set(), False)


async def test_a_session_stays_with_its_agent(rig):
    rig.script("ok")
    rig.configure(agents={"assistant": {}, "other": {}})
    await rig.run(session=(session := SessionState()))
    with pytest.raises(UsageError, match="belongs to another agent"):
        await rig.run(agent="other", session=session)
