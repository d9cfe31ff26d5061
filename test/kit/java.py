"""The official Java client, whose jars come with the broker."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kit.broker import Broker
from kit.host import ROOT


def launch(source: Path, classpath: str, *arguments: object) -> list[str]:
    """The command that runs a program from its source."""
    home = os.environ.get("JAVA_HOME")
    java = Path(home, "bin/java") if home else "java"
    options = ["-XX:TieredStopAtLevel=1", "-cp", classpath]
    return [str(each) for each in (java, *options, source, *arguments)]


def command(broker: Broker, program: str, *arguments: object) -> list[str]:
    """Runs a program of test/system. Its first argument is the broker's URL."""
    return launch(ROOT / f"test/system/{program}.java", broker.classpath(), broker.url, *arguments)


@contextmanager
def receiving(
    broker: Broker, topics: list[str], count: int, kind: str = "Exclusive", consumers: int = 1
) -> Iterator[list[Any]]:
    """The consumers are attached during the block. After it, the list holds `count` messages."""
    messages: list[Any] = []
    arguments = command(broker, "Receive", kind, consumers, count, *topics)
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as process:
        assert process.stdout
        try:
            assert b"ready\n" in process.stdout
            yield messages
            messages += (json.loads(line) for line in process.stdout if line.startswith(b"{"))
        finally:
            process.kill()
    assert len(messages) == count
