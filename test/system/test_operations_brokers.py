"""What operators do to a cluster behind the database's back is handled, or reported."""

import itertools
from contextlib import closing

import psycopg
import pulsar
import pytest

from kit import numbers
from kit.broker import rest_name
from kit.outside import Outside
from kit.polling import poll


@pytest.fixture(scope="module")
def other_broker(running_broker):
    """It ignores the acknowledgement of part of a batch, as Pulsar 4.0 does."""
    with running_broker("--set", "acknowledgmentAtBatchIndexLevelEnabled=false") as broker:
        yield broker


def guarantee(db):
    return db.value("SELECT guarantee FROM pulsar.status WHERE kind = 'publish'")


def consume_two(db, broker, topic, kind="exclusive"):
    """Returns once the broker has confirmed that they are consumed."""
    numbers.set_up(db, topic, kind)
    for n in 1, 2:
        numbers.publish(db, n, n)
        assert numbers.take(db) == [n]
    poll(lambda: broker.backlog(topic) == 0)
    poll(lambda: db.column("SELECT settled FROM pulsar._cursors") == [True])


def take_next(db):
    """Waits out the reconnection."""
    return numbers.take(db, wait="30 s")


@pytest.mark.parametrize("kind", ["exclusive", "key_shared"])
def test_skip_while_the_database_is_down(broker, broker_db, outside, topic, kind):
    db = broker_db
    consume_two(db, broker, topic, kind)
    db.cluster.stop()
    outside.produce(topic, [{"content": b'{"n": 3}'}])
    broker.rest("POST", f"{rest_name(topic)}/subscription/s/skip_all")
    db.cluster.start()

    numbers.publish(db, 4, 4)
    assert take_next(db) == [4]
    poll(lambda: "skipped" in db.warning())

    db.sql("SELECT pulsar.seek(%s, 's', '-infinity')", topic)
    assert take_next(db) == [1, 2, 3, 4]
    assert not db.warning()


@pytest.mark.slow
def test_outside_consumer_is_not_taken_for_a_skip(broker, broker_db, outside, topic):
    db = broker_db
    consume_two(db, broker, topic, "shared")
    with closing(outside.client()) as client:
        consumer = client.subscribe(topic, "s", pulsar.ConsumerType.Shared)

        def shared_out():
            outside.produce(topic, [{"content": b'{"n": 0}'}] * 4)
            numbers.take(db)
            while broker.backlog(topic):
                numbers.take(db)
                try:
                    consumer.acknowledge(consumer.receive(200))
                except pulsar.Timeout:
                    continue

        db.cluster.stop()
        outside.produce(topic, [{"content": b'{"n": 3}'}])
        consumer.acknowledge(consumer.receive(30000))
        poll(lambda: broker.backlog(topic) == 0)
        db.cluster.start()
        assert numbers.take(db) == []
        assert "another consumer" in db.warning()
        poll(lambda: shared_out() or not db.warning())


@pytest.mark.parametrize("attached", [True, False], ids=["attached", "detached"])
def test_reset_by_an_operator(broker, broker_db, topic, attached):
    db = broker_db
    consume_two(db, broker, topic)
    if not attached:
        db.cluster.restart()
    broker.rest("POST", f"{rest_name(topic)}/subscription/s/resetcursor/1")

    numbers.publish(db, 3, 3)
    assert take_next(db) == [3]
    poll(lambda: "pulsar.seek()" in db.warning())
    assert db.warning().startswith("nothing was lost or repeated")
    poll(lambda: broker.backlog(topic) == 0)


@pytest.mark.slow
def test_moving_a_topic_is_no_cause_for_a_warning(broker, broker_db, topic):
    db = broker_db
    consume_two(db, broker, topic)
    for n in 3, 4:
        broker.rest("PUT", f"{rest_name(topic)}/unload")
        numbers.publish(db, n, n)
        assert take_next(db) == [n]
        db.cluster.crash()
        db.cluster.start()
    assert numbers.take(db) == []
    assert not db.warning()


def test_topic_deleted_and_made_again(broker, proxy, proxied_db, outside, topic):
    """Message 3 goes with the topic."""
    db = proxied_db
    consume_two(db, broker, topic)
    numbers.publish(db, 3, 3)
    poll(lambda: db.value("SELECT backlog FROM pulsar.status WHERE subscription = 's'") == 1)
    db.flush()
    assert guarantee(db) == "exactly once"

    proxy.close()
    numbers.publish(db, 4, 4)
    broker.rest("DELETE", f"{rest_name(topic)}?force=true")
    broker.create_topic(topic)
    proxy.open()

    db.flush()
    assert take_next(db) == [4]
    assert len(outside.read(topic)) == 1
    poll(lambda: "deletion of their topic" in db.warning())
    assert guarantee(db) == "exactly once"


