"""Builds and runs each C program in this directory."""

import os
import subprocess
from pathlib import Path

import pytest

from kit.host import ROOT, run


@pytest.mark.parametrize("name", sorted(path.stem for path in Path(__file__).parent.glob("*.c")))
def test_unit(name):
    program = f"build/unit/{name}"
    run(ROOT / "scripts/build", program)
    # The code under test leaves freeing to the server's memory contexts.
    environment = {"ASAN_OPTIONS": "detect_leaks=0", "UBSAN_OPTIONS": "print_stacktrace=1"}
    done = subprocess.run(
        [ROOT / program], env=environment | os.environ, stdout=subprocess.PIPE, timeout=300
    )
    output = done.stdout.decode(errors="replace")
    print(output)
    verdicts = {line.split(" - ")[0] for line in output.splitlines()} & {"ok", "not ok"}
    assert (verdicts, done.returncode) == ({"ok"}, 0)
