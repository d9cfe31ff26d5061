"""Crashes, standbys, restores and recovery to a point in time."""

import os
import shutil
import signal

import pytest

from kit import numbers
from kit.broker import rest_name
from kit.database import Database
from kit.polling import poll


def connected(cluster, broker, topic, kind="exclusive"):
    db = Database.create(cluster)
    db.connect(broker.url, broker.admin_url)
    numbers.set_up(db, topic, kind)
    return db


def read(outside, topic):
    return [int(m.data().split(b",")[0].split(b":")[1]) for m in outside.read(topic)]


def await_replay(standby, primary):
    written = primary.value("SELECT pg_current_wal_flush_lsn()::text")
    poll(lambda: standby.value("SELECT pg_last_wal_replay_lsn() >= %s", written))


@pytest.mark.parametrize("step", ["send", "acknowledge"])
def test_asynchronous_commit_is_flushed_first(broker, new_cluster, outside, topic, step):
    """With the WAL writer stopped, a commit reaches the disk only if the worker flushes it."""
    cluster = new_cluster(synchronous_commit="off", bgwriter_lru_maxpages=0, autovacuum="off")
    db = connected(cluster, broker, topic)
    numbers.publish(db, 1, 1)
    assert numbers.take(db) == [1]
    if step == "acknowledge":
        numbers.publish(db, 2, 2)
        db.flush()
    db.sql("CHECKPOINT")
    writer = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'WalWriterMain'"
    [pid] = poll(lambda: db.column(writer))
    cluster.freeze(pid)
    try:
        if step == "send":
            db.sql("INSERT INTO sink VALUES (2); INSERT INTO log VALUES (2)")
            poll(lambda: broker.received(topic) == 2)
        else:
            assert numbers.take(db) == [2]
            poll(lambda: broker.backlog(topic) == 0)
    finally:
        cluster.log.allow(rf"\(PID {pid}\) was terminated by signal 9")
        os.kill(pid, signal.SIGKILL)
    cluster.await_recovery()

    assert numbers.sunk(db) == [1, 2]
    db.flush()
    assert read(outside, topic) == [1, 2]


def test_nothing_is_acknowledged_before_a_synchronous_standby_has_it(broker, new_cluster, topic):
    primary = new_cluster(synchronous_standby_names="*", synchronous_commit="local")
    standby = new_cluster(standby_of=primary)
    db = connected(primary, broker, topic)
    numbers.publish(db, 1, 3)
    db.flush()

    standby.stop()
    assert numbers.take(db) == [1, 2, 3]
    poll(lambda: "synchronous standby" in db.last_error("subscription"))
    assert broker.backlog(topic) == 1

    standby.start()
    poll(lambda: broker.backlog(topic) == 0 and not db.last_error("server"))


def test_select_from_a_cluster_on_a_standby(broker, new_cluster, topic):
    primary = connected(new_cluster(shared_preload_libraries="pulsar"), broker, topic)
    standby = Database(new_cluster(standby_of=primary.cluster), primary.name)
    numbers.publish(primary, 1, 6)
    assert numbers.take(primary, 2) == [1, 2]
    await_replay(standby, primary)

    assert standby.column("SELECT n FROM log") == [1, 2, 3, 4, 5, 6]
    assert standby.column("TABLE backlog") == [3, 4, 5, 6]
    assert "standby" in standby.warning("server")
    assert standby.worker() is None


