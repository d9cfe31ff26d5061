"""What has no receipt is stored once, though the broker does not deduplicate.

The topics are a stock broker's, and the server has no admin_url.
"""

import os
import signal
from contextlib import closing
from pathlib import Path

import pulsar
import pytest

from kit.broker import rest_name
from kit.host import free_ports
from kit.outside import Outside
from kit.polling import poll
from kit.proxy import Proxy


@pytest.fixture
def db(db, proxy):
    db.connect(proxy.url)
    return db


def publish(db, topic, first, last, options="key => 'k' || n %% 7"):
    query = f"SELECT pulsar.publish(%s, n::text, {options}) FROM generate_series(%s, %s) n"
    db.sql(query, topic, first, last)


def stored(outside, topic):
    return [int(message.data()) for message in outside.read(topic) if message.data() != b"other"]


def status(db):
    return db.sql("SELECT guarantee, warning FROM pulsar.status WHERE kind = 'publish'")[0]


def entries(broker, topic):
    """Counts markers too."""
    return broker.rest("GET", f"{rest_name(topic)}/internalStats")["numberOfEntries"]


def lose_receipts(db, broker, proxy, topic, first, last, **options):
    """Has these stored, and their receipts held back."""
    received = broker.received(topic)
    proxy.hold_receipts()
    publish(db, topic, first, last, **options)
    poll(lambda: broker.received(topic) > received)


def lose_sends(db, proxy, topic, first, last):
    """Has these claimed, and kept from the broker like everything after them."""
    claimed = "SELECT coalesce(sum(cardinality(rows)), 0) FROM pulsar._claims"
    before = db.value(claimed)
    proxy.hold_sends()
    publish(db, topic, first, last)
    poll(lambda: db.value(claimed) > before)


def reconnect(db, proxy):
    proxy.cut()
    proxy.release()
    db.flush()


def crash(db):
    db.cluster.crash()
    db.cluster.start()


def others(count):
    return [{"content": b"other", "sequence_id": n} for n in range(count)]


def test_all_is_well(broker, db, topic):
    broker.create_topic(topic)
    for n in range(5):
        publish(db, topic, n, n)
        db.flush()

    assert status(db) == ("exactly once", None)
    assert entries(broker, topic) == 5
    poll(lambda: list(broker.stats(topic)[0]["subscriptions"]) == ["s"])
    assert broker.stats(topic)[0]["msgOutCounter"] == 0


def test_topic_that_was_idle_needs_no_reader(broker, proxy, db, outside, topic):
    """The worker lets go of the topic, as when it is idle. A reader would now be refused."""
    path = f"{rest_name(topic)}/maxSubscriptionsPerTopic"
    broker.create_topic(topic)
    publish(db, topic, 1, 1)
    db.flush()
    db.kill_worker()
    broker.rest("POST", path, 1)
    poll(lambda: broker.rest("GET", path) == 1)

    publish(db, topic, 2, 2)
    db.flush()
    assert status(db) == ("exactly once", None)

    broker.rest("DELETE", path)
    poll(lambda: broker.rest("GET", path) != 1)
    lose_receipts(db, broker, proxy, topic, 3, 3)
    reconnect(db, proxy)
    assert stored(outside, topic) == [1, 2, 3]


@pytest.mark.parametrize(
    ("fault", "partitions", "batching"),
    [("connection", 0, "off"), ("worker", 3, "by_key"), ("server", 3, "ordered")],
)
def test_only_what_is_missing_is_sent(
    broker, proxy, db, outside, topic, fault, partitions, batching
):
    """Another producer uses the same sequence ids meanwhile."""
    broker.create_topic(topic, partitions)
    db.set_policies(topic, batching=batching)
    publish(db, topic, 100, 199)
    db.flush()

    lose_receipts(db, broker, proxy, topic, 200, 249)
    lose_sends(db, proxy, topic, 250, 299)
    outside.produce(topic, others(300))
    {"connection": proxy.cut, "worker": db.kill_worker, "server": lambda: crash(db)}[fault]()
    publish(db, topic, 300, 349)
    reconnect(db, proxy)

    found = stored(outside, topic)
    assert sorted(found) == list(range(100, 350))
    for key in range(7):
        of_key = [n for n in found if n % 7 == key]
        assert of_key == sorted(of_key)
    assert status(db) == ("exactly once", None)


