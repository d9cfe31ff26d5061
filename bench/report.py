"""Prints a group's times, and how ours compare."""

from statistics import median

from case import OURS, Group


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.2f} ms"


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def report(group: Group, times: dict[str, list[float]]) -> None:
    """`times` has each run of each case that was measured, by label."""
    medians = {label: median(runs) for label, runs in times.items()}
    ours = medians.get(OURS)

    print(f"\n{group.name}: {group.work}")
    for label, runs in times.items():
        spread = f"({duration(min(runs))} to {duration(max(runs))})"
        ratio = f"{medians[label] / ours:.2f} x our time" if ours and label != OURS else ""
        print(f"  {label:36} {duration(medians[label]):>10}  {spread:26} {ratio}".rstrip())

    if ours and group.speedup:
        wanted, word = group.speedup
        if rivals := [seconds for label, seconds in medians.items() if word in label]:
            found = min(rivals) / ours
            target = f"{wanted:g} times as fast as the best {word} case"
            print(f"  target: {target}: {found:.2f}, {verdict(found >= wanted)}")
    if ours and group.limit:
        print(f"  target: under {duration(group.limit)}: {verdict(ours < group.limit)}")
