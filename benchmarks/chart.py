"""Speed-ups as an SVG bar chart, on a logarithmic axis."""

from __future__ import annotations

import math
from collections.abc import Mapping
from html import escape

WIDTH, LEFT, RIGHT, ROW = 760, 290, 700, 20
FASTER, SLOWER = "#2a7ab0", "#c8553d"


def _text(x: float, y: float, text: str, anchor: str = "start", weight: str = "normal") -> str:
    style = f'text-anchor="{anchor}" font-weight="{weight}"'
    return f'<text x="{x:.1f}" y="{y + 14}" {style}>{escape(text)}</text>'


def chart(caption: str, groups: Mapping[str, Mapping[str, float]]) -> str:
    """One bar for each ratio in each group. It starts at 1, so that a loss points left."""
    logs = [math.log2(ratio) for ratios in groups.values() for ratio in ratios.values()]
    low, high = math.floor(min(-1, *logs)), math.ceil(max(1, *logs))
    place = lambda log: LEFT + (RIGHT - LEFT) * (log - low) / (high - low)
    marks, y = [_text(10, 6, caption)], 2 * ROW
    for title, ratios in groups.items():
        y += ROW // 2
        marks.append(_text(10, y, title, weight="bold"))
        for name, ratio in ratios.items():
            y += ROW
            left, right = sorted((place(0), place(math.log2(ratio))))
            box = f'x="{left:.1f}" y="{y + 3}" width="{right - left:.1f}" height="{ROW - 6}"'
            marks.append(f'<rect {box} fill="{FASTER if ratio >= 1 else SLOWER}"/>')
            marks += [_text(LEFT - 10, y, name, "end"), _text(right + 5, y, f"{ratio:.2f}x")]
        y += ROW
    grid = []
    for log in range(low, high + 1):
        colour = "#ddd" if log else "#444"
        grid.append(f'<path d="M{place(log):.1f} {3 * ROW + 10}V{y}" stroke="{colour}"/>')
        grid.append(_text(place(log), y, f"{2.0**log:g}x", "middle"))
    frame = f'viewBox="0 0 {WIDTH} {y + ROW + 6}" font-family="sans-serif" font-size="12"'
    body = "\n".join(['<rect width="100%" height="100%" fill="white"/>', *grid, *marks])
    return f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>\n{body}\n</svg>\n'