@pytest.mark.slow
def test_rebuilt_cluster(broker, other_broker, proxy, db, topic):
    """The same address leads to a cluster whose ids are lower, and that has no subscription."""
    other_broker.create_topic(topic, subscription="theirs")
    for index in range(8):
        broker.create_topic(f"{topic}-{index}")  # each takes a ledger id
    db.connect(proxy.url, broker.admin_url)
    consume_two(db, broker, topic)

    proxy.close()
    numbers.publish(db, 3, 4)
    proxy.target_port = other_broker.port
    proxy.open()

    db.flush()
    assert take_next(db) == [3, 4]
    assert "taken for another" in db.warning()
    poll(lambda: other_broker.backlog(topic) == 0)


def numbered(*values):
    return [{"content": b'{"n": %d}' % n} for n in values]


def create_with_the_same_ids(topic, *brokers):
    """Each new topic takes a ledger id, so the broker that is behind makes some to catch up."""

    def new_ledger(broker, name):
        broker.rest("PUT", rest_name(name))
        return broker.rest("GET", f"{rest_name(name)}/internalStats")["ledgers"][-1]["ledgerId"]

    names = (f"{topic}-{index}" for index in itertools.count())
    while True:
        latest = {broker: new_ledger(broker, next(names)) for broker in brokers}
        while len(set(latest.values())) > 1:
            behind = min(latest, key=latest.__getitem__)
            latest[behind] = new_ledger(behind, next(names))
        if len({new_ledger(broker, topic) for broker in brokers}) == 1:
            return
        for broker in brokers:
            broker.rest("DELETE", f"{rest_name(topic)}?force=true")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("exclusive", "url"),
        ("shared", "url, no admin_url"),
        ("key_shared", "behind the url"),
        ("failover", "behind the url, no admin_url, restart"),
        ("exclusive", "url, restart, 1.0"),
        ("shared", "url, restart, 1.0, create"),
    ],
)
def test_another_cluster_with_the_same_ids(broker, other_broker, proxy, db, topic, kind, change):
    """Its name is the same too, and its messages are older than any that we have consumed."""
    create_with_the_same_ids(topic, broker, other_broker)
    other_broker.rest(
        "PUT", f"{rest_name(topic)}/subscription/{'x' if 'create' in change else 's'}"
    )
    Outside(other_broker).produce(topic, numbered(11, 12, 13, 14, 15))
    admin_url = None if "no admin_url" in change else other_broker.admin_url
    db.connect(proxy.url, broker.admin_url)
    db.sql("SELECT pulsar.create_subscription(%s, 's', %s)", topic, kind)
    db.foreign_table("backlog", "n int", topic=topic, subscription="s")
    db.sql("CREATE TABLE sink (n int)")
    Outside(broker).produce(topic, numbered(1, 2, 3, 4))
    db.sql(
        "SELECT pulsar.nack(receipt, dead_letter => true) FROM pulsar.receive(%s, 's', 1)", topic
    )
    assert take_next(db) == [2, 3, 4]
    poll(lambda: db.column("SELECT settled FROM pulsar._cursors") == [True])

    if "1.0" in change:
        db.sql(
            "UPDATE pulsar._cursors SET digest = 0, publish_time = extract(epoch FROM now()) * 1000"
        )
    if "restart" in change:
        db.cluster.restart()
    if "behind" in change:
        proxy.target_port = other_broker.port
        proxy.cut()
    db.connect(proxy.url if "behind" in change else other_broker.url, admin_url)
    if "behind" in change and admin_url is None:
        db.sql("ALTER SERVER cluster OPTIONS (DROP admin_url)")
    if "create" in change:
        db.sql("SELECT pulsar.create_subscription(%s, 's', %s, if_not_exists => true)", topic, kind)

    assert db.column("TABLE backlog") == [11, 12, 13, 14, 15]
    db.sql("SELECT pulsar.replay_dead_letter(id) FROM pulsar.dead_letters")
    assert numbers.take(db, 1, "30 s") == [1]
    poll(lambda: db.column("SELECT settled FROM pulsar._cursors") == [True])
    assert other_broker.backlog(topic) == 5
    assert "taken for another" in db.warning()
    assert take_next(db) == [11, 12, 13, 14, 15]
    poll(lambda: other_broker.backlog(topic) == 0)


