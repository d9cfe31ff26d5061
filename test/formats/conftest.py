"""A database that has the functions of probe.c, and not the extension."""

import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from kit.database import Database
from kit.host import ROOT, run
from kit.probe import Probe


@pytest.fixture(scope="session")
def new_probe(scratch, shared_cluster):
    run(ROOT / "scripts/build", "build/probe.so")
    module = shutil.copy(ROOT / "build/probe.so", scratch)
    Path(module).chmod(0o755)
    script = Path(__file__).with_name("probe.sql").read_text().replace("MODULE_PATHNAME", module)

    def new(encoding):
        if not shared_cluster.running:
            shared_cluster.start()
        db = Database.create(shared_cluster, extension=False, encoding=encoding)
        db.sql(f"ALTER DATABASE {db.name} SET TimeZone = UTC")
        db.sql(f"ALTER DATABASE {db.name} SET client_encoding = UTF8")
        db.sql(script)
        db.close()
        return Probe(db)

    return new


@pytest.fixture(scope="module")
def shared_probe(new_probe):
    probe = new_probe("UTF8")
    yield probe
    probe.db.drop()


@pytest.fixture
def probe(cluster, shared_probe):
    """Each test has a session of its own, so it should make only temporary objects."""
    yield shared_probe
    shared_probe.db.close()


@pytest.fixture
def probe_in(cluster, new_probe):
    """probe_in(encoding) is a probe in a new database."""
    with ExitStack() as stack:

        def probe_in(encoding):
            probe = new_probe(encoding)
            stack.callback(probe.db.drop)
            return probe

        yield probe_in
