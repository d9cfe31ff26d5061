"""The fixtures of every suite. Each server and broker starts when a test first needs it."""

import shutil
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import pytest

from kit.broker import BEHIND_PROXY, PLAIN_ROLE, Broker
from kit.cluster import SLOWDOWN, WRAPPER, Cluster, stage
from kit.cramped import CrampedCluster, can_mount
from kit.database import Database
from kit.host import ROOT, scratch_directory
from kit.outside import Outside
from kit.proxy import Proxy

pytest_plugins = ["reporting"]

# No test outlives the kernel's cache, so none needs fsync. The timeout turns a hang into a failure.
SETTINGS = {
    "fsync": "off",
    "max_prepared_transactions": 10,
    "statement_timeout": f"{120 * SLOWDOWN}s",
}


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


@pytest.fixture(scope="session")
def results(request):
    """The directory of this run's logs and diffs, which is kept if anything fails."""
    parent = ROOT / "build/results"
    parent.mkdir(parents=True, exist_ok=True)
    directory = Path(tempfile.mkdtemp(prefix="run-", dir=parent))
    # This fixture's own tear-down would run before the last test's outcome is known.
    request.config.add_cleanup(lambda: request.session.testsfailed or shutil.rmtree(directory))
    return directory


@pytest.fixture(scope="session")
def scratch():
    with scratch_directory() as directory:
        yield directory


@pytest.fixture(scope="session")
def bindir(scratch):
    return stage(scratch / "install")


@pytest.fixture(scope="session")
def running_cluster(bindir, scratch, results):
    """A context manager, for fixtures of any scope."""

    @contextmanager
    def running(standby_of=None, tmpfs=None, **settings):
        name = unique("server")
        places = bindir, scratch / name, results / f"{name}.log"
        if tmpfs and not can_mount():
            pytest.skip("this user may not make a mount namespace")
        cluster = CrampedCluster(*places, tmpfs) if tmpfs else Cluster(*places)
        try:
            if standby_of:
                cluster.follow(standby_of)
            else:
                cluster.initialize()
            cluster.configure(**(SETTINGS | settings))
            cluster.start()
            yield cluster
        finally:
            cluster.crash()
            shutil.rmtree(cluster.directory)

    return running


@pytest.fixture(scope="session")
def running_broker(scratch, results):
    """A context manager, for fixtures of any scope."""

    @contextmanager
    def running(*options, join=None):
        broker = Broker(scratch / unique("broker"), *options, join=join)
        try:
            broker.start()
            yield broker
        finally:
            broker.kill()
            for log in broker.directory.glob("log*"):
                shutil.copy(log, results / f"{broker.directory.name}.{log.name}")

    return running


@pytest.fixture(scope="session")
def shared_cluster(running_cluster):
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def configured_broker(running_broker):
    """A context manager for a broker as the environment describes it.

    A plain role is the broker's anonymous one, so that a test needs no credentials to have it.
    """

    @contextmanager
    def configured():
        options = ["--proxy"] if BEHIND_PROXY else []
        options += ["--secure", "--set", f"anonymousUserRole={PLAIN_ROLE}"] if PLAIN_ROLE else []
        with running_broker(*options) as broker:
            if PLAIN_ROLE:
                broker.grant(PLAIN_ROLE, "produce", "consume")
                Database.administered_by = broker
            yield broker

    return configured


@pytest.fixture(scope="session")
def shared_broker(configured_broker):
    with configured_broker() as broker:
        yield broker


@pytest.fixture
def watched():
    """The servers whose logs must be clean when the test ends."""
    clusters = []
    yield clusters
    with ExitStack() as checks:
        for cluster in clusters:
            checks.callback(cluster.log.check)


@pytest.fixture
def cluster(shared_cluster, watched):
    """A stock server shared between tests, which may restart or crash it but not configure it."""
    if not shared_cluster.running:
        shared_cluster.start()
    watched.append(shared_cluster)
    return shared_cluster


@pytest.fixture
def new_cluster(running_cluster, watched):
    """Starts a server for this test: new_cluster(standby_of=None, tmpfs=None, **settings)."""
    with ExitStack() as stack:

        def new(**settings):
            watched.append(stack.enter_context(running_cluster(**settings)))
            return watched[-1]

        yield new


@pytest.fixture
def broker(shared_broker):
    """A broker shared between tests. A test may leave it stopped or frozen."""
    if not shared_broker.running:
        shared_broker.start()
    yield shared_broker
    if shared_broker.running:
        shared_broker.thaw()


@pytest.fixture
def new_broker(running_broker):
    """Starts a broker for this test: new_broker(*options, join=None)."""
    with ExitStack() as stack:
        yield lambda *options, join=None: stack.enter_context(running_broker(*options, join=join))


@pytest.fixture
def outside(broker):
    return Outside(broker)


@pytest.fixture
def proxy(broker):
    proxy = Proxy(broker.service_port)
    proxy.open()
    yield proxy
    proxy.close()


@pytest.fixture
def topic():
    """A name that no other test uses."""
    return unique("topic")


@cache
def template_in(cluster):
    """Under Valgrind, CREATE EXTENSION takes longer than most tests, so they copy its result."""
    template = Database.create(cluster)
    template.close()
    return template.name


@pytest.fixture
def db(cluster):
    """A new database with the extension, on the embedded engine until it is connected."""
    if WRAPPER:
        database = Database.create(cluster, extension=False, template=template_in(cluster))
    else:
        database = Database.create(cluster)
    yield database
    if not cluster.running:
        cluster.start()
    database.drop()


@pytest.fixture
def broker_db(broker, db):
    """`db`, connected to `broker`."""
    db.connect(broker.url, broker.admin_url)
    return db


@pytest.fixture(params=["embedded", "broker"])
def engine(request):
    return request.param


@pytest.fixture
def engine_db(request, engine, db):
    """`db`, once on each engine."""
    return request.getfixturevalue("broker_db") if engine == "broker" else db
