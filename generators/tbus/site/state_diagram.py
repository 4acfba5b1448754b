"""A life cycle as a graph of its states, which Graphviz lays out."""

import textwrap

from tbus.spec.lifecycle import Lifecycle

from .graphviz import inline_svg, label, new_graph

Moves = dict[tuple[str, str], list[str]]  # the events that lead from one state to another


def state_diagram(lifecycle: Lifecycle) -> str:
    """A wide and a narrow drawing. The style sheet shows the one that fits."""
    moves: Moves = {}
    for row in lifecycle.transitions:
        for state in row.states:
            moves.setdefault((state, row.next_state or state), []).append(row.event)
    drawings = _draw(lifecycle, moves, "wide", 24, 0.3) + _draw(lifecycle, moves, "narrow", 11, 0.1)
    return f'<div class="diagram" data-search-exclude>{drawings}</div>'


def _draw(lifecycle: Lifecycle, moves: Moves, css_class: str, columns: int, space: float) -> str:
    graph = new_graph(nodesep=space, ranksep=0.25)
    for state in lifecycle.states:
        staying = _wrap(moves.get((state, state), []), columns)
        graph.add_node(state, label=label(staying, state), style="rounded", **{"class": "state"})
    for (source, target), events in moves.items():
        if source != target:
            # A label beside its arrow would take more room, and could be taken for another's.
            middle = f"{source} {target}"
            graph.add_node(middle, label=label(_wrap(events, columns)), shape="plain")
            graph.add_edge(source, middle, dir="none", weight=2)
            graph.add_edge(middle, target)
    return inline_svg(graph, "dot", f"The life cycle of a {lifecycle.name}", css_class)


def _wrap(events: list[str], columns: int) -> list[str]:
    """A name that is too long for a line goes on in the next, after an underscore."""
    names = (name.replace("_", "_ ") if len(name) > columns else name for name in events)
    lines = textwrap.wrap(", ".join(names), columns + 1, break_long_words=False)
    return [line.replace("_ ", "_") for line in lines]
