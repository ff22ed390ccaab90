"""Where a graph's nodes and edges go in a drawing.

Nodes stand in rows, from the start down. An edge to the next row is a curve. Any other runs in a lane beside the rows,
a loop on the left and a leap on the right, and all that share a target share a lane. So no edge passes behind a node.
"""

import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from pepe.protocol.text import one_line
from pepe.supervisor.graphs.definition import END, Graph, ToolNode, edges_of

START = " start"  # no node's id has a space
ABREAST = 4
_LETTER, _SMALL_LETTER = 7.9, 6.7
_SPACE, _LANE, _CURVE, _ARROW, _LABELS, _MARGIN = 24, 12, 22, 12, 28, 14
_LONGEST = 26


@dataclass
class Box:
    """`x` is its middle, and `y` its top."""

    id: str
    kind: str
    title: str
    caption: str
    width: float
    height: float
    row: int = 0
    x: float = 0
    y: float = 0


@dataclass
class Edge:
    """`words` are its verdicts. It leaves its source at `x`, and its label's middle is at `x` and `y`."""

    source: Box
    target: Box
    words: list[str]
    x: float = 0
    y: float = 0
    points: list[tuple[float, float]] = field(default_factory=list)

    @property
    def label(self) -> str:
        return one_line(", ".join(self.words), _LONGEST)

    @property
    def width(self) -> float:
        return _width(self.label, _SMALL_LETTER) + 12

    @property
    def side(self) -> int:
        """-1 for a loop, 0 for an edge to the next row, and 1 for a leap."""
        rows = self.target.row - self.source.row
        return -1 if rows < 1 else int(rows > 1)

    @property
    def path(self) -> str:
        at = [f"{x:.0f} {y:.0f}" for x, y in self.points]
        return f"M{at[0]}L{' '.join(at[1:])}" if self.side else "M{}L{}C{} {} {}L{}".format(*at)


@dataclass(frozen=True)
class Layout:
    boxes: list[Box]
    edges: list[Edge]
    left: int
    width: int
    height: int


def laid_out(graph: Graph) -> Layout:
    boxes, out = _parts(graph)
    rows = _rows(boxes, out)
    edges = [edge for row in rows for box in row for edge in out[box.id]]
    _place_across(rows, out)
    lanes = _lanes(rows, edges)
    height = _place_down(rows, out, edges, lanes)
    reach = [*lanes.values(), *(box.x + side * box.width / 2 for box in boxes.values() for side in (-1, 1))]
    left = round(min(reach)) - _MARGIN
    return Layout([box for row in rows for box in row], edges, left, round(max(reach)) + _MARGIN - left, round(height))


def _width(text: str, letter: float) -> float:
    return letter * (len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text))


def _parts(graph: Graph) -> tuple[dict[str, Box], dict[str, list[Edge]]]:
    boxes = {name: Box(name, "terminal", name.strip(), "", 68, 26) for name in (START, END)}
    for node in graph.nodes:
        title = one_line(node.id, _LONGEST)
        caption = one_line(f"tool: {node.tool}" if isinstance(node, ToolNode) else node.type, _LONGEST)
        width = max(120, _width(title, _LETTER) + 32, _width(caption, _SMALL_LETTER) + 32)
        boxes[node.id] = Box(node.id, node.type, title, caption, width, 46)
    out = {START: [Edge(boxes[START], boxes[graph.entry], [])], END: []}
    for node in graph.nodes:
        words, box = defaultdict[str, list[str]](list), boxes[node.id]
        for word, target in edges_of(node):
            words[target] += [word] if word else []
        out[node.id] = [Edge(box, boxes[target], verdicts) for target, verdicts in words.items()]
        box.width = max(box.width, sum(edge.width + 8 for edge in out[node.id]))
    if not any(END in node.targets for node in graph.nodes):
        del boxes[END]
    return boxes, out


def _rows(boxes: dict[str, Box], out: dict[str, list[Edge]]) -> list[list[Box]]:
    """A node stands below all that lead to it, but for those that do so by a loop."""
    order, seen = [], {END}
    for root in boxes:
        stack = [] if root in seen else [(root, reversed(out[root]))]
        seen.add(root)
        while stack:
            if (name := next((edge.target.id for edge in stack[-1][1] if edge.target.id not in seen), None)) is None:
                order.append(stack.pop()[0])
            else:
                seen.add(name)
                stack.append((name, reversed(out[name])))
    rows: defaultdict[int, list[Box]] = defaultdict(list)
    highest = dict.fromkeys(boxes, 1) | {START: 0}
    for name in [*reversed(order), *([END] if END in boxes else [])]:
        box = boxes[name]
        box.row = max(rows) + 1 if name == END else highest[name]
        while len(rows[box.row]) == ABREAST:
            box.row += 1
        rows[box.row].append(box)
        for edge in out[name]:
            highest[edge.target.id] = max(highest[edge.target.id], box.row + 1)
    return [rows[number] for number in range(len(rows))]


