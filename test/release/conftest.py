"""Servers of installations that the tests put together themselves."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from kit.cluster import Cluster


def pytest_addoption(parser):
    parser.addoption("--from", default="HEAD", help="the commit that stores data before an upgrade")


@pytest.fixture
def work(scratch):
    """A directory outside the checkout, which the server's user can enter."""
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture
def cluster_of(work, results, watched):
    """cluster_of(bindir, **settings) is a new server, which has yet to be started."""
    with ExitStack() as stack:

        def cluster_of(bindir, **settings):
            name = f"{work.name}-{len(watched)}"
            cluster = Cluster(bindir, work / name, results / f"{name}.log")
            stack.callback(cluster.crash)
            watched.append(cluster)
            cluster.initialize("--data-checksums")  # which pg_upgrade wants alike, and 18 has on
            cluster.configure(fsync="off", statement_timeout="120s", **settings)
            return cluster

        yield cluster_of
