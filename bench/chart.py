"""Draws chart.svg from the table of figures in README.md."""

from html import escape
from pathlib import Path

HERE = Path(__file__).parent
GROUPS = ["bulk", "small", "produce", "ingest", "read", "queue-in", "queue-out"]
SECONDS = {"s": 1, "ms": 1e-3}
WIDTH, LABELS, BAR, ROW = 720, 270, 380, 20
OURS, PEER, FLOOR = "#1b6ac9", "#8c959f", "#d0d7de"


def read_figures(page: str) -> dict[str, dict[str, str]]:
    """Returns each group's medians, by case."""
    figures: dict[str, dict[str, str]] = {}
    group = ""
    for line in page.partition("## Figures")[2].partition("\n## ")[0].splitlines():
        if line.startswith("|"):
            first, case, median = (cell.strip() for cell in line.split("|")[1:4])
            group = first or group
            figures.setdefault(group, {})[case] = median
    return figures


def seconds(median: str) -> float:
    number, unit = median.split()
    return float(number) * SECONDS[unit]


def text(x: float, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}"{style}>{escape(words)}</text>'


def draw(figures: dict[str, dict[str, str]]) -> str:
    shapes = [text(8, ROW, "Median times; shorter is better. Each group has its own scale.")]
    y = ROW
    for group in GROUPS:
        y += 3 * ROW // 2
        shapes.append(text(8, y, group, ' font-weight="bold"'))
        longest = max(map(seconds, figures[group].values()))
        for case, median in figures[group].items():
            y += ROW
            length = BAR * seconds(median) / longest
            colour = OURS if "pulsar" in case else FLOOR if "floor" in case else PEER
            shapes += [
                text(LABELS - 8, y, case, ' text-anchor="end"'),
                f'<rect x="{LABELS}" y="{y - 12}" width="{length:.0f}" height="15"'
                f' fill="{colour}"/>',
                text(LABELS + length + 6, y, median),
            ]
    size = f'width="{WIDTH}" height="{y + ROW}"'
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([start, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])


if __name__ == "__main__":
    (HERE / "chart.svg").write_text(draw(read_figures((HERE / "README.md").read_text())))
