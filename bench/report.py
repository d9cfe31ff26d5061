"""Prints the times as a Markdown table, which chart.py can draw."""

from statistics import median

from case import OURS, Group

COLUMNS = {"group": 25, "case": 36, "median": 9, "spread": 22, "÷ ours": 6, "our target": 28}


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-4 else f"{seconds * 1e6:.3g} µs"


def print_row(*cells: str) -> None:
    padded = (cell.ljust(width) for cell, width in zip(cells, COLUMNS.values(), strict=True))
    print("|", " | ".join(padded), "|", flush=True)


def print_heading() -> None:
    print_row(*COLUMNS)
    print_row(*("-" * width for width in COLUMNS.values()))


def verdicts(group: Group, medians: dict[str, float]) -> dict[str, str]:
    """By the label of the case that we are held against."""
    found = {}
    for target in group.targets:
        rivals = [label for label in medians if target.rival in label]
        if rivals and OURS in medians:
            best = min(rivals, key=medians.__getitem__)
            met = medians[OURS] <= medians[best] * target.multiple + target.seconds
            found[best] = f"{target.text}: {'met' if met else 'MISSED'}"
    return found


def report(group: Group, times: dict[str, list[float]]) -> bool:
    """`times` has each run of each case that was measured, by label.
    Returns whether a target was missed."""
    medians = {label: median(runs) for label, runs in times.items()}
    judged = verdicts(group, medians)

    for index, (label, runs) in enumerate(times.items()):
        compared = OURS in medians and label != OURS
        print_row(
            "" if index else group.name,
            label,
            duration(medians[label]),
            f"{duration(min(runs))} to {duration(max(runs))}",
            f"{medians[label] / medians[OURS]:.2f}" if compared else "",
            judged.get(label, ""),
        )
    return any(verdict.endswith("MISSED") for verdict in judged.values())
