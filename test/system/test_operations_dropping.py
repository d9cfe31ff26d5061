"""Under load, or facing half a frame, our processes are in the way of nothing."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from kit import numbers
from kit.database import Database
from kit.polling import poll

pytestmark = pytest.mark.slow

OURS = "SELECT pid FROM pg_stat_activity WHERE backend_type ~ '^pulsar' AND datname = %s"


@pytest.fixture(scope="module")
def shared_cluster(running_cluster):
    """Its launcher never leaves, so a restart loop would never end."""
    with running_cluster(shared_preload_libraries="pulsar", log_min_messages="debug1") as cluster:
        yield cluster


def await_traffic(db):
    seen = len(numbers.sunk(db))
    poll(lambda: len(numbers.sunk(db)) > seen + 10)


def outlast_a_restart(cluster):
    """Has the launcher replace another database's worker. Returns how many started meanwhile."""

    def starts():
        return cluster.log.recent().count('starting background worker process "pulsar worker"')

    bystander = Database.create(cluster)
    bystander.sql("SELECT pulsar.pause('t'); SELECT pulsar.publish('t', 'x')")
    bystander.kill_worker()
    poll(bystander.worker)
    before = starts()
    bystander.kill_worker()
    poll(bystander.worker)
    started = starts() - before
    bystander.drop()
    return started


def assert_no_restart_loop(db):
    poll(lambda: not db.cluster.admin.sql(OURS, db.name))
    assert outlast_a_restart(db.cluster) == 1
    assert not db.cluster.admin.sql(OURS, db.name)


@pytest.fixture
def loaded_db(engine_db, topic):
    numbers.set_up(engine_db, topic)
    numbers.relay(engine_db)
    await_traffic(engine_db)
    return engine_db


@pytest.mark.parametrize("force", [False, True], ids=["plain", "force"])
def test_drop_database_under_load(loaded_db, force):
    db = loaded_db
    if force:
        db.sql("BEGIN; INSERT INTO log VALUES (0); SELECT pulsar.consume(NULL::backlog, 0)")
    else:
        db.close()
    db.cluster.admin.sql(f"DROP DATABASE {db.name} {'(FORCE)' * force}")
    assert_no_restart_loop(db)


def test_drop_extension_under_load(loaded_db):
    loaded_db.sql("DROP EXTENSION pulsar CASCADE")
    assert_no_restart_loop(loaded_db)


def test_template_under_load(engine, loaded_db):
    origin = loaded_db
    origin.close()
    copy = Database.create(origin.cluster, extension=False, template=origin.name)

    states = copy.column("SELECT DISTINCT state FROM pulsar.status")
    if engine == "broker":
        assert states == ["quarantined"]
    for db in [origin] if engine == "broker" else [origin, copy]:
        await_traffic(db)
        sunk = numbers.sunk(db)
        assert sunk == list(range(1, len(sunk) + 1))
    copy.drop()


def test_no_worker_queues_for_a_locked_database(db, topic):
    """Renaming takes the lock that a long copy or a move would, and can be kept open."""
    numbers.set_up(db, topic)
    numbers.relay(db)
    db.close()
    renamer = Database(db.cluster, "postgres")
    renamer.sql(f"BEGIN; ALTER DATABASE {db.name} RENAME TO renamed")
    outlast_a_restart(db.cluster)
    assert not renamer.sql("SELECT pid FROM pg_locks WHERE NOT granted")
    renamer.close()
    await_traffic(db)


@pytest.fixture
def patient_db(broker, proxy, db, topic):
    """It would wait for minutes. Each entry of its topic spans many packets."""
    db.connect(proxy.url, broker.admin_url, connect_timeout="5 min", request_timeout="5 min")
    numbers.set_up(db, topic)
    numbers.publish(db, 1, 3, noise=100_000)
    db.flush()
    return db


READS = {"select": "SELECT n FROM log", "consume": "SELECT n FROM pulsar.consume(NULL::backlog)"}


@pytest.fixture(params=READS)
def torn_read(request, proxy, patient_db):
    """The future of a query, when it or the worker has been sent half a frame."""
    with ThreadPoolExecutor() as pool:
        proxy.tear(10_000)
        pid = patient_db.value("SELECT pg_backend_pid()")
        future = pool.submit(patient_db.column, READS[request.param])
        future.pid, future.kind = pid, request.param
        poll(lambda: proxy.is_holding("replies"))
        yield future
        proxy.release()


def test_cancel_in_mid_frame(proxy, patient_db, torn_read):
    patient_db.cluster.admin.sql("SELECT pg_cancel_backend(%s)", torn_read.pid)
    with pytest.raises(psycopg.errors.QueryCanceled):
        torn_read.result(30)

    patient_db.sql("SET statement_timeout = '200 ms'")
    for query in READS.values():
        with pytest.raises(psycopg.errors.QueryCanceled, match="statement timeout"):
            patient_db.sql(query)
    patient_db.sql("RESET statement_timeout")
    proxy.release()
    assert numbers.take(patient_db) == [1, 2, 3]


def test_reset_in_mid_frame(proxy, patient_db, torn_read):
    """A SELECT must give everything. A consume may leave some for the next."""
    proxy.reset()
    proxy.release()
    given = torn_read.result(30)
    if torn_read.kind == "consume":
        poll(lambda: given.extend(numbers.take(patient_db, wait="1 s")) or len(given) >= 3)
    assert given == [1, 2, 3]


def test_drop_in_mid_frame(patient_db, torn_read):
    patient_db.cluster.admin.sql(f"DROP DATABASE {patient_db.name} (FORCE)")
    with pytest.raises(psycopg.errors.AdminShutdown):
        torn_read.result(30)


def test_drop_extension_in_mid_frame(proxy, patient_db, topic):
    proxy.tear()
    numbers.publish(patient_db, 4, 4)
    poll(lambda: proxy.is_holding("replies"))
    patient_db.sql("DROP EXTENSION pulsar CASCADE")
    poll(lambda: not patient_db.worker())


def test_fast_shutdown_in_mid_frame(cluster, torn_read):
    cluster.stop()
    assert "database system is shut down" in cluster.log.recent()
    assert isinstance(torn_read.exception(30), psycopg.OperationalError)
