"""Checks the parts of the kit whose failure would let other tests pass for no reason."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from kit.database import Database
from kit.memory import MemoryWatch
from kit.outside import Outside
from kit.polling import poll


def test_an_internal_error_in_the_log_fails_unless_allowed(cluster):
    def provoke():
        with pytest.raises(psycopg.InternalError):
            cluster.admin.sql("DO $$ BEGIN RAISE internal_error USING message = 'planted'; END $$")

    provoke()
    with pytest.raises(AssertionError, match="planted"):
        cluster.log.check()
    provoke()
    cluster.log.allow("planted")


def test_a_crash_is_followed_by_recovery(cluster):
    cluster.crash()
    cluster.start()
    assert "automatic recovery in progress" in cluster.log.recent()


def test_standby_and_restore(new_cluster):
    primary = Database.create(new_cluster(), extension=False)
    standby = Database(new_cluster(standby_of=primary.cluster), primary.name)
    primary.sql("CREATE TABLE t AS SELECT 42 AS n")
    poll(lambda: standby.value("SELECT to_regclass('t')"))
    restored = Database.create(primary.cluster, extension=False)
    standby.restore_into(restored, jobs=2)
    assert restored.value("TABLE t") == 42


def test_memory_watch_sees_a_backend_grow(cluster):
    def peak():
        with MemoryWatch(cluster) as memory:
            cluster.admin.sql(
                "DO $$ DECLARE s text := repeat('x', 1 << 27); BEGIN PERFORM pg_sleep(0.3); END $$"
            )
        cluster.admin.close()
        return memory.peak

    poll(lambda: peak() > 1 << 27)  # on a busy machine, samples can be further apart than that


def test_all_traffic_stays_on_the_proxy(broker, proxy, outside, topic):
    broker.create_topic(topic)
    client = Outside(broker, proxy.url).client()
    producer = client.create_producer(topic)
    with ThreadPoolExecutor() as pool:
        proxy.hold("replies")
        sent = pool.submit(producer.send, b"held")
        poll(lambda: broker.received(topic) == 1 and proxy.is_holding("replies"))
        assert not sent.done()
        proxy.release()
        sent.result()
    accepted = proxy.accepted
    proxy.close()
    proxy.open()
    producer.send(b"after the cut")
    client.close()
    assert proxy.accepted > accepted
    assert [message.data() for message in outside.read(topic)] == [b"held", b"after the cut"]
    assert broker.backlog(topic) == 2
