"""Once and in order, across a killed worker, a crashed server and a killed broker."""

import os
import signal
from collections import defaultdict
from contextlib import suppress

import psycopg
import pytest

from kit.polling import poll

TOTAL = 100_000
KEYS = 1000
ROUND = 5000


def publish_round(db, topic, first):
    db.sql(
        "SELECT pulsar.publish(%s, n::text, key => 'k' || n %% %s) FROM generate_series(%s, %s) n",
        topic,
        KEYS,
        first,
        first + ROUND - 1,
    )


def assert_once_and_in_order(messages):
    by_key = defaultdict(list)
    for key, text in messages:
        by_key[key].append(int(text))
    for index in range(KEYS):
        assert by_key.pop(f"k{index}", []) == list(range(index, TOTAL, KEYS))
    assert not by_key


def crash_server(db):
    db.cluster.crash()
    db.cluster.start()


@pytest.fixture
def engine_db(request, engine, db):
    """On a slow link, so that a fault finds messages and acknowledgements in flight."""
    if engine == "broker":
        broker, proxy = request.getfixturevalue("broker"), request.getfixturevalue("proxy")
        db.connect(proxy.url, broker.admin_url)
        proxy.delay = 0.02
    return db


@pytest.fixture
def faults(request, engine, engine_db):
    """Each fault is mended by the time it returns."""
    faults = [engine_db.kill_worker, lambda: crash_server(engine_db), engine_db.kill_worker]
    if engine == "broker":
        broker = request.getfixturevalue("broker")
        faults += [request.getfixturevalue("proxy").cut, lambda: (broker.kill(), broker.start())]
    return faults


@pytest.mark.parametrize("fault", ["worker", "server", "connection"])
def test_fault_between_send_and_receipt(broker, proxy, proxied_db, outside, topic, fault):
    db = proxied_db
    publish = f"SELECT pulsar.publish('{topic}', n::text) FROM generate_series(%s, %s) n"
    db.create_topic(topic)
    db.sql(publish, 1, 10)
    db.flush()

    proxy.hold_receipts()
    db.sql(publish, 11, 20)
    poll(lambda: broker.received(topic) >= 20)
    if fault == "worker":
        db.kill_worker()
    elif fault == "server":
        crash_server(db)
    proxy.cut()
    # A resend that took these into its batch would have them dropped as duplicates.
    db.sql(publish, 21, 30)
    proxy.release()
    db.flush()

    assert [int(message.data()) for message in outside.read(topic)] == list(range(1, 31))


def test_publishing_across_faults(engine_db, faults, stored, topic):
    engine_db.create_topic(topic, partitions=4)
    for number, first in enumerate(range(0, TOTAL, ROUND)):
        publish_round(engine_db, topic, first)
        if number % 3 == 0:
            engine_db.flush()  # so that the next round finds the producers ready
        elif number % 3 == 1 and faults:
            faults.pop(0)()

    assert not faults
    assert_once_and_in_order(stored(topic))


def test_worker_killed_outright(engine_db, stored, topic):
    """The postmaster answers SIGKILL by resetting shared memory, without itself restarting."""
    db = engine_db
    db.create_topic(topic, partitions=4)
    for first in range(0, TOTAL, ROUND):
        publish_round(db, topic, first)

    pid = poll(db.worker)
    db.cluster.log.allow(rf"\(PID {pid}\) was terminated by signal 9")
    os.kill(pid, signal.SIGKILL)
    db.cluster.await_recovery()

    assert_once_and_in_order(stored(topic))


def test_consuming_across_faults(request, engine, engine_db, faults, topic):
    db = engine_db
    db.create_topic(topic, partitions=4)
    for first in range(0, TOTAL, ROUND):
        publish_round(db, topic, first)
    db.flush()
    db.foreign_table(
        "backlog", "_key text, _payload text", topic=topic, subscription="s", format="text"
    )
    db.sql("CREATE TABLE sink (arrival serial, key text, payload text)")
    take = """INSERT INTO sink (key, payload)
              SELECT * FROM pulsar.consume(NULL::backlog, 3333, '1 s') RETURNING true"""

    def take_some():
        # The broker is on its way back, or has yet to notice that our last consumer is gone.
        with suppress(psycopg.errors.ConnectionFailure, psycopg.errors.ObjectInUse):
            return db.sql(take)

    for fault in faults:
        # The fault follows one commit closely, and finds the next batch taken but uncommitted.
        poll(take_some)
        db.sql("BEGIN")
        take_some()
        fault()
        db.sql("COMMIT")  # after a crash, a new connection's, which commits nothing

    def taken_all():
        while take_some():
            pass
        return db.value("SELECT count(*) FROM sink") >= TOTAL

    poll(taken_all)
    assert_once_and_in_order(db.sql("SELECT key, payload FROM sink ORDER BY arrival"))
    assert db.value("SELECT count(*) FROM backlog") == 0
    if engine == "broker":
        poll(lambda: request.getfixturevalue("broker").backlog(topic) == 0)
