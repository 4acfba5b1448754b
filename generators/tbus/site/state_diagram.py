"""A life cycle's table as a graph in layers: states, and between them the events that move on.

That is too wide for a phone, which gets the states in one column.
"""

import textwrap
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import pairwise

from tbus.spec.lifecycle import Lifecycle

from . import svg

_SPACE, _BETWEEN_ROWS, _PADDING = 14, 34, 8
_SWEEPS = 12
_COLUMN_WIDTH, _STATE_WIDTH, _LANE = 356, 80, 12


@dataclass(eq=False)
class _Node:
    """A state, a label, or, without lines, a place that an arrow passes."""

    row: int
    lines: list[str] = field(default_factory=list)
    is_state: bool = False
    x: float = 0

    @property
    def width(self) -> float:
        longest = max(map(len, self.lines), default=0) * svg.CHARACTER_WIDTH
        return max(longest + 2 * _PADDING, 90) if self.is_state else longest + 4

    @property
    def height(self) -> float:
        return len(self.lines) * svg.LINE_HEIGHT + (2 * _PADDING if self.is_state else 4)


def state_diagram(lifecycle: Lifecycle) -> str:
    moves: dict[tuple[str, str], list[str]] = {}
    for row in lifecycle.transitions:
        for state in row.states:
            moves.setdefault((state, row.next_state or state), []).append(row.event)
    earlier = {
        state: [source for source, target in moves if target == state != source]
        for state in lifecycle.states
    }
    states: dict[str, _Node] = {}
    for state in TopologicalSorter(earlier).static_order():
        depth = max((states[source].row + 2 for source in earlier[state]), default=0)
        staying = textwrap.wrap(", ".join(moves.get((state, state), ())), 22)
        states[state] = _Node(depth, [state, *staying], is_state=True)
    arrows = []
    for (source, target), events in moves.items():
        if source != target:
            first, last = states[source], states[target]
            passed = [_Node(row) for row in range(first.row + 2, last.row)]
            arrows.append([first, _Node(first.row + 1, events), *passed, last])
    rows = _arrange(list(states.values()), arrows)
    title = f"The life cycle of a {lifecycle.name}"
    return (
        '<div class="diagram" data-search-exclude>'
        f"{_draw(title, rows, arrows)}{_draw_column(title, list(states), moves)}</div>"
    )


def _arrange(states: list[_Node], arrows: list[list[_Node]]) -> list[list[_Node]]:
    """Each node moves towards the mean of those that it is joined to, row by row."""
    nodes = [*states, *(node for arrow in arrows for node in arrow[1:-1])]
    rows = [[node for node in nodes if node.row == row] for row in range(states[-1].row + 1)]
    joined: dict[_Node, list[_Node]] = {node: [] for node in nodes}
    for upper, lower in (pair for arrow in arrows for pair in pairwise(arrow)):
        joined[upper].append(lower)
        joined[lower].append(upper)
    for sweep in range(_SWEEPS):
        for row in rows[:: -1 if sweep % 2 else 1]:
            wish = {}
            for node in row:
                near = [each.x for each in joined[node] if sweep or each.row < node.row]
                wish[node] = sum(near) / len(near) if near else 200.0 * row.index(node)
            row.sort(key=wish.__getitem__)
            _pack(row, wish)
    left = min(node.x - node.width / 2 for node in nodes) - 2
    for node in nodes:
        node.x -= left
    return rows


def _pack(row: list[_Node], wish: dict[_Node, float]) -> None:
    """As near to their wishes as they fit: nodes that collide move as one block."""
    offsets = [0.0]
    for one, other in pairwise(row):
        offsets.append(offsets[-1] + (one.width + other.width) / 2 + _SPACE)
    blocks: list[list[float]] = []
    for node, offset in zip(row, offsets, strict=True):
        block = [wish[node] - offset]
        while blocks and sum(blocks[-1]) / len(blocks[-1]) > sum(block) / len(block):
            block = blocks.pop() + block
        blocks.append(block)
    origins = [sum(block) / len(block) for block in blocks for _ in block]
    for node, origin, offset in zip(row, origins, offsets, strict=True):
        node.x = origin + offset


