"""A cluster sends its topics' clients to another, and nothing is lost or repeated."""

from contextlib import closing

import psycopg
import pytest

from kit.broker import rest_name
from kit.outside import Outside
from kit.polling import poll
from kit.proxy import Proxy

pytestmark = [pytest.mark.slow, pytest.mark.clusters]


@pytest.fixture(scope="module")
def old(running_broker):
    with running_broker("--set", "clusterMigrationCheckDurationSeconds=1") as broker:
        yield broker


@pytest.fixture
def proxy(old):
    with closing(Proxy(old.port)) as proxy:
        proxy.open()
        yield proxy


def names_admin_url(old):
    return old.rest("GET", "brokers/version") >= "3.3"


@pytest.fixture
def migrate(old, broker):
    """migrate(topic) has the old cluster close the topic, and name the shared broker."""

    def mark(migrated):
        urls = {"brokerServiceUrl": broker.url, "brokerServiceUrlTls": broker.tls_url}
        if names_admin_url(old):
            urls["serviceUrl"] = broker.admin_url
        old.rest("POST", f"clusters/standalone/migrate?migrated={migrated}", urls)

    def closed(partition):
        return old.rest("GET", f"{rest_name(partition)}/internalStats")["state"] == "Terminated"

    def migrate(topic=None):
        mark("true")
        poll(lambda: topic is None or all(map(closed, old.partitions(topic))))

    yield migrate
    mark("false")


@pytest.fixture
def db(db, proxy):
    db.connect(proxy.url)
    return db


def publish(db, first, last):
    db.sql("INSERT INTO log SELECT n, 'k' || n %% 4 FROM generate_series(%s, %s) n", first, last)


def set_up(db, old, topic, partitions=0, **options):
    old.create_topic(topic, partitions)
    db.sql("SELECT pulsar.create_subscription(%s, 's', 'key_shared', if_not_exists => true)", topic)
    db.foreign_table("log", "n int, _key text", topic=topic, **options)
    db.foreign_table("queue", "n int", topic=topic, subscription="s", **options)


def take(db, count):
    taken = []

    def more():
        limit = count - len(taken)
        taken.extend(db.column("SELECT * FROM pulsar.consume(NULL::queue, %s, '1 s')", limit))
        return len(taken) == count

    poll(more)
    return taken


@pytest.mark.parametrize(
    ("partitions", "fault", "format_"), [(0, "connection", "json"), (2, "server", "avro")]
)
def test_topic_and_subscription_follow(
    old, broker, proxy, migrate, db, outside, topic, partitions, fault, format_
):
    """The old cluster has stored 21 to 30, but their receipts are lost. It never gets the rest."""
    set_up(db, old, topic, partitions, format=format_)
    if partitions:
        broker.create_topic(topic, partitions, "theirs")
    publish(db, 1, 20)
    taken = take(db, 10)
    db.await_settled()
    proxy.hold_receipts()
    publish(db, 21, 30)
    poll(lambda: old.received(topic) > 20)
    proxy.hold_sends()
    publish(db, 31, 40)
    if fault == "server":
        db.cluster.crash()
    migrate(topic)
    proxy.cut()
    proxy.release()
    if fault == "server":
        db.cluster.start()
    db.flush()

    assert db.warning("publish") == f"migrated to {broker.url} (nothing is lost)"
    assert old.received(topic) + len(outside.read(topic)) == 40
    assert "s" in broker.stats(topic)[0]["subscriptions"]
    assert sorted(db.column("SELECT n FROM log")) == list(range(1, 41))

    taken += take(db, 25)
    db.cluster.restart()
    publish(db, 41, 45)
    taken += take(db, 10)
    for key in range(4):
        assert [n for n in taken if n % 4 == key] == [n for n in range(1, 46) if n % 4 == key]
    assert db.warning() == f"migrated to {broker.url} (nothing is lost)"

    publish(db, 46, 47)
    assert db.column("DELETE FROM queue WHERE n = 46 RETURNING n") == [46]
    db.connect(broker.url, broker.admin_url)
    assert take(db, 1) == [47]
    assert not db.sql("SELECT 1 FROM pulsar.status WHERE kind <> 'server' AND warning <> ''")


