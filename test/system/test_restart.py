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
def test_without_preload_at_first_use(broker, proxy, proxied_db, outside, topic, first_use):
    leave_unsent(proxied_db, proxy, topic)
    assert proxied_db.worker() is None

    proxied_db.sql(first_use.format(topic=topic))
    poll(lambda: broker.received(topic))
    assert [message.data() for message in outside.read(topic)] == [b"unsent"]


def test_with_preload_unasked(broker, proxy, new_cluster, outside, topic):
    db = Database.create(new_cluster(shared_preload_libraries="pulsar"))
    db.connect(proxy.url, broker.admin_url)
    leave_unsent(db, proxy, topic)

    poll(lambda: broker.received(topic))
    assert [message.data() for message in outside.read(topic)] == [b"unsent"]