def _draw(title: str, rows: list[list[_Node]], arrows: list[list[_Node]]) -> str:
    heights = [max(node.height for node in row) for row in rows]
    tops = [2 + sum(heights[:index]) + index * _BETWEEN_ROWS for index in range(len(rows))]

    def top(node: _Node) -> float:
        return tops[node.row] + (heights[node.row] - node.height) / 2

    def port(node: _Node, other: _Node) -> float:
        """Arrows share the edge of a state, in the order of their other ends."""
        if not node.is_state:
            return node.x
        end = 0 if other.row > node.row else -1
        others = sorted(arrow[1 if end == 0 else -2].x for arrow in arrows if arrow[end] is node)
        return node.x + ((others.index(other.x) + 1) / (len(others) + 1) - 0.5) * node.width

    parts = []
    for upper, lower in (pair for arrow in arrows for pair in pairwise(arrow)):
        start, end = port(upper, lower), port(lower, upper)
        leaves = top(upper) + upper.height * bool(upper.lines)
        bend = tops[lower.row] - _BETWEEN_ROWS
        steps = (
            f"M{start:.0f} {leaves:.0f}V{bend:.0f}c0 18 {end - start:.0f} 8 {end - start:.0f} 26"
        )
        parts.append(svg.path(f"{steps}V{top(lower):.0f}"))
        if lower.is_state:
            parts.append(svg.arrowhead(end, top(lower), 0, 1))
    for node in (node for row in rows for node in row):
        if node.is_state:
            parts.append(
                svg.box(node.x - node.width / 2, top(node), node.width, node.height, "state", 8)
            )
        for index, line in enumerate(node.lines):
            y = top(node) + (_PADDING if node.is_state else 2) + index * svg.LINE_HEIGHT + 11
            style = ("faint" if index else "strong") if node.is_state else ""
            parts.append(svg.text(node.x, y, line, style))
    width = max(node.x + node.width / 2 for row in rows for node in row) + 2
    return svg.figure(title, width, tops[-1] + heights[-1] + 2, parts, "wide")


def _draw_column(title: str, states: list[str], moves: dict[tuple[str, str], list[str]]) -> str:
    """Arrows leave a state to the right, and run down a lane for each state that they lead to."""
    lanes = {state: _COLUMN_WIDTH - _LANE * place - 2 for place, state in enumerate(states[::-1])}
    left, parts, y = _STATE_WIDTH + 1, [], 1.0
    room = int((min(lanes.values()) - left) / svg.CHARACTER_WIDTH)
    departures: dict[str, float] = {}  # where each lane begins
    for state in states:
        top = y
        if state in departures:
            y += 12
            parts.append(svg.path(f"M{lanes[state]} {departures[state]:.0f}V{y:.0f}H{left}"))
            parts.append(svg.arrowhead(left, y, -1, 0))
        for target in (each for each in states if (state, each) in moves):
            y += 6
            for line in textwrap.wrap(", ".join(moves[state, target]), room):
                y += svg.LINE_HEIGHT
                parts.append(svg.text(left + 8, y, line, "faint" * (target == state), "start"))
            if target != state:
                y += 7
                parts.append(svg.path(f"M{left} {y:.0f}H{lanes[target]}"))
                parts.append(svg.arrowhead(lanes[target], y, 1, 0))
                departures.setdefault(target, y)
        y = max(y + 10, top + 28)
        parts.append(svg.box(1, top, _STATE_WIDTH, y - top, "state", 8))
        parts.append(svg.text(1 + _STATE_WIDTH / 2, (top + y) / 2 + 4, state, "strong"))
        y += _SPACE
    return svg.figure(title, _COLUMN_WIDTH, y, parts, "narrow")
