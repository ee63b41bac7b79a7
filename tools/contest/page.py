"""The table and the chart of docs/benchmarks.md."""

import html
import math
import re
from dataclasses import dataclass

from timing import ROOT

from contest.cases import SECTIONS


@dataclass
class Result:
    seconds: float
    mebibytes: int
    peer: str
    peer_seconds: float
    peer_mebibytes: int

    @property
    def lead(self) -> float:
        return self.peer_seconds / self.seconds

    def __str__(self) -> str:
        ours, theirs = (
            f"{self.seconds:8.3f} s{self.mebibytes:5} MiB",
            f"{self.peer_seconds:8.3f} s{self.peer_mebibytes:5} MiB",
        )
        return f"{ours}  {self.peer:11}{theirs}{self.lead:6.2f}x"


Sections = dict[str, dict[str, Result]]

# The lead that every case should have.
FLOOR = 1.5
WIDTH, LABELS, ROW = 760, 250, 15
TICKS = [0.5, 1, FLOOR, 3, 6, 12]


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 0.1 else f"{seconds:.{2 if seconds < 10 else 1}f} s"


def table(sections: Sections) -> str:
    lines = ["| Case | spillfold | MiB | Fastest peer | Its time | MiB | Lead |", "|---|--:|--:|---|--:|--:|--:|"]
    for title, results in sections.items():
        lines.append(f"| **{title}** | | | | | | |")
        for name, result in results.items():
            lead = f"{result.lead:.1f}×" if result.lead >= FLOOR else f"**{result.lead:.2f}×**"
            # Only one process is watched, and a pipeline has several.
            peak = "" if result.peer == "shell" else result.peer_mebibytes
            cells = [name, duration(result.seconds), result.mebibytes, result.peer, duration(result.peer_seconds)]
            lines.append(f"| {' | '.join(map(str, [*cells, peak, lead]))} |")
    return "\n".join(lines)


def chart(sections: Sections) -> str:
    """A bar for each case on a logarithmic scale, from a tie to its lead."""

    def place(lead: float) -> float:
        return round(LABELS + 100 + 85 * math.log2(min(max(lead, 0.45), 20)), 1)

    shapes, y = [], 2 * ROW
    for title, results in sections.items():
        y += ROW // 2
        shapes.append(f'<text x="8" y="{y + 11}" font-weight="bold">{html.escape(title)}</text>')
        for name, result in results.items():
            y += ROW
            left, right = sorted([place(1), place(result.lead)])
            colour = "#2166ac" if result.lead >= FLOOR else "#d6604d"
            shapes.append(f'<text x="{LABELS}" y="{y + 11}" text-anchor="end">{html.escape(name)}</text>')
            shapes.append(f'<rect x="{left}" y="{y + 2}" width="{right - left:.1f}" height="11" fill="{colour}"/>')
            shapes.append(f'<text x="{right + 4}" y="{y + 11}">{result.lead:.1f}</text>')
        y += ROW
    grid = [
        f'<path d="M{place(tick)} {2 * ROW + 4}V{y}" stroke="{"#444" if tick == 1 else "#ccc"}"/>'
        f'<text x="{place(tick)}" y="{2 * ROW}" text-anchor="middle">{tick:g}×</text>'
        for tick in TICKS
    ]
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + 8}" font-family="sans-serif" font-size="11">'
    caption = f'<text x="{place(1)}" y="13" font-weight="bold">The fastest peer\'s time over ours</text>'
    return "\n".join([head, '<rect width="100%" height="100%" fill="#fff"/>', caption, *grid, *shapes, "</svg>\n"])


def write_page(results: dict[str, Result]) -> None:
    sections = {title: {name: results[name] for name in cases if name in results} for title, cases in SECTIONS.items()}
    page = ROOT / "docs" / "benchmarks.md"
    page.write_text(re.sub(r"(?m)^\| Case \|.*(\n\|.*)*", lambda _: table(sections), page.read_text()))
    page.with_suffix(".svg").write_text(chart(sections))
