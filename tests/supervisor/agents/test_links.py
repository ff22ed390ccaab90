import pytest

from pepe.protocol.errors import UsageError
from pepe.supervisor.agents import remove_agent, set_managed, set_route

OTHERS = {"b": {}, "c": {}, "acme/a": {}, "acme/b": {"id": "a_theirs"}}


@pytest.fixture
def fleet(configured):
    return lambda **a: configured(projects={"acme": {}}, agents={"a": a, **OTHERS})


@pytest.mark.parametrize(
    ("can_manage", "managed", "creates"),
    [
        (None, ["a"], False),
        ([], [], False),
        (["B", "new"], ["b"], True),
        (["a", "default/c"], ["a", "c"], False),
        (["*"], ["a", "b", "c"], True),
        (["acme/b", "a_theirs", "acme/*", "acme/new"], [], False),
    ],
)
def test_the_meanings_of_can_manage(fleet, can_manage, managed, creates):
    config = fleet(can_manage=can_manage).current()
    admin = config.agent("a")
    assert [agent.handle for agent in config.agents if config.may_manage(admin, agent)] == managed
    assert (config.may_create(admin, "new"), config.may_create(admin, "acme/new")) == (creates, False)


def test_authority_is_that_of_the_config_asked_and_not_of_an_earlier_one(fleet):
    file = fleet(can_manage=["*"], can_message=["b"])
    admin, target = file.current().agent("a"), file.current().agent("b")
    set_managed(file, "a", "*", remove=True)
    assert not file.current().may_manage(admin, target)
    assert file.current().routes(admin)
    remove_agent(file, "a")
    assert file.current().routes(admin) == []


def test_routes_written_by_hand_never_leave_the_project(fleet):
    config = fleet(can_message=["acme/b", "a_theirs", "ghost", "a", "C", "default/c"]).current()
    assert [agent.handle for agent in config.routes(config.agent("a"))] == ["c"]


def test_a_route_is_one_way_and_stays_in_its_project(fleet, raw):
    file = fleet(can_message=["C", "ghost"])
    for to in ("b", "B", "c"):
        set_route(file, "a", to)
    assert (raw()["agents"]["a"]["can_message"], "can_message" in raw()["agents"]["b"]) == (["C", "ghost", "b"], False)
    set_route(file, "a", "c", remove=True)
    assert set_route(file, "a", "ghost", remove=True).entry.can_message == ["b"]
    sender = set_route(file, "acme/a", "b")
    assert [agent.handle for agent in file.current().routes(sender)] == ["acme/b"]


@pytest.mark.parametrize("change", [set_route, set_managed])
@pytest.mark.parametrize(
    ("one", "other", "project"),
    [("a", "acme/b", None), ("a", "a_theirs", None), ("acme/a", "default/b", None), ("a", "c", "acme")],
)
def test_no_link_is_made_across_projects(fleet, everything, change, one, other, project):
    file, before = fleet(), everything()
    with pytest.raises(UsageError, match=r"in project (default|acme)"):
        change(file, one, other, project=project)
    assert everything() == before


@pytest.mark.parametrize(
    ("before", "target", "remove", "after"),
    [
        (None, "b", False, ["b"]),
        (None, "a", True, []),
        (None, "b", True, None),
        (None, "*", True, None),
        (["b"], "b", True, []),
        (["b"], "*", False, ["*"]),
        (["*"], "b", False, ["*"]),
        (["*"], "*", True, []),
    ],
)
def test_granting_and_taking_authority(fleet, before, target, remove, after):
    assert set_managed(fleet(can_manage=before), "a", target, remove=remove).entry.can_manage == after


def test_one_agent_cannot_be_taken_out_of_everyone(fleet):
    with pytest.raises(UsageError, match="manages every agent"):
        set_managed(fleet(can_manage=["*"]), "a", "b", remove=True)
