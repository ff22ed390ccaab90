import json

import pytest

pytestmark = pytest.mark.anyio

TOKEN = "123456:a-token-that-nobody-may-see"


@pytest.fixture(autouse=True)
def _channels(rig):
    def on(agent, **fields):
        return {"provider": "telegram", "agent": agent, "config": {"bot_token": TOKEN}, **fields}

    plain = {"tools": ["bash"]}
    agents = {
        "help": plain,
        "twin": plain,
        "bold": {**plain, "auto_approve": ["bash"]},
        "handy": {"tools": ["write_file"]},
        "relay": {**plain, "can_message": ["bold"]},
    }
    rig.configure(
        projects={"acme": {}},
        agents={"admin": {"can_manage": [*agents]}, **agents, "other": plain, "acme/help": plain},
        channels={
            "desk": on("help"),
            "public": on("help", open=True, enabled=False),
            "theirs": on("other"),
            "acme/far": on("help"),
        },
    )


async def test_it_changes_the_channels_of_agents_that_it_manages(chat):
    async def does(action, **arguments):
        return await chat.does("admin", "manage_channel", action=action, name="desk", **arguments)

    listed = await does("list")
    assert [one["name"] for one in json.loads(listed)] == ["desk", "public"]
    assert TOKEN not in listed
    await does("set_agent", agent="twin")
    await does("set_heartbeat", heartbeat_minutes=30, heartbeat_hours=[8, 22])
    await does("disable")
    entry = chat.config.channels[0].entry
    assert (entry.agent, entry.heartbeat_minutes, entry.heartbeat_hours, entry.enabled) == ("twin", 30, [8, 22], False)
    await does("enable")
    await does("set_heartbeat", heartbeat_minutes=0)
    entry = chat.config.channels[0].entry
    assert (entry.heartbeat_minutes, entry.enabled) == (None, True)
    await does("remove")
    assert "desk" not in [channel.name for channel in chat.config.channels]


@pytest.mark.parametrize(
    ("action", "arguments", "said"),
    [
        ("add", {"name": "new", "agent": "help", "token_env": "T"}, "add telegram new --agent help --token '${T}'`"),
        ("add", {"name": "new", "agent": "help", "token_env": TOKEN}, "name of a variable"),
        ("add", {"name": "a; b", "agent": "help"}, "cannot name a channel"),
        ("open", {}, "`pepe channel open desk`"),
        ("allow", {}, "`pepe channel allow desk ID`"),
        ("set_trainers", {}, "`pepe channel allow desk ID --approver`"),
        ("enable", {"name": "public"}, "`pepe channel enable public`"),
        ("remove", {"name": "theirs"}, "you manage no channel"),
        ("disable", {"name": "acme/far"}, "you manage no channel"),
        ("set_agent", {"agent": "other"}, "you do not manage"),
        ("set_agent", {"agent": "acme/help"}, "you do not manage"),
        ("set_agent", {"agent": "bold"}, "`pepe channel set desk --agent bold`"),
        ("set_agent", {"agent": "handy"}, "can do more than help"),
        ("set_agent", {"agent": "relay"}, "can do more than help"),
        ("set_heartbeat", {"heartbeat_minutes": 1}, "at least 5"),
        ("set_heartbeat", {"heartbeat_hours": [8]}, "such as [8, 22]"),
    ],
)
async def test_what_it_may_not_do_changes_nothing(chat, action, arguments, said):
    answer = await chat.refused("admin", "manage_channel", **{"action": action, "name": "desk", **arguments})
    assert said in answer
    assert TOKEN not in answer


async def test_an_agent_cannot_take_the_name_that_a_channel_waits_for(rig, chat):
    rig.configure(channels={"theirs": {"agent": "ghost"}})
    assert "a channel" in await chat.refused("help", "rename_agent", new_name="ghost")
