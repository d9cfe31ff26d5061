"""What is measured, and what it is held to."""

from collections.abc import Callable
from dataclasses import dataclass

from trial import Trial

OURS = "pulsar"
NOISE = 1.25  # what is left to it, in saying that a time has not grown


@dataclass(frozen=True)
class Case:
    """One way to do a group's work. `measure` returns seconds, having checked the result."""

    label: str
    measure: Callable[[Trial], float]
    needs: tuple[str, ...] = ()  # as `prepare` names them


@dataclass(frozen=True)
class Target:
    """The most that we may take: a multiple of the best case that has `rival` in its label,
    plus some seconds."""

    text: str
    rival: str
    multiple: float
    seconds: float = 0


def faster(times: float, rival: str) -> Target:
    return Target(f"{times:g} times as fast", rival, 1 / times)


def within(times: float, rival: str) -> Target:
    return Target(f"within {times:g} times", rival, times)


def behind(milliseconds: float, rival: str) -> Target:
    return Target(f"within {milliseconds:g} ms", rival, 1, milliseconds / 1000)


def under(milliseconds: float) -> Target:
    return Target(f"under {milliseconds:g} ms", OURS, 0, milliseconds / 1000)


@dataclass(frozen=True)
class Group:
    name: str
    cases: list[Case]
    targets: tuple[Target, ...] = ()
    has_workload: bool = True  # whether its databases start with the tables of workload.py
    must_meet: bool = False  # whether a missed target fails the run
