"""What the kit needs of the machine: the checkout's scripts, ports, a directory and signals."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run(*command: object) -> str:
    """Returns the command's output. Its errors go to ours, and its failure raises."""
    return subprocess.check_output(list(map(str, command)), text=True).strip()


def free_ports() -> int:
    """Returns the first of ten free ports.

    Each of pytest's workers has its own share, since a starting broker's ports still look free.
    """
    shares = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    ours = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % shares
    while True:
        first = int(run(ROOT / "scripts/free-ports"))
        if first // 10 % shares == ours:
            return first


@contextmanager
def scratch_directory() -> Iterator[Path]:
    """A temporary directory that the server's user can enter."""
    with tempfile.TemporaryDirectory(prefix="pulsar-") as name:
        Path(name).chmod(0o755)
        yield Path(name)


def unwind_on_signals() -> None:
    """Makes termination and hang-up run the clean-up that Ctrl-C does."""
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
