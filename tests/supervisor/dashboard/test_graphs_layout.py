import random
from itertools import combinations, pairwise

import pytest

from pepe.supervisor.dashboard.pages.graphs_layout import START, laid_out
from pepe.supervisor.graphs.definition import END, Graph, VerifierNode


@pytest.mark.parametrize("size", [1, 3, 8, 40, 500])
@pytest.mark.parametrize("seed", range(3))
def test_in_any_graph_nothing_hides_a_node_or_a_label(size, seed):
    chance, ids = random.Random(seed), [f"n{number}" + "x" * (number % 40) for number in range(size)]
    ways = [[chance.choice([*ids, END]) for _ in range(chance.choice([1, 1, 2, 6]))] for _ in ids]
    nodes = [
        VerifierNode(id=id_, prompt="", verdicts={f"word{at}": to for at, to in enumerate(targets)})
        for id_, targets in zip(ids, ways, strict=True)
    ]
    layout = laid_out(Graph(name="g", project_id="p", agent_id="a", entry=ids[0], nodes=tuple(nodes)))
    wanted = {(START, ids[0]), *((one.id, target) for one in nodes for target in one.targets)}
    assert {(edge.source.id, edge.target.id) for edge in layout.edges} == wanted
    boxes = [(box.x - box.width / 2, box.y, box.x + box.width / 2, box.y + box.height) for box in layout.boxes]
    labels = [(e.x - e.width / 2, e.y - 9, e.x + e.width / 2, e.y + 9) for e in layout.edges if e.words]
    lines = [
        (min(x, u), min(y, v), max(x, u), max(y, v)) for e in layout.edges for (x, y), (u, v) in pairwise(e.points)
    ]

    def meet(one, other):
        return one[0] < other[2] and other[0] < one[2] and one[1] < other[3] and other[1] < one[3]

    assert not any(meet(*pair) for pair in combinations(boxes + labels, 2))
    assert not any(meet(line, box) for line in lines for box in boxes)
    for left, top, right, bottom in boxes + labels + lines:
        assert layout.left <= left <= right <= layout.left + layout.width
        assert 0 <= top <= bottom <= layout.height
