"""A server with small file systems, which only its own processes can see."""

import os
import shlex
import subprocess
from pathlib import Path

from kit.cluster import Cluster

# Root needs no user namespace, and must not have one, since it goes on to change its user.
UNSHARE = ["unshare", "--mount", *(["--map-current-user", "--keep-caps"] if os.geteuid() else [])]


def mounting(tmpfs: dict[Path, str]) -> list[str]:
    """The start of a command that sees an empty file system of each size on each directory."""
    mounts = [
        f"mount -t tmpfs -o size={size} tmpfs {shlex.quote(str(directory))}"
        for directory, size in tmpfs.items()
    ]
    return [*UNSHARE, "sh", "-ec", "; ".join([*mounts, 'exec "$@"']), "sh"]


def can_mount() -> bool:
    probe = [*mounting({Path("/dev/shm"): "1M"}), "true"]
    return subprocess.run(probe, stderr=subprocess.DEVNULL).returncode == 0


class CrampedCluster(Cluster):
    """What it stores on those file systems is lost when it stops."""

    def __init__(self, bindir: Path, directory: Path, log: Path, tmpfs: dict[Path, str]) -> None:
        super().__init__(bindir, directory, log)
        self._tmpfs = tmpfs

    def as_owner(self, program: str, *arguments: object) -> list[str]:
        return [*mounting(self._tmpfs), *super().as_owner(program, *arguments)]