@pytest.mark.parametrize("skip", [False, True], ids=["alone", "after a skip"])
def test_marker_is_not_taken_for_a_skipped_message(broker, proxy, db, topic, skip):
    """The broker's cursor comes to rest on the marker, since the message after it is leased."""
    receive = "SELECT receipt FROM pulsar.receive(%s, 's', 1, '1 min')"
    broker.create_topic(topic, subscription=None)
    db.sql("SELECT pulsar.create_subscription(%s, 's', 'shared')", topic)
    publish(db, topic, 1, 1)
    db.sql("SELECT pulsar.ack(%s)", db.value(receive, topic))
    db.await_settled()
    if skip:
        db.cluster.restart()
        publish(db, topic, 2, 2)
        db.flush()
        broker.rest("POST", f"{rest_name(topic)}/subscription/s/skip/1")

    lose_sends(db, proxy, topic, 3, 3)
    reconnect(db, proxy)
    assert entries(broker, topic) == 3 + skip
    if skip:
        broker.rest("POST", f"{rest_name(topic)}/subscription/s/skip/1")
    assert db.value(receive, topic)
    poll(lambda: broker.backlog(topic) == 1)
    assert db.sql("SELECT 1 FROM pulsar.receive(%s, 's')", topic) == []
    warning = db.value("SELECT warning FROM pulsar.status WHERE kind = 'subscription'")
    assert "skipped" in warning if skip else warning is None
    assert not db.sql("SELECT 1 FROM pulsar._notices WHERE kind = 'shared'")


def test_send_timeout(broker, proxy, db, outside, topic):
    broker.create_topic(topic)
    db.set_policies(topic, send_timeout="100 ms")
    publish(db, topic, 1, 1)
    db.flush()

    lose_receipts(db, broker, proxy, topic, 2, 2)
    poll(lambda: "send_timeout" in db.last_error())
    proxy.release()
    db.flush()
    assert stored(outside, topic) == [1, 2]


def test_delayed_message_is_found(broker, proxy, db, outside, topic):
    broker.create_topic(topic)
    publish(db, topic, 10_000_000_000, 10_000_000_000)
    db.flush()

    lose_receipts(db, broker, proxy, topic, 2, 2, options="deliver_at => now() + '1 h'")
    reconnect(db, proxy)
    assert stored(outside, topic) == [10_000_000_000, 2]
    assert entries(broker, topic) == 2  # nothing was missing, so there is no marker


@pytest.mark.parametrize("left_by", ["this version", "1.0"])
def test_search_crosses_ledgers(broker, proxy, db, outside, topic, left_by):
    broker.create_topic(topic)
    publish(db, topic, 1, 1)
    db.flush()

    lose_receipts(db, broker, proxy, topic, 2, 2)
    lose_sends(db, proxy, topic, 3, 3)
    proxy.close()
    for count in 20, 0, 1:
        broker.rest("PUT", f"{rest_name(topic)}/unload")
        outside.produce(topic, others(count)) if count else broker.stats(topic)
    if left_by == "1.0":
        db.sql("DELETE FROM pulsar._tails; SELECT pulsar._cover_claims()")
    proxy.open()
    reconnect(db, proxy)

    assert stored(outside, topic) == [1, 2, 3]
    assert status(db) == ("exactly once", None)


@pytest.mark.parametrize("sent_before", [True, False], ids=["sent_before", "never_sent"])
def test_older_entries_are_not_read(broker, proxy, db, outside, topic, sent_before):
    broker.create_topic(topic, partitions=2)
    outside.produce(topic, others(2000))
    db.sql("SELECT pulsar.publish(%s, '1', key => %s)", topic, "k2" if sent_before else "k1")
    db.flush()

    lose_sends(db, proxy, topic, 2, 2)
    crash(db)
    reconnect(db, proxy)

    assert sum(stats["msgOutCounter"] for stats in broker.stats(topic)) < 20
    assert sorted(stored(outside, topic)) == [1, 2]


