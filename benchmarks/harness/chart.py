"""Draws the comparisons as bars, on linear scales that start at zero."""

from collections.abc import Iterator, Mapping
from html import escape

from benchmarks.harness.plan import FLOORS
from benchmarks.harness.results import Rows, figure, label, median

PANELS = {
    "turn": ("A streamed turn", "ms of CPU", "cpu_ms"),
    "step": ("A durable step", "ms", "wall_ms"),
    "concurrent": ("200 runs of 10 steps at once", "seconds", "seconds"),
    "startup": ("From start to the first request", "seconds", "seconds"),
}
_WIDTH, _LABEL, _BAR, _LINE, _TOP = 440, 130, 240, 24, 52


def _panel(rows: Rows, title: str, unit: str, key: str) -> Iterator[str]:
    bars = sorted((median(samples, key), subject) for subject, samples in rows.items())
    if floors := [bar for bar in bars if bar[1] in FLOORS]:  # Only the lower is drawn.
        bars = [bar for bar in bars if bar not in floors[1:]]
    yield f'<text x="16" y="32"><tspan font-weight="bold">{title}</tspan>, {unit}</text>'
    for number, (value, subject) in enumerate(bars):
        y, width = _TOP + number * _LINE, max(value / bars[-1][0] * _BAR, 1)
        name = label("floor" if subject in FLOORS else subject).replace("`", "")
        colour = "#0b6bcb" if subject == "stepwell" else "#24292f" if subject in FLOORS else "#aeb7c2"
        weight = "bold" if subject == "stepwell" else "normal"
        mark = "over " if any(sample.get("unfinished") for sample in rows[subject]) else ""
        yield f'<g font-weight="{weight}">'
        yield f'<text x="{_LABEL - 8}" y="{y + 13}" text-anchor="end">{escape(name)}</text>'
        yield f'<rect x="{_LABEL}" y="{y}" width="{width:.1f}" height="16" fill="{colour}"/>'
        yield f'<text x="{_LABEL + width + 6:.1f}" y="{y + 13}">{mark}{figure(value)}</text></g>'


def draw(results: Mapping[str, Rows]) -> str | None:
    shown = [name for name in PANELS if results.get(name)]
    if not shown:
        return None
    panels = [list(_panel(results[name], *PANELS[name])) for name in shown]
    each = _TOP + _LINE * max(len(panel) // 4 for panel in panels)
    width, height = 2 * _WIDTH, each * ((len(shown) + 1) // 2) + 12
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img" '
        f'viewBox="0 0 {width} {height}" font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">',
        "<title>Stepwell and its peers. Shorter is better.</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
    ]
    for number, panel in enumerate(panels):
        lines += [f'<g transform="translate({number % 2 * _WIDTH} {number // 2 * each})">', *panel, "</g>"]
    return "\n".join([*lines, "</svg>\n"])
