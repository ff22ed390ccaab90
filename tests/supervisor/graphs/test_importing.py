import json

import pytest

from pepe.protocol.errors import PepeError, UsageError
from pepe.supervisor.graphs import checks, library, mermaid
from pepe.supervisor.graphs.definition import as_written, from_json, to_json
from pepe.supervisor.graphs.problem import InvalidGraph

pytestmark = pytest.mark.anyio

DRAFT = {"id": "draft", "type": "agent", "prompt": "Crítica: {{graph?}}", "next": "graph"}
VERIFY = {"id": "graph", "type": "verifier", "prompt": "{{draft}}", "verdicts": {"pass": "end", "fail": "draft"}}


def written(*nodes):
    return {"name": "g", "agent": "assistant", "entry": nodes[0]["id"], "nodes": list(nodes)}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
async def test_a_file_reads_the_same_however_it_was_saved_and_replacing_keeps_the_id(rig, encoding):
    first = await library.import_graph(rig.services, written(DRAFT, VERIFY))
    data = json.dumps(written(DRAFT, VERIFY), indent=1, ensure_ascii=False).replace("\n", "\r\n").encode(encoding)
    with pytest.raises(UsageError, match="--overwrite"):
        await library.import_graph(rig.services, data)
    second = await library.import_graph(rig.services, data, overwrite=True)
    assert (first.replaced, second.replaced, second.warnings) == (False, True, [])
    assert library.by_id(rig.services, first.stored.id).graph == second.stored.graph == first.stored.graph


@pytest.mark.parametrize(("data", "cause"), [(b'{\n"a": 1,}', "line 2"), (b'{"a":1,"a":2}', "twice"), (b" ", "empty")])
async def test_a_file_that_is_not_json_says_where(rig, data, cause):
    with pytest.raises(UsageError, match=cause):
        await library.import_graph(rig.services, data)


async def test_every_problem_is_reported_at_once_with_its_node(rig):
    rig.configure(projects={"acme": {}}, agents={"assistant": {"tools": ["bash"]}, "peer": {}, "acme/spy": {}})
    expected = {
        "draft": ({**DRAFT, "prompt": "{{graph}}"}, "cannot have a value"),
        "graph": ({**VERIFY, "verdicts": {"fail": "drat"}}, "Did you mean 'draft'"),
        "#3": ({"id": "end", "type": "human", "ask": "?"}, "reserved"),
        "a": ({"id": "a", "type": "agent", "promt": "x"}, "Did you mean 'prompt'"),
        "b": ({"id": "b", "type": "human", "ask": "{{inptu}}"}, "Did you mean 'input'"),
        "c": ({"id": "c", "type": "parallel", "agent": "peer", "tasks": ["x"]}, "can_message"),
        "d": ({"id": "d", "type": "agent", "agent": "acme/spy", "prompt": "x"}, "nothing crosses a project"),
        "i": ({"id": "i", "type": "agent "}, "no node type 'agent '"),
        "e": ({"id": "e", "type": "tool", "tool": "list_dir"}, "does not have"),
        "f": ({"id": "f", "type": "tool", "tool": "delegate"}, "parallel node"),
        "j": ({"id": "j", "type": "tool", "tool": "schedule_task"}, "cannot call schedule_task"),
        "k": ({"id": "k", "type": "tool", "tool": "watch"}, "cannot call watch"),
        "g": ({"id": "g", "type": "tool", "tool": "bash", "args": {"command": 3}}, "of type string"),
        "h": ({"id": "h", "type": "tool", "tool": "bash", "args": {"command": "eval {{input}}"}}, "as code"),
    }
    nodes = [node for node, _ in expected.values()]
    with pytest.raises(InvalidGraph) as raised:
        await library.import_graph(rig.services, written(*nodes, nodes[-1]))
    for node, cause in [*((node, cause) for node, (_, cause) in expected.items()), ("h", "both have")]:
        assert any(item.node == node and cause in item.text for item in raised.value.problems), (node, raised.value)
    assert library.listed(rig.services) == []


async def test_warnings_tell_of_dead_nodes_and_of_taint(rig):
    rig.agent(auto_approve=["write_file"])
    search = {"id": "s", "type": "tool", "tool": "web_search", "args": {"query": "x"}, "next": "draft"}
    save = {"id": "w", "type": "tool", "tool": "write_file", "args": {"path": "{{date}}", "content": "{{draft}}"}}
    data = written(search, {**DRAFT, "prompt": "{{s}}", "next": "w"}, save, {"id": "x", "type": "human", "ask": "?"})
    imported = await library.import_graph(rig.services, data)
    said = {item.node: item.text for item in imported.warnings}
    assert "never runs" in said["x"]
    assert "{{draft}} holds outside content" in said["w"]
    assert checks.unattended(imported.stored.graph, rig.services.file.current(), ["write_file"]) == []


async def test_agents_are_bound_by_id_and_rights_follow_the_config(rig):
    rig.configure(agents={"assistant": {"can_message": ["peer"]}, "peer": {"id": "a_1"}})
    data = written({"id": "a", "type": "parallel", "agent": "peer", "tasks": ["x"]})
    graph = (await library.import_graph(rig.services, data)).stored.graph
    assert as_written(graph, rig.services.file.current()) == {**data, "max_steps": 25}
    rig.agent(can_message=[])
    assert "can_message" in checks.rights(graph, graph.node("a"), rig.services.file.current())
    rig.configure(agents={"assistant": {"can_message": ["peer"]}, "peer": {"id": "a_2"}})
    assert "removed" in checks.rights(graph, graph.node("a"), rig.services.file.current())
    with pytest.raises(PepeError, match="Upgrade"):
        from_json({**to_json(graph), "version": 2})


async def test_a_drawing_keeps_ids_in_labels_and_marks_a_path(rig):
    graph = (await library.import_graph(rig.services, written(DRAFT, VERIFY))).stored.graph
    lines = [line.strip() for line in mermaid.draw(graph, ["draft", "graph", "end"]).splitlines()]
    assert {'n2{"graph<br/>verifier"}', 'n2 -->|"pass"| finish', "class n1,n2,finish visited"} <= set(lines)
    assert lines[-1].startswith("linkStyle 0,1,2 ")
    stored = to_json(graph)
    stored["nodes"][1]["verdicts"] = {'"]<b>': "end"}
    assert '|"#34;#93;#60;b#62;"|' in mermaid.draw(from_json(stored))
