"""Draws the results as an SVG bar chart."""

from html import escape

from benchmarks.peers.contenders import CONCURRENCY, Contender
from benchmarks.peers.race import Result

Results = dict[str, list[tuple[Contender, Result]]]
"""By the server's title."""

CAPPED = "* stopped at the time cap: the rate until then"
WIDTH, MARGIN, BARS_AT, LONGEST, ROW = 780, 16, 290, 410, 22

# The chart has its own background, since a page's theme may differ from the system's.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-weight: 600 } .note { font-size: 12px; fill: #656d76 }
.page { fill: #ffffff } .ours { fill: #1a7f5a } .peer { fill: #8c959f }
.bare { fill: none; stroke: #8c959f }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9198a1 } .page { fill: #0d1117 } .ours { fill: #3fb98a }
}
"""


def figure(result: Result) -> str:
    return f"{result.rate:,.0f}{'*' if result.capped else ''}"


def chart(results: Results) -> str:
    """One group of bars for each server, all on one scale."""
    every = [result for rows in results.values() for _, result in rows]
    fastest = max(result.rate for result in every)
    shapes, y = [], 4
    for title, rows in results.items():
        y += ROW + 6
        shapes.append(_text(MARGIN, y, title, 'class="title"'))
        for contender, result in rows:
            y += ROW
            length = max(1, round(LONGEST * result.rate / fastest))
            shapes += [
                _text(BARS_AT - 8, y, contender.name, 'text-anchor="end"'),
                f'<rect class="{contender.role}" x="{BARS_AT}" y="{y - 12}" '
                f'width="{length}" height="15" rx="2"/>',
                _text(BARS_AT + length + 6, y, figure(result)),
            ]
    caption = f"No-op jobs a second, by default one worker at concurrency {CONCURRENCY}"
    note = f"{caption}. {CAPPED}" if any(result.capped for result in every) else caption
    y += ROW + 8
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{WIDTH}" '
            f'viewBox="0 0 {WIDTH} {y + MARGIN}">',
            f"<title>{caption}</title>",
            f"<style>{STYLE}</style>",
            '<rect class="page" width="100%" height="100%" rx="6"/>',
            *shapes,
            _text(MARGIN, y, note, 'class="note"'),
            "</svg>\n",
        ]
    )


def _text(x: int, y: int, words: str, attribute: str = "") -> str:
    return f'<text x="{x}" y="{y}" {attribute}>{escape(words)}</text>'