@pytest.mark.slow
def test_another_cluster_while_messages_are_held(broker, other_broker, db, topic):
    """Neither the commit nor the receipt may acknowledge the other cluster's messages."""
    create_with_the_same_ids(topic, broker, other_broker)
    other_broker.rest("PUT", f"{rest_name(topic)}/subscription/s")
    Outside(other_broker).produce(topic, numbered(11, 12, 13))
    db.connect(broker.url, broker.admin_url)
    db.sql("SELECT pulsar.create_subscription(%s, 's', 'shared')", topic)
    db.foreign_table("backlog", "n int", topic=topic, subscription="s")
    db.sql("CREATE TABLE sink (n int)")
    Outside(broker).produce(topic, numbered(1, 2))
    receipt = db.value("SELECT receipt FROM pulsar.receive(%s, 's', 1, '30 s')", topic)
    holder = db.session()
    assert holder.column("BEGIN; SELECT n FROM pulsar.consume(NULL::backlog, 1, '30 s')") == [2]

    db.connect(other_broker.url, other_broker.admin_url)
    poll(lambda: "taken for another" in db.warning())
    holder.sql("COMMIT")
    assert numbers.take(db, 1, "30 s") == [11]
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="no longer valid"):
        db.sql("SELECT pulsar.ack(%s)", receipt)
    assert take_next(db) == [12, 13]


def test_delete_waits_for_the_feeder_to_follow_a_new_url(broker, proxy, broker_db, topic):
    """The new URL might be another cluster's. The feeder cannot follow it before the commit."""
    db = broker_db
    consume_two(db, broker, topic)
    numbers.publish(db, 3, 3)
    db.flush()
    session = db.session()
    session.sql("BEGIN")
    session.sql("ALTER SERVER cluster OPTIONS (SET url %s, request_timeout '2 s')", proxy.url)
    with pytest.raises(psycopg.errors.SerializationFailure):
        session.sql("DELETE FROM backlog")
    session.sql("ROLLBACK")

    db.sql("ALTER SERVER cluster OPTIONS (SET url %s)", proxy.url)
    assert db.column("DELETE FROM backlog RETURNING n") == [3]


def test_new_url_forgets_the_limit_and_the_schemas(proxy, broker_db, topic):
    db = broker_db
    db.foreign_table("typed", "n int", topic=topic, format="avro")
    db.sql("INSERT INTO typed VALUES (1)")
    db.flush()
    db.sql("INSERT INTO pulsar._server_limits VALUES ('cluster', 1000000)")
    stored = "SELECT (SELECT count(*) FROM pulsar._schemas), count(*) FROM pulsar._server_limits"
    poll(lambda: db.sql(stored) == [(1, 1)])
    db.sql("ALTER SERVER cluster OPTIONS (request_timeout '20 s')")
    assert db.sql(stored) == [(1, 1)]

    proxy.close()
    db.sql("ALTER SERVER cluster OPTIONS (SET url %s)", proxy.url)
    assert db.sql(stored) == [(0, 0)]


@pytest.mark.parametrize("cursor", ["ours", "ours, of 1.0", "another's", "another's, of 1.0"])
def test_cursor_is_checked_at_a_new_url(broker, proxy, broker_db, topic, cursor):
    """The broker delivers again what we have consumed. Another's cursor is ours, with a change."""
    db = broker_db
    consume_two(db, broker, topic)
    published = Outside(broker).read(topic)[-1].publish_timestamp()
    change = {
        "ours": "digest = digest",
        "ours, of 1.0": f"digest = 0, publish_time = {published}",
        "another's": "digest = ~digest",
        "another's, of 1.0": f"digest = 0, publish_time = {published + 1}",
    }[cursor]
    db.sql(f"UPDATE pulsar._cursors SET {change}")
    db.cluster.restart()
    broker.rest("POST", f"{rest_name(topic)}/subscription/s/resetcursor/1")
    db.connect(proxy.url, broker.admin_url if "1.0" in cursor else None)
    numbers.publish(db, 3, 3)

    expected = [3] if "ours" in cursor else [1, 2, 3]
    assert db.column("TABLE backlog") == expected
    assert take_next(db) == expected
    assert ("taken for another" in db.warning()) == ("another's" in cursor)


@pytest.mark.parametrize(
    ("policy", "value"), [("subscriptionTypesEnabled", ["Shared"]), ("maxConsumers", 1)]
)
def test_topic_that_allows_no_reader(broker, broker_db, topic, policy, value):
    """The cursor cannot be checked by reading, which must not keep us from consuming."""
    db = broker_db
    consume_two(db, broker, topic, "shared")
    db.cluster.restart()
    broker.rest("POST", f"{rest_name(topic)}/subscription/s/resetcursor/1")
    broker.rest("POST", f"{rest_name(topic)}/{policy}", value)
    poll(lambda: broker.rest("GET", f"{rest_name(topic)}/{policy}") == value)
    numbers.publish(db, 3, 3)
    assert take_next(db) == [3]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["exclusive", "shared"])