def test_consumers_are_given_no_marker(broker, proxy, db, topic):
    db.sql("SELECT pulsar.create_subscription(%s, 's', type => 'exclusive')", topic)
    db.foreign_table("t", "_payload text", topic=topic, subscription="s", format="text")
    take = "SELECT * FROM pulsar.consume(NULL::t, 10, '30 s')"
    publish(db, topic, 1, 1)
    assert db.column(take) == ["1"]
    poll(lambda: db.column("SELECT settled FROM pulsar._cursors") == [True])

    lose_sends(db, proxy, topic, 2, 2)
    crash(db)
    reconnect(db, proxy)

    assert entries(broker, topic) == 3
    assert db.column(take) == ["2"]
    poll(lambda: broker.backlog(topic) == 0)
    assert not db.warning()


def test_broker_has_forgotten_the_producer(broker, proxy, db, outside, topic):
    def deduplicate(on):
        broker.rest("POST", f"{rest_name(topic)}/deduplicationEnabled", on)
        wanted = "Enabled" if on else "Disabled"
        poll(lambda: broker.stats(topic)[0]["deduplicationStatus"] == wanted)

    broker.create_topic(topic)
    deduplicate(True)
    publish(db, topic, 1, 1)
    db.flush()

    lose_receipts(db, broker, proxy, topic, 2, 2)
    lose_sends(db, proxy, topic, 3, 3)
    proxy.close()
    deduplicate(False)
    deduplicate(True)
    proxy.open()
    reconnect(db, proxy)
    assert stored(outside, topic) == [1, 2, 3]


def test_refused_entry_is_not_taken_for_stored(broker, proxy, db, outside, topic):
    """The broker stores the entry behind it, and both answers are lost."""
    if broker.rest("GET", "brokers/version") < "4":
        pytest.skip("this broker cannot limit delays")
    path = f"{rest_name(topic)}/delayedDelivery"
    broker.create_topic(topic)
    broker.rest("POST", path, {"active": True, "tickTime": 1000, "maxDeliveryDelayInMillis": 1000})
    poll(lambda: broker.rest("GET", path))
    publish(db, topic, 10**18, 10**18)
    db.flush()

    delay = "deliver_at => CASE n WHEN 2 THEN now() + '1 h' END"
    lose_receipts(db, broker, proxy, topic, 2, 3, options=delay)
    poll(lambda: entries(broker, topic) == 2)
    broker.rest("DELETE", path)
    reconnect(db, proxy)
    assert stored(outside, topic) == [10**18, 3, 2]


def trim(broker, outside, topic):
    """Has all that the topic holds acknowledged and deleted."""
    broker.rest("PUT", f"{rest_name(topic)}/unload")
    outside.produce(topic, others(1))
    broker.rest("POST", f"{rest_name(topic)}/subscription/s/skip_all")
    poll(lambda: broker.rest("POST", f"{rest_name(topic)}/trim") or entries(broker, topic) == 1)


def test_trimmed_tail_is_reported(broker, proxy, db, outside, topic):
    broker.create_topic(topic)
    publish(db, topic, 1, 1)
    db.flush()

    lose_sends(db, proxy, topic, 2, 2)
    proxy.close()
    trim(broker, outside, topic)
    proxy.open()
    reconnect(db, proxy)

    assert stored(outside, topic) == [2]
    guarantee, warning = status(db)
    assert guarantee == "at least once"
    assert "may have been delivered twice" in warning
    assert not db.sql("SELECT 1 FROM pulsar.status WHERE kind = 'subscription'")


