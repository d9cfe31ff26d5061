"""Work that a restart interrupted is taken up again."""

import pytest

from kit.database import Database
from kit.polling import poll


def leave_unsent(db, proxy, topic):
    db.create_topic(topic)
    proxy.close()
    db.sql("SELECT pulsar.publish(%s, 'unsent')", topic)
    db.cluster.crash()
    proxy.open()
    db.cluster.start()


@pytest.mark.parametrize(
    "first_use",
    ["TABLE pulsar.status", "SELECT pulsar.flush()", "SELECT pulsar.publish('{topic}-other', 'x')"],
    ids=["status", "flush", "publish"],
)
def test_without_preload_at_first_use(proxy, proxied_db, outside, topic, first_use):
    leave_unsent(proxied_db, proxy, topic)
    assert proxied_db.worker() is None

    proxied_db.sql(first_use.format(topic=topic))
    assert [message.data() for message in poll(lambda: outside.read(topic))] == [b"unsent"]


def test_with_preload_unasked(broker, proxy, new_cluster, outside, topic):
    db = Database.create(new_cluster(shared_preload_libraries="pulsar"))
    db.connect(proxy.url, broker.admin_url)
    leave_unsent(db, proxy, topic)

    assert [message.data() for message in poll(lambda: outside.read(topic))] == [b"unsent"]


def test_pg_upgrade(new_cluster, topic):
    old, new = (new_cluster(shared_preload_libraries="pulsar") for _ in range(2))
    db = Database.create(old)
    db.create_topic(topic)
    db.foreign_table("t", "_value jsonb", topic=topic, subscription="s")
    db.sql("CREATE SERVER far FOREIGN DATA WRAPPER pulsar OPTIONS (url 'pulsar://127.0.0.1:1')")
    db.sql("CREATE ROLE app; SELECT pulsar.grant_access('manage', '*', 'app')")
    db.sql("SELECT pulsar.publish(%s, n) FROM generate_series(1, 2) n", topic)
    assert db.column("SELECT * FROM pulsar.consume(NULL::t, 1)") == [1]
    db.sql("SELECT pulsar.pause(%s)", topic)
    db.sql("SELECT pulsar.publish(%s, 3)", topic)

    old.stop()
    new.stop()
    new.upgrade_from(old)
    new.start()

    db = Database(new, db.name)
    db.sql("SELECT pulsar.publish(%s, 4)", topic)
    db.sql("SET ROLE app; SELECT pulsar.resume(%s); RESET ROLE", topic)
    assert db.column("SELECT * FROM pulsar.consume(NULL::t)") == [2, 3, 4]
    assert db.column("SELECT state FROM pulsar.status WHERE server = 'far'") == ["ok"]
    assert not db.value("SELECT has_function_privilege('app', 'pulsar._caller()', 'EXECUTE')")