def test_batch_index_acknowledgement_off(other_broker, db, topic, kind):
    """The broker delivers the whole batch again to each new worker."""
    db.connect(other_broker.url, other_broker.admin_url)
    numbers.set_up(db, topic, kind)
    numbers.publish(db, 1, 6)
    assert numbers.take(db, 2) == [1, 2]
    assert db.column("DELETE FROM backlog WHERE n = 4 RETURNING n") == [4]
    db.cluster.restart()

    assert other_broker.backlog(topic) == 1
    assert db.column("TABLE backlog") == [3, 5, 6]
    assert numbers.take(db) == [3, 5, 6]
    poll(lambda: other_broker.backlog(topic) == 0)
    assert len(Outside(other_broker).read(topic)) == 6
    assert not db.warning()


@pytest.mark.slow
def test_status_follows_a_switch_of_deduplication(broker, broker_db, topic):
    """The broker does not tell the producer, which the traffic keeps attached."""
    db, numbering = broker_db, itertools.count()
    numbers.set_up(db, topic)
    broker.rest("POST", f"{rest_name(topic)}/maxSubscriptionsPerTopic", 1)  # so no reader
    poll(lambda: broker.rest("GET", f"{rest_name(topic)}/maxSubscriptionsPerTopic") == 1)

    def shown():
        db.sql("INSERT INTO log VALUES (%s)", next(numbering))
        return guarantee(db)

    poll(lambda: shown() == "exactly once")
    broker.rest("POST", f"{rest_name(topic)}/deduplicationEnabled", False)
    poll(lambda: shown() == "at least once")
    db.set_policies(topic, deduplication=True)
    poll(lambda: shown() == "exactly once")


def test_trimming_in_mid_scan(request, engine, engine_db, topic):
    """The scan gives all that is still retained, in order, and nothing twice."""
    db, third = engine_db, 3000
    numbers.set_up(db, topic)
    db.set_policies(topic, retention_time=0, retention_size=0)
    if engine == "broker":
        db.set_policies(topic, deduplication=False)  # whose cursor would hold the ledgers
    for part in range(3):
        numbers.publish(db, part * third + 1, (part + 1) * third, noise=1000)
        db.flush()
        if engine == "broker":
            request.getfixturevalue("broker").rest("PUT", f"{rest_name(topic)}/unload")

    scan = db.session()
    assert scan.value("BEGIN; DECLARE scan CURSOR FOR SELECT n FROM log; FETCH scan") == 1
    assert len(numbers.take(db, 2 * third)) == 2 * third

    def trimmed():
        if engine == "broker":
            request.getfixturevalue("broker").rest("POST", f"{rest_name(topic)}/trim")
        return db.value("SELECT n FROM log LIMIT 1") > third

    poll(trimmed)
    rest = scan.column("FETCH ALL scan")
    assert rest == sorted(set(rest))
    assert rest[-third:] == list(range(2 * third + 1, 3 * third + 1))


def test_expiry_in_mid_scan(broker, broker_db, topic):
    """A broker's check for expired messages moves readers too, though it retains the messages."""
    db, count = broker_db, 6000
    numbers.set_up(db, topic)
    db.set_policies(topic, retention_time=-1, retention_size=-1)
    numbers.publish(db, 1, count, noise=1000)

    assert db.value("BEGIN; DECLARE scan CURSOR FOR SELECT n FROM log; FETCH scan") == 1
    ours = f"pg-{db.value('SELECT pg_backend_pid()')}-"
    [reader] = [name for name in broker.stats(topic)[0]["subscriptions"] if name.startswith(ours)]
    broker.rest("POST", f"{rest_name(topic)}/subscription/{reader}/skip/20")
    assert db.column("FETCH ALL scan") == list(range(2, count + 1))


@pytest.mark.parametrize("kind", ["exclusive", "shared"])
def test_half_consumed_batch_is_not_taken_for_a_reset(cluster, broker_db, topic, kind):
    db = broker_db
    numbers.set_up(db, topic, kind)
    numbers.publish(db, 1, 4)
    assert numbers.take(db, 2) == [1, 2]
    db.await_settled()
    cluster.restart()
    assert numbers.take(db) == [3, 4]
    assert not db.warning()