def test_search_does_not_wait_for_the_producer(broker, proxy, db, outside, topic):
    """Another producer has the topic to itself, until it has been trimmed."""
    broker.create_topic(topic)
    publish(db, topic, 1, 1)
    db.flush()

    lose_receipts(db, broker, proxy, topic, 2, 2)
    proxy.close()
    poll(lambda: not broker.stats(topic)[0]["publishers"])
    with closing(outside.client()) as client:
        client.create_producer(topic, access_mode=pulsar.ProducerAccessMode.Exclusive)
        proxy.release()
        proxy.open()
        poll(lambda: db.value("SELECT count(*) FROM pulsar._outbox") == 0)
    trim(broker, outside, topic)
    publish(db, topic, 3, 3)
    poll(lambda: db.value("SELECT count(*) FROM pulsar._outbox") == 0)

    assert stored(outside, topic) == [3]
    assert status(db) == ("exactly once", None)


def test_trimming_before_the_tail_does_not_matter(broker, proxy, db, outside, topic):
    broker.create_topic(topic)
    publish(db, topic, 1, 1)
    db.flush()
    trim(broker, outside, topic)
    publish(db, topic, 2, 2)
    db.flush()

    lose_sends(db, proxy, topic, 3, 3)
    reconnect(db, proxy)
    assert stored(outside, topic) == [2, 3]
    assert status(db) == ("exactly once", None)


def test_pause_awaits_receipts(broker, proxy, db, outside, topic):
    broker.create_topic(topic)
    publish(db, topic, 1, 1)
    db.flush()

    lose_receipts(db, broker, proxy, topic, 2, 2)
    db.sql("SELECT pulsar.pause(%s)", topic)
    publish(db, topic, 3, 3)
    poll(lambda: db.sql("SELECT 1 FROM pulsar._activity() WHERE last_error ~ 'paused'"))
    proxy.release()
    poll(lambda: db.value("SELECT count(*) FROM pulsar._claims") == 0)
    trim(broker, outside, topic)
    db.sql("SELECT pulsar.resume(%s)", topic)
    db.flush()

    assert stored(outside, topic) == [3]
    assert status(db) == ("exactly once", None)


def test_shutdown_awaits_receipts(broker, proxy, db, outside, topic):
    broker.create_topic(topic)
    publish(db, topic, 1, 1)
    db.flush()

    lose_receipts(db, broker, proxy, topic, 2, 2)
    worker = db.worker()
    os.kill(worker, signal.SIGSTOP)  # so that it has the signal before the receipt
    poll(lambda: "State:\tT" in Path(f"/proc/{worker}/status").read_text())
    proxy.release()
    poll(lambda: not proxy.is_holding("replies"))
    os.kill(worker, signal.SIGTERM)
    proxy.target_port, port = free_ports(), proxy.target_port  # its successor cannot look
    os.kill(worker, signal.SIGCONT)
    poll(lambda: not Path(f"/proc/{worker}").exists())
    trim(broker, outside, topic)
    proxy.target_port = port
    db.flush()

    assert stored(outside, topic) == []
    assert not db.warning("publish")


def test_blocked_partition_repeats_nothing_in_another(broker, db, outside, topic):
    """One claim has both messages, and the first is trimmed while the second waits."""
    quota = f"{rest_name(topic)}/backlogQuota"
    broker.create_topic(topic, partitions=2)
    healthy, full = broker.partitions(topic)
    outside.produce(full, [{"content": b"0" * 4000}])
    broker.rest("POST", quota, {"limitSize": 2000, "limitTime": -1, "policy": "producer_exception"})
    poll(lambda: broker.rest("GET", f"{quota}Map"))
    broker.rest("PUT", f"{rest_name(full)}/unload")

    publish(db, topic, 1, 2, options="key => 'k' || n")
    poll(lambda: "quota" in db.last_error() and entries(broker, healthy) == 1)
    trim(broker, outside, healthy)
    broker.rest("POST", f"{rest_name(full)}/subscription/s/skip_all")
    broker.rest("DELETE", quota)
    db.sql("SELECT pulsar.resume(%s)", topic)
    poll(lambda: db.value("SELECT count(*) FROM pulsar._outbox") == 0)

    assert stored(outside, healthy) == []
    assert stored(outside, full)[-1] == 2
    assert status(db) == ("exactly once", None)


