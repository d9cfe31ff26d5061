"""What is measured, and what it is held to."""

from collections.abc import Callable
from dataclasses import dataclass

from trial import Trial

OURS = "pulsar"


@dataclass(frozen=True)
class Case:
    """One way to do a group's work. `measure` returns seconds, having checked the result."""

    label: str
    measure: Callable[[Trial], float]
    needs: tuple[str, ...] = ()  # as `prepare` names them


@dataclass(frozen=True)
class Group:
    name: str
    work: str
    cases: list[Case]
    # We are to be this many times as fast as the best case whose label has this word.
    speedup: tuple[float, str] | None = None
    # We are to take less than this many seconds.
    limit: float | None = None