@pytest.mark.slow
def test_dump_into_a_younger_cluster(request, engine, db, new_cluster, topic):
    """It holds messages that are consumed, leased, delayed, in flight and unsent."""
    if engine == "broker":
        broker, proxy = request.getfixturevalue("broker"), request.getfixturevalue("proxy")
        db.connect(proxy.url, broker.admin_url)
    db.sql("DO $$ BEGIN FOR i IN 1 .. 5000 LOOP PERFORM txid_current(); COMMIT; END LOOP; END $$")
    numbers.set_up(db, topic, "shared")
    delay = "SELECT pulsar.publish(%s, jsonb_build_object('n', %s), deliver_at => now() + '4 s')"
    numbers.publish(db, 1, 4)
    assert numbers.take(db, 2) == [1, 2]
    assert len(db.sql("SELECT receipt FROM pulsar.receive(%s, 's', lease => '1 h')", topic)) == 1
    db.sql(delay, topic, 5)
    db.flush()
    if engine == "broker":
        proxy.hold_receipts()
        numbers.publish(db, 6, 6)
        poll(lambda: broker.received(topic) == 6)
    db.sql("SELECT pulsar.pause(%s)", topic)
    if engine == "embedded":
        numbers.publish(db, 6, 6)
    numbers.publish(db, 7, 7)
    db.sql(delay, topic, 8)

    restored = Database.create(new_cluster(), extension=False)
    db.restore_into(restored, jobs=2)
    assert restored.value("SELECT txid_current()") < db.value("SELECT txid_current()") - 1000
    db.drop()
    if engine == "broker":
        proxy.release()
    restored.sql("SELECT pulsar.adopt('successor'); SELECT pulsar.resume(%s)", topic)
    numbers.publish(restored, 9, 9)

    poll(lambda: numbers.take(restored, wait="1 s") is None or len(numbers.sunk(restored)) >= 9)
    assert numbers.sunk(restored) == list(range(1, 10))
    assert restored.column("SELECT n FROM log") == list(range(1, 10))
    assert restored.sql("SELECT DISTINCT state, backlog FROM pulsar.status") == [("ok", 0)]
    assert not restored.warning()


def lose_commits(primary, broker, topic):
    """Publishes and consumes 3 and 4, and crashes."""
    numbers.publish(primary, 3, 4)
    poll(lambda: numbers.take(primary) is None or 4 in numbers.sunk(primary))
    poll(lambda: broker.backlog(topic) == 0)
    primary.cluster.crash()


def assert_carries_on_and_reports(db, outside, topic):
    numbers.publish(db, 5, 6)
    assert numbers.take(db, wait="30 s") == [5, 6]
    assert read(outside, topic) == [1, 2, 3, 4, 5, 6]
    assert "transactions that it has lost" in db.warning()
    assert "transactions that it has lost" in db.cluster.log.recent()


@pytest.mark.parametrize(("kind", "consumed"), [("exclusive", []), ("key_shared", [1, 2])])
def test_promoted_standby_that_lagged(broker, new_cluster, outside, topic, kind, consumed):
    primary = connected(new_cluster(), broker, topic, kind)
    numbers.publish(primary, 1, 2)
    primary.flush()
    if consumed:
        assert numbers.take(primary) == consumed
    standby = new_cluster(standby_of=primary.cluster)
    standby.stop()
    lose_commits(primary, broker, topic)
    if not consumed:
        # A broker forgets the acknowledgements if it unloads while creating the cursor's ledger.
        internals = f"{rest_name(topic)}/internalStats"
        poll(lambda: broker.rest("GET", internals)["cursors"]["s"]["state"] == "Open")
        broker.rest("PUT", f"{rest_name(topic)}/unload")  # which begins another ledger

    standby.start()
    standby.admin.sql("SELECT pg_promote()")
    db = Database(standby, primary.name)
    assert_carries_on_and_reports(db, outside, topic)
    standby.restart()
    assert "transactions that it has lost" in db.warning()


def test_promoted_standby_that_lost_nothing(broker, new_cluster, topic):
    primary = connected(new_cluster(), broker, topic)
    db = Database(new_cluster(standby_of=primary.cluster), primary.name)
    numbers.publish(primary, 1, 2)
    assert numbers.take(primary) == [1, 2]
    await_replay(db, primary)  # a shutdown waits only for a standby that has connected
    primary.cluster.stop()

    db.sql("SELECT pg_promote()")
    numbers.publish(db, 3, 3)
    assert numbers.take(db) == [3]
    assert not db.warning()


def test_recovery_to_a_point_in_time(broker, new_cluster, outside, topic):
    primary = connected(new_cluster(wal_keep_size="1GB"), broker, topic)
    recovered = new_cluster(standby_of=primary.cluster)
    recovered.stop()
    numbers.publish(primary, 1, 2)
    assert numbers.take(primary) == [1, 2]
    primary.sql("SELECT pg_create_restore_point('good')")
    lose_commits(primary, broker, topic)

    (recovered.directory / "standby.signal").rename(recovered.directory / "recovery.signal")
    recovered.configure(
        restore_command=f"{shutil.which('cp')} {primary.cluster.directory}/pg_wal/%f %p",
        recovery_target_name="good",
        recovery_target_action="promote",
    )
    recovered.start()
    db = Database(recovered, primary.name)
    poll(lambda: not db.value("SELECT pg_is_in_recovery()"))
    assert numbers.sunk(db) == [1, 2]
    assert_carries_on_and_reports(db, outside, topic)
