"""Turns the JSON that `compare --json` wrote into Markdown tables and an SVG chart.

The tables go to standard output.
"""

import argparse
import json
import math
from collections.abc import Iterable
from html import escape
from pathlib import Path
from typing import Any

from compare import JUDGED, Figures, Results, entrants

Report = dict[str, Any]

TITLES = {
    "total_s": "First solution",
    "analyze_s": "Nested dissection",
    "flops": "Operations",
    "refactor_s": "Refactor",
    "solve_s": "Solve",
    "solve16_s": "Solve, 16 columns",
    "peak_mb": "Peak memory",
}
CHARTED = ["total_s", "refactor_s", "solve_s", "solve16_s"]

# The chart's geometry, in pixels.
LABEL_WIDTH, PANEL_WIDTH, VALUE_WIDTH, ROW_HEIGHT, TOP = 124, 180, 46, 19, 66
AHEAD, BEHIND, INK = "#1b7f6b", "#c8553d", "#24292f"


def table(head: list[str], rows: Iterable[list[str]]) -> str:
    lines = [head, ["---", *["---:"] * (len(head) - 1)], *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def ratio_rows(report: Report) -> dict[str, Figures]:
    return {Path(name).name: row for name, row in report["ratios"].items()} | {"geometric mean": report["geomean"]}


def ratio_table(report: Report) -> str:
    rows = ratio_rows(report) | {"worst": report["worst"]}
    return table(["matrix", *JUDGED], ([name, *(f"{row[key]:.2f}" for key in JUDGED)] for name, row in rows.items()))


def figure_row(name: str, results: Results, column: str) -> list[str]:
    peer, best = min(entrants(results, column).items(), key=lambda entrant: entrant[1])
    own = results[JUDGED[column]][column]
    return [Path(name).name, f"{own:.4g}", f"{best:.4g}", peer, f"{best / own:.2f}"]


def markdown(report: Report) -> str:
    sections = [
        f"{report['threads']} threads. A large dense product runs at {report['dgemm_gflops']} GFLOP/s, "
        f"and memory is read at {report['read_gbytes']} GB/s.",
        "### Ratios",
        "The best peer's figure over cholla's: above 1, cholla is ahead.",
        ratio_table(report),
    ]
    for column in JUDGED:
        rows = (figure_row(name, results, column) for name, results in report["results"].items())
        sections += [
            f"### {TITLES[column]} (`{column}`)",
            table(["matrix", "cholla", "best peer", "which", "ratio"], rows),
        ]
    return "\n\n".join(sections)


def text(x: float, y: float, words: str, anchor: str = "start", *, bold: bool = False) -> str:
    weight = ' font-weight="600"' if bold else ""
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"{weight}>{escape(words)}</text>'


def panel(left: float, title: str, ratios: list[float], low: float, high: float) -> list[str]:
    """Bars that start at a ratio of 1, on a logarithmic axis from `low` to `high`. The last is the mean."""

    def place(ratio: float) -> float:
        return left + (PANEL_WIDTH - VALUE_WIDTH) * math.log(ratio / low) / math.log(high / low)

    parts = [text(left, TOP - 12, title, bold=True)]
    for index, ratio in enumerate(ratios):
        y = TOP + index * ROW_HEIGHT
        start, end = sorted([place(1), place(ratio)])
        colour = AHEAD if ratio >= 1 else BEHIND
        parts.append(f'<rect x="{start:.1f}" y="{y + 3}" width="{end - start:.1f}" height="13" fill="{colour}"/>')
        parts.append(text(end + 4, y + 14, f"{ratio:.2f}", bold=index == len(ratios) - 1))
    parts.append(f'<path d="M{place(1):.1f} {TOP - 2}v{len(ratios) * ROW_HEIGHT + 4}" stroke="{INK}"/>')
    return parts


def chart(report: Report) -> str:
    rows = ratio_rows(report)
    every = [row[column] for row in rows.values() for column in CHARTED]
    low, high = min(*every, 1.0), max(*every, 2.0)
    width, height = LABEL_WIDTH + len(CHARTED) * PANEL_WIDTH, TOP + len(rows) * ROW_HEIGHT + 14
    title = f"Speed over the best of CHOLMOD, MKL PARDISO, MUMPS and faer ({report['threads']} threads, log scale)"
    parts = [
        f"<title>{title}</title>",
        '<rect width="100%" height="100%" fill="white"/>',
        text(10, 24, title, bold=True),
    ]
    for index, name in enumerate(rows):
        parts.append(text(LABEL_WIDTH - 10, TOP + index * ROW_HEIGHT + 14, name, "end", bold=index == len(rows) - 1))
    for index, column in enumerate(CHARTED):
        parts += panel(
            LABEL_WIDTH + index * PANEL_WIDTH, TITLES[column], [row[column] for row in rows.values()], low, high
        )
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        f'font-family="sans-serif" font-size="12" fill="{INK}">'
    )
    return "\n".join([opening, *parts, "</svg>", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path, help="the file that `compare --cholla ... --json` wrote")
    parser.add_argument("--chart", type=Path, help="write the SVG chart here, as in docs/images/peers.svg")
    args = parser.parse_args()
    report = json.loads(args.figures.read_text(encoding="utf-8"))
    if not report.get("ratios"):
        parser.error(f"{args.figures} has no figures for cholla: run compare with --cholla")
    if args.chart:
        args.chart.parent.mkdir(parents=True, exist_ok=True)
        args.chart.write_text(chart(report), encoding="utf-8")
    print(markdown(report))


if __name__ == "__main__":
    main()
