"""Waiting for a condition, which tests do in place of sleeping."""

import inspect
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def poll(probe: Callable[[], T], timeout: float = 60) -> T:
    """Returns the probe's first true result. The timeout is for hangs, not a test of speed."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"not true in {timeout} s: {inspect.getsource(probe).strip()}")
        time.sleep(pause)
        pause = min(pause * 2, 0.2)
    return result
