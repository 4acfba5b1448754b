"""Draws graphs with Graphviz, as inline SVG that takes its colours and its font from the page.

The `pygraphviz` wheels include Graphviz, so no program has to be installed.
"""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

from pygraphviz import AGraph

POINTS_PER_INCH = 72
_FONT = {"fontname": "monospace", "fontsize": 12}


def new_graph(**attributes: Any) -> AGraph:
    graph = AGraph(directed=True, strict=False, bgcolor="transparent", pad=0.02, **attributes)
    graph.node_attr.update(_FONT, shape="box", width=0, height=0, margin="0.1,0.07")
    graph.edge_attr.update(_FONT, arrowsize=0.8)
    return graph


def label(lines: Sequence[str], heading: str = "") -> str:
    """Lines of text, below a bold one. Graphviz would read a backslash as an escape."""
    bold = [f"<b>{escape(heading)}</b>"] if heading else []
    rows = "".join(f"<tr><td>{row}</td></tr>" for row in [*bold, *map(escape, lines)])
    table = f'<table border="0" cellspacing="0" cellpadding="0">{rows}</table>'
    return "<" + table.replace("\\", "\\\\") + ">"


def inline_svg(graph: AGraph, engine: str, description: str, css_class: str = "") -> str:
    """`description` is for screen readers. One point of the drawing is one pixel of the page."""
    with _without_stderr():
        drawn = graph.draw(format="svg", prog=engine).decode()
    found = re.search(r'<svg width="(\d+)pt".*?(viewBox="[^"]*")[^>]*>(.*)', drawn, re.DOTALL)
    assert found
    width, view_box, content = found.groups()
    # A page has many drawings, so their ids would clash. The titles would show as tooltips.
    content = re.sub(r"<!--.*?-->|<title>.*?</title>|\n", "", content)
    content = re.sub(r'<g id="[^"]*"', "<g", content)
    return (
        f'<svg role="img" class="{css_class}" aria-label="{escape(description)}" {view_box}'
        f' style="max-width:{width}px">{content}'
    )


@contextlib.contextmanager
def _without_stderr() -> Iterator[None]:
    """The wheel's Fontconfig warns of each setting that only newer ones know. Errors raise."""
    with open(os.devnull, "wb") as nowhere, open(os.dup(2), "wb") as original:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original.fileno(), 2)