def test_idle_subscription_follows(old, migrate, db, topic):
    set_up(db, old, topic)
    publish(db, 1, 1)
    assert take(db, 1) == [1]
    poll(lambda: old.backlog(topic) == 0)
    migrate(topic)

    publish(db, 2, 2)
    assert take(db, 1) == [2]
    assert db.column("SELECT n FROM log") == [1, 2]
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="after a message id"):
        db.sql("SELECT pulsar.read(%s, after => '1:1')", topic)


def test_held_message_keeps_the_subscription_back(old, broker, migrate, db, topic):
    """Its partition is not drained, and the other is. The new cluster numbers schemas afresh."""
    set_up(db, old, topic, partitions=2, format="avro")
    db.sql("INSERT INTO log VALUES (1, 'k')")
    receipt = db.value("SELECT receipt FROM pulsar.receive(%s, 's', 1, '30 s')", topic)
    migrate(topic)
    db.sql("ALTER FOREIGN TABLE log ADD more text")
    db.sql("INSERT INTO log VALUES (2, 'k', 'x')")
    poll(lambda: "does not exist" in db.last_error())
    broker.create_topic(topic, 2, "theirs")
    poll(lambda: not db.last_error())
    db.flush()

    assert db.column("SELECT * FROM pulsar.consume(NULL::queue)") == []
    assert db.sql("SELECT n, more FROM log") == [(1, None), (2, "x")]
    db.sql("SELECT pulsar.ack(%s)", receipt)
    assert take(db, 1) == [2]


def test_mirror_stays_whole(old, migrate, db, topic):
    def await_copy(rows):
        poll(lambda: db.value("SELECT count(*) FROM copy.account") == rows)
        assert db.sql("SELECT copy, state FROM pulsar.mirrors") == [("whole", "ok")]

    old.create_topic(topic, subscription=None)
    db.sql("CREATE TABLE account (id int PRIMARY KEY); INSERT INTO account VALUES (1)")
    db.sql("CREATE PUBLICATION p FOR TABLE account")
    db.sql("SELECT pulsar.create_mirror('m', %s, %s)", topic, '{"schema": "copy"}')
    db.sql("SELECT pulsar.create_stream('p', %s)", topic)
    poll(lambda: db.column("SELECT copy FROM pulsar.mirrors") == ["whole"])
    await_copy(1)
    migrate(topic)

    db.sql("INSERT INTO account VALUES (2)")
    await_copy(2)


def test_old_url_is_used_again(old, broker, proxy, migrate, db, topic):
    old.create_topic(topic)
    migrate(topic)
    db.sql("SELECT pulsar.publish(%s, 'x')", topic)
    db.flush()
    assert db.warning("publish") == f"migrated to {broker.url} (nothing is lost)"

    db.connect(broker.url)
    db.connect(proxy.url)
    assert not db.warning("publish")


def test_new_topic(migrate, db, topic):
    migrate()
    db.sql("SELECT pulsar.publish(%s, 'x')", topic)
    assert db.column("SELECT payload FROM pulsar.read(%s)", topic) == [b"x"]


@pytest.mark.parametrize("partitions", [0, 2])
def test_database_that_only_reads(old, broker, migrate, db, outside, topic, partitions):
    old.create_topic(topic, partitions)
    Outside(old).produce(topic, [{"content": b"old"}])
    db.foreign_table("log", "_payload text", topic=topic, format="text")
    migrate(topic)
    assert db.column("TABLE log") == ["old"]

    broker.create_topic(topic, partitions)
    outside.produce(topic, [{"content": b"new"}])
    assert db.column("TABLE log") == ["old", "new"]


def test_partitioned_topic_is_created(old, broker, proxy, migrate, db, topic):
    if not names_admin_url(old):
        pytest.skip("this broker does not know the new cluster's REST API")
    db.connect(proxy.url, old.admin_url)
    set_up(db, old, topic, partitions=3)
    publish(db, 1, 8)
    db.flush()
    migrate(topic)

    publish(db, 9, 16)
    assert sorted(take(db, 16)) == list(range(1, 17))
    assert len(broker.partitions(topic)) == 3