def _place_across(rows: list[list[Box]], out: dict[str, list[Edge]]) -> None:
    """In a row, nodes are in the order of the places from which they are reached, so that few edges cross."""
    reached: defaultdict[str, list[float]] = defaultdict(list)
    for row in rows:
        row.sort(key=lambda box: sum(reached[box.id]) / (len(reached[box.id]) or 1))
        x = -(sum(box.width + _SPACE for box in row) - _SPACE) / 2
        for box in row:
            box.x, leaving = x + box.width / 2, out[box.id]
            # Of the loops and of the leaps, the shortest is outermost, as its lane is the nearest.
            leaving.sort(key=lambda edge: (edge.side, -edge.target.row))
            share, port = box.width / (sum(edge.width + 8 for edge in leaving) or 1), x
            for edge in leaving:
                edge.x, port = port + (edge.width + 8) * share / 2, port + (edge.width + 8) * share
                reached[edge.target.id] += [] if edge.side else [edge.x]
            x += box.width + _SPACE


def _lanes(rows: list[list[Box]], edges: list[Edge]) -> dict[tuple[int, str], float]:
    """The x of each, by side and target. Short ones come first, and each passes just outside all that is in its way."""
    gaps: dict[tuple[int, str], tuple[int, int]] = {}
    for edge in edges:
        if edge.side:
            ends = edge.source.row, edge.target.row - 1, *gaps.get((edge.side, edge.target.id), ())
            gaps[edge.side, edge.target.id] = min(ends), max(ends)
    halves = [row[-1].x + row[-1].width / 2 + _LANE / 2 for row in rows]
    beside_gaps = [max(pair) for pair in pairwise([*halves, 0])]
    taken, lanes = {-1: beside_gaps, 1: list(beside_gaps)}, {}
    for (side, target), (first, last) in sorted(gaps.items(), key=lambda item: item[1][1] - item[1][0]):
        far = max(taken[side][first : last + 1]) + _LANE
        taken[side][first : last + 1] = [far] * (last + 1 - first)
        lanes[side, target] = side * far
    return lanes


def _place_down(
    rows: list[list[Box]], out: dict[str, list[Edge]], edges: list[Edge], lanes: dict[tuple[int, str], float]
) -> float:
    """Under a row come its labels, the tracks out to the lanes, the curves, and the tracks in. Returns the height."""
    y, tracks_in = float(_MARGIN), {}
    for row in rows:
        for key in [(side, box.id) for box in row for side in (-1, 1) if (side, box.id) in lanes]:
            tracks_in[key], y = y + _LANE / 2, y + _LANE
        top = y + (_ARROW if row is not rows[0] else 0)
        for box in row:
            box.y = top
        leaving, bottom = [edge for box in row for edge in out[box.id]], top + max(box.height for box in row)
        y, tracks_out = bottom + _LABELS * any(edge.words for edge in leaving), {}
        for edge in sorted(leaving, key=lambda edge: -edge.side * edge.x):
            if edge.side and (edge.side, edge.target.id) not in tracks_out:
                tracks_out[edge.side, edge.target.id] = y = y + _LANE
        curve = _CURVE + min(max((abs(e.x - e.target.x) for e in leaving if not e.side), default=0) / 6, 60)
        for edge in leaving:
            key, edge.y = (edge.side, edge.target.id), bottom + _LABELS / 2 + 2
            edge.points = [(edge.x, bottom), (edge.x, tracks_out.get(key, y))]
            if not edge.side:
                middle = y + curve / 2
                edge.points += [(edge.x, middle), (edge.target.x, middle), (edge.target.x, y + curve)]
        y += curve
    for edge in edges:
        if edge.side:
            lane, track = lanes[edge.side, edge.target.id], tracks_in[edge.side, edge.target.id]
            edge.points += [(lane, edge.points[-1][1]), (lane, track), (edge.target.x, track)]
        edge.points.append((edge.target.x, edge.target.y))
    return y
