"""Checks that each folder of src/ includes only the folders below it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

MAY_INCLUDE: dict[str, set[str]] = {
    "wire": set(),
    "format": set(),
    "client": {"wire"},
    "store": {"wire"},
    "log": {"client", "format", "store", "wire"},
    "queue": {"store", "wire"},
    "worker": {"log", "queue", "store", "wire"},
    "api": {"client", "format", "log", "queue", "store", "wire"},
    "pipe": {"api", "format", "log", "queue", "store", "wire"},
}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def fault(source: Path, folder: str, header: str) -> str | None:
    """Says what is wrong with `folder` including `header`, if anything."""
    target = header.split("/")[0]
    if ".." in header or (source / folder / header).exists():
        return 'write it as "folder/file.h"'
    if target in MAY_INCLUDE:
        allowed = target == folder or target in MAY_INCLUDE[folder]
    else:
        allowed = header == "compat.h" or not (source / header).exists()
    return None if allowed else f"{folder} may not include it"


def faults(source: Path) -> Iterator[str]:
    """Files directly in `source` tie the folders together, and may include anything."""
    for path in sorted(source.glob("*/**/*.[ch]")):
        folder = path.relative_to(source).parts[0]
        if folder not in MAY_INCLUDE:
            yield f"{path}: folder {folder} is not in {Path(__file__).name}"
        elif ".pb-c." not in path.name:
            for number, line in enumerate(path.read_text().splitlines(), 1):
                if (match := INCLUDE.match(line)) and (reason := fault(source, folder, match[1])):
                    yield f"{path}:{number}: {match[1]}: {reason}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path("src"))) or None)
