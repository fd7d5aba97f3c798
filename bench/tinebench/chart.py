"""Ratios as an SVG of horizontal bars on a log scale, which reads on light and on dark pages."""

import math
from collections.abc import Mapping
from html import escape

WIDTH, LEFT, RIGHT, ROW = 760, 180, 60, 18
# One grey for both kinds of page, and two colours that differ for the colour-blind too.
INK, GAIN, LOSS = "#7d8590", "#2f81f7", "#e0702a"
TICKS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100)


def svg(groups: Mapping[str, Mapping[str, float]]) -> str:
    """Each group has a title, and ratios by name. Bars start at 1, so a loss points to the left."""
    ratios = [1, *(ratio for bars in groups.values() for ratio in bars.values())]
    # The margin on the left holds a loss's label.
    low, high = math.log(min(ratios) / 1.5), math.log(max(ratios))

    def x_of(ratio: float) -> float:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * (math.log(ratio) - low) / (high - low), 1)

    def text(x: float, y: float, words: str, attributes: str) -> str:
        return f'<text x="{x:.1f}" y="{y}" {attributes}>{escape(words)}</text>'

    parts, y = [], 0
    for title, bars in groups.items():
        parts.append(text(0, y + ROW, title, 'font-weight="bold" font-size="14"'))
        top = y + ROW + 8
        y = top + ROW * len(bars)
        for tick in (tick for tick in TICKS if low <= math.log(tick) <= high):
            line = f'stroke="{INK}" stroke-opacity="{1 if tick == 1 else 0.2}"'
            parts.append(f'<path d="M{x_of(tick)} {top}V{y}" {line}/>')
            parts.append(text(x_of(tick), y + 13, f"{tick:g}x", 'text-anchor="middle" font-size="11"'))
        for row, (name, ratio) in enumerate(bars.items()):
            at, end = top + ROW * row, x_of(ratio)
            colour, gap, anchor = (GAIN, 4, "start") if ratio >= 1 else (LOSS, -4, "end")
            parts.append(text(LEFT - 12, at + 13, name, 'text-anchor="end"'))
            parts.append(f'<path d="M{x_of(1)} {at + ROW / 2}H{end}" stroke="{colour}" stroke-width="{ROW - 6}"/>')
            parts.append(text(end + gap, at + 13, f"{ratio:.2f}x", f'text-anchor="{anchor}"'))
        y += ROW + 10
    size = f'width="{WIDTH}" height="{y}" viewBox="0 0 {WIDTH} {y}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="{INK}">'
    return "\n".join([head, *parts, "</svg>\n"])
