"""Shapes of inline SVG, which take their colours from the page."""

from html import escape

CHARACTER_WIDTH = 7.3  # of the 12-pixel monospace text
LINE_HEIGHT = 15


def text(x: float, y: float, content: str, style: str = "", anchor: str = "middle") -> str:
    return (
        f'<text x="{x:.0f}" y="{y:.0f}" class="{style}" text-anchor="{anchor}">'
        f"{escape(content)}</text>"
    )


def box(x: float, y: float, width: float, height: float, style: str, radius: int = 0) -> str:
    return (
        f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height:.0f}" rx="{radius}"'
        f' class="{style}"/>'
    )


def path(steps: str, style: str = "line") -> str:
    return f'<path d="{steps}" class="{style}"/>'


def arrowhead(x: float, y: float, right: int, down: int) -> str:
    """With its tip at x, y, pointing along one axis."""
    back_x, back_y = x - 9 * right, y - 9 * down
    corners = f"L{back_x - 4 * down:.0f} {back_y - 4 * right:.0f} l{8 * down} {8 * right}"
    return path(f"M{x:.0f} {y:.0f} {corners}z", "head")


def figure(title: str, width: float, height: float, parts: list[str], style: str) -> str:
    return (
        f'<svg role="img" class="{style}" aria-label="{escape(title)}"'
        f' viewBox="0 0 {width:.0f} {height:.0f}" style="max-width:{width:.0f}px">'
        f"{''.join(parts)}</svg>"
    )