def test_reader_that_is_refused_only_after_the_fault(broker, proxy, db, topic):
    path = f"{rest_name(topic)}/maxSubscriptionsPerTopic"
    broker.create_topic(topic)
    publish(db, topic, 1, 1)
    db.flush()

    lose_receipts(db, broker, proxy, topic, 2, 2)
    broker.rest("POST", path, 1)
    poll(lambda: broker.rest("GET", path) == 1)
    reconnect(db, proxy)
    assert "may have been delivered twice" in db.warning("publish")


def test_our_own_acknowledgements_wait_for_the_search(broker, proxy, db, outside, topic):
    """They would have the broker trim the ledger, since it is closed and nothing is retained."""
    db.sql("SELECT pulsar.create_subscription(%s, 's')", topic)
    db.foreign_table("t", "_payload text", topic=topic, subscription="s", format="text")
    db.sql("CREATE TABLE sink (_payload text)")
    publish(db, topic, 1, 1)
    db.flush()
    lose_receipts(db, broker, proxy, topic, 2, 2)
    proxy.close()
    broker.rest("PUT", f"{rest_name(topic)}/unload")
    outside.produce(topic, others(1))

    blocker = db.session()
    blocker.sql("BEGIN; LOCK pulsar._tails")
    db.sql("SELECT pulsar.create_pipe('p', 't', 'sink')")
    proxy.release()
    proxy.open()
    poll(lambda: db.value("SELECT count(*) FROM sink") == 3)
    for _ in range(5):
        assert broker.backlog(topic) == 3
    blocker.sql("COMMIT")
    db.flush()

    poll(lambda: broker.backlog(topic) == 0)
    assert db.column("TABLE sink") == ["1", "2", "other"]


def test_topic_that_allows_no_reader(broker, proxy, db, outside, topic):
    """Nothing is lost, and deduplication makes up for it."""
    path = f"{rest_name(topic)}/maxSubscriptionsPerTopic"
    broker.create_topic(topic)
    broker.rest("POST", path, 1)
    poll(lambda: broker.rest("GET", path) == 1)
    publish(db, topic, 1, 1)
    db.flush()
    guarantee, warning = status(db)
    assert guarantee == "at least once"
    assert "deduplication is off" in warning
    assert "maximum number of subscriptions" in warning

    lose_sends(db, proxy, topic, 2, 2)
    reconnect(db, proxy)
    assert entries(broker, topic) == 2

    broker.rest("POST", f"{rest_name(topic)}/deduplicationEnabled", True)
    poll(lambda: broker.stats(topic)[0]["deduplicationStatus"] == "Enabled")
    db.kill_worker()
    publish(db, topic, 3, 3)
    db.flush()
    assert status(db) == ("exactly once", None)


@pytest.mark.slow
def test_role_that_may_not_read(new_broker, db, topic):
    broker = new_broker("--secure")
    broker.grant("writer", "produce")
    broker.create_topic(topic)
    db.connect(broker.url, token=broker.token("writer"))
    publish(db, topic, 1, 1)
    db.flush()

    guarantee, warning = status(db)
    assert guarantee == "at least once"
    assert "denied permission" in warning


@pytest.mark.slow
def test_write_that_is_still_on_its_way(new_broker, db, topic):
    """The bookie takes seconds over each write, and the broker drops our producer at once."""
    slow = ["journalMaxGroupWaitMSec=3000", "journalAdaptiveGroupWrites=true"]
    broker = new_broker(*(word for setting in slow for word in ("--set", setting)))
    broker.create_topic(topic)
    with closing(Proxy(broker.port)) as proxy:
        proxy.open()
        db.connect(proxy.url)
        publish(db, topic, 1, 1)
        db.flush()

        lose_receipts(db, broker, proxy, topic, 2, 2)
        last = broker.rest("GET", f"{rest_name(topic)}/internalStats")["lastConfirmedEntry"]
        assert last.endswith(":0")
        reconnect(db, proxy)

    assert stored(Outside(broker), topic) == [1, 2]
