"""What a broker answers late, never, out of order or with "not ready"; and one that is too old."""

import json
import random
import threading
import time
from collections import Counter
from contextlib import closing

import pytest
from psycopg import errors
from pulsar.schema import StringSchema

from kit import relay as frames
from kit.broker import rest_name
from kit.database import Database
from kit.polling import poll
from kit.proxy import Proxy
from kit.relay import body_of, frame, kind_of, relay

PUBLISH = "SELECT pulsar.publish(%s, 'hello'::text)"
RECEIVE = "SELECT count(*) FROM pulsar.receive(%s, 's')"


def overtaken_by_close(attach, close, armed):
    """Has a request to attach reach the broker just after the command that takes it back."""
    held = {}

    def rule(data, onward, back):
        if kind_of(data) == attach and armed and body_of(data).get(8, 1):  # not a reader
            armed.pop()
            held[onward.__self__] = data
            return
        onward(data)
        if kind_of(data) == close and onward.__self__ in held:
            onward(held.pop(onward.__self__))

    return rule


def test_producer_that_attaches_too_late_is_closed(broker, db, outside, topic):
    broker.create_topic(topic)
    armed = [True]
    rule = overtaken_by_close(frames.PRODUCER, frames.CLOSE_PRODUCER, armed)
    with relay(broker.service_port, rule) as url:
        db.connect(url)
        db.shorten_timeouts()
        db.sql(PUBLISH, topic)
        db.sql("SELECT pulsar.flush('30 s')")
    assert not armed
    assert len(outside.read(topic)) == 1


def test_consumer_that_attaches_too_late_is_closed_and_delays_no_other(broker, db, topic):
    other = f"{topic}-other"
    armed = []
    rule = overtaken_by_close(frames.SUBSCRIBE, frames.CLOSE_CONSUMER, armed)

    def consumers(name):
        return [
            each["address"] for each in broker.stats(name)[0]["subscriptions"]["s"]["consumers"]
        ]

    with relay(broker.service_port, rule) as url:
        db.connect(url)
        for name in topic, other:
            broker.create_topic(name)
            db.sql("SELECT pulsar.create_subscription(%s, 's', type => 'exclusive')", name)
        db.sql(PUBLISH, topic)
        db.flush()
        db.shorten_timeouts()
        assert db.value(RECEIVE, other) == 0
        before = consumers(other)

        armed.append(True)
        try:
            received = db.value(RECEIVE, topic)
        except errors.ConnectionFailure:
            received = db.value(RECEIVE, topic)
        assert (received, armed) == (1, [])
        assert consumers(other) == before


def test_host_that_is_not_ready_is_passed_over(broker, db, topic):
    def not_ready(data, onward, back):
        if kind_of(data) in (frames.PARTITIONS, frames.LOOKUP):
            back(frame(frames.FAILURE, {1: body_of(data)[2], 2: 6, 3: b"starting"}))
        else:
            onward(data)

    broker.create_topic(topic)
    with relay(broker.service_port, not_ready) as url:
        db.connect(f"{url},127.0.0.1:{broker.service_port}")
        db.sql(PUBLISH, topic)
        assert db.value("SELECT count(*) FROM pulsar.read(%s)", topic) == 1


@pytest.mark.parametrize("arrivals", ["ba", "b.a", "adbc", "ijabcdefgh", "iabcdefgjh"])
def test_entries_that_overtake_at_attaching_are_put_in_their_place(broker, db, topic, arrivals):
    """They come one at a time, for longer than a single wait. At a dot the broker is frozen."""
    texts = sorted(arrivals.replace(".", ""))
    deliveries = []

    def reorder(data, onward, back):
        if kind_of(data) == frames.FLOW and not deliveries:
            data = frame(frames.FLOW, body_of(data) | {2: len(texts)})
        if kind_of(data) != frames.DELIVERY:
            onward(data)
            return
        deliveries.append(data)
        for text in arrivals if len(deliveries) == len(texts) else "":
            onward(b"" if text == "." else deliveries[texts.index(text)])
            time.sleep(1.5 if text == "." else 0.1)

    broker.create_topic(topic)
    with relay(broker.service_port, reorder) as url:
        db.connect(url)
        db.sql("SELECT pulsar.create_subscription(%s, 's', type => 'key_shared')", topic)
        for text in texts:
            db.sql("SELECT pulsar.publish(%s, %s::text, 'key')", topic, text)
            db.flush()
        db.foreign_table("backlog", "_payload text", topic=topic, subscription="s")
        take = "SELECT _payload FROM pulsar.consume(NULL::backlog, 1, '30 s')"
        assert [db.value(take) for _ in texts] == texts


@pytest.mark.parametrize("later", ["fills the buffer", "begins a ledger"])
def test_an_overtaken_entry_gets_a_permit_and_is_awaited(
    broker, new_cluster, outside, topic, later
):
    """The earlier of two entries is held back until a permit follows the later one."""
    db = Database.create(new_cluster(**{"pulsar.buffer_size": "64kB"}))
    size = 100_000 if later == "fills the buffer" else 1
    payloads = [random.Random(seed).randbytes(size) for seed in range(2)]
    consumers, deliveries, released = [], [], []

    def reorder(data, onward, back):
        kind = kind_of(data)
        if kind == frames.SUBSCRIBE and body_of(data)[2] == b"s":
            consumers.append((onward.__self__, body_of(data)[4]))
        elif kind == frames.FLOW and (onward.__self__, body_of(data)[1]) in consumers:
            if not deliveries:
                data = frame(frames.FLOW, body_of(data) | {2: 2})
            elif len(deliveries) == 2 and not released:
                released.append(True)
                time.sleep(0.2)
                back(deliveries[0])
        elif kind == frames.DELIVERY and (back.__self__, body_of(data)[1]) in consumers:
            deliveries.append(data)
            data = b"" if len(deliveries) == 1 else data
        onward(data)

    broker.create_topic(topic)
    for payload in payloads:
        outside.produce(topic, [{"content": payload, "partition_key": "key"}])
        if later == "begins a ledger":
            broker.rest("PUT", f"{rest_name(topic)}/unload")
    with relay(broker.service_port, reorder) as url:
        db.connect(url)
        db.sql("SELECT pulsar.create_subscription(%s, 's', type => 'key_shared')", topic)
        db.foreign_table("backlog", "_payload bytea", topic=topic, subscription="s")
        take = "SELECT _payload FROM pulsar.consume(NULL::backlog, 1, '30 s')"
        assert [payloads.index(db.value(take)) for _ in payloads] == [0, 1]
    assert released


def test_permits_that_a_broker_overlooks_are_followed_by_more(broker, db, topic):
    flows = []

    def second_waits_for_third(data, onward, back):
        if kind_of(data) == frames.FLOW:
            flows.append(data)
            data = {2: b"", 3: flows[-2:][0] + data}.get(len(flows), data)
        onward(data)

    broker.create_topic(topic, subscription=None)
    with relay(broker.service_port, second_waits_for_third) as url:
        db.connect(url)
        db.sql("SELECT pulsar.create_subscription(%s, 's', type => 'failover')", topic)
        for _ in range(3):
            db.sql(PUBLISH, topic)
            db.flush()
        assert db.value(RECEIVE.replace("'s'", "'s', 10"), topic) == 3


def test_reader_does_not_wait_for_the_check_for_a_migration(broker, db, outside, topic):
    """Each of the two asks for the last id, and the first is answered only with the second."""
    questions = []

    def first_waits_for_second(data, onward, back):
        if kind_of(data) == frames.LAST_ID:
            questions.append(data)
            data = {1: b"", 2: questions[0] + data}.get(len(questions), data)
        onward(data)

    broker.create_topic(topic)
    outside.produce(topic, [{"content": b"x"}])
    with relay(broker.service_port, first_waits_for_second) as url:
        db.connect(url)
        assert db.column("SELECT payload FROM pulsar.read(%s)", topic) == [b"x"]
    assert len(questions) >= 2


def test_search_of_a_long_claim_reads_only_its_end(broker, db, outside, topic):
    seen, losing = Counter(), True

    def lose_later_receipts(data, onward, back):
        seen[kind_of(data)] += 1
        if not (losing and kind_of(data) == frames.RECEIPT and seen[frames.RECEIPT] > 4000):
            onward(data)

    broker.create_topic(topic)
    with relay(broker.service_port, lose_later_receipts) as url:
        db.connect(url)
        db.set_policies(topic, batching="off")
        db.sql("SELECT pulsar.publish(%s, n::text) FROM generate_series(1000, 5999) n", topic)
        poll(lambda: seen[frames.RECEIPT] > 4000)
        db.cluster.crash()
        losing = False
        db.cluster.start()
        db.flush()
    assert 1000 <= seen[frames.DELIVERY] < 4000
    assert [int(message.data()) for message in outside.read(topic)] == list(range(1000, 6000))


def test_broker_that_would_create_what_is_read_is_refused(broker, db):
    asked = []

    def as_version_2(data, onward, back):
        asked.append(kind_of(data))
        old = {1: b"Pulsar Server2.10.5", 2: 19, 3: 5 << 20}
        onward(frame(frames.CONNECTED, old) if kind_of(data) == frames.CONNECTED else data)

    with (
        relay(broker.service_port, as_version_2) as url,
        pytest.raises(errors.FeatureNotSupported, match=r"3\.0\.7 .* is older: .*2\.10\.5"),
    ):
        db.connect(url)
    assert frames.CONNECTED in asked
    assert frames.PARTITIONS not in asked


def test_errors_keep_their_meaning(broker, broker_db, topic):
    """A proxy passes them on in other commands, and under other codes."""
    db = broker_db
    with pytest.raises(errors.UndefinedObject, match="does not exist"):
        db.sql("SELECT pulsar.read(%s)", topic)
    with pytest.raises((errors.UndefinedObject, errors.InsufficientPrivilege)) as caught:
        db.sql("SELECT pulsar.read(%s)", f"public/missing/{topic}")
    assert "reqId" not in str(caught.value)

    db.sql(PUBLISH, topic)
    db.sql(PUBLISH, f"public/missing/{topic}")
    states = "SELECT state, backlog FROM pulsar.status WHERE kind = 'publish' ORDER BY topic"
    poll(lambda: db.sql(states) == [("ok", 0), ("blocked", 1)])


def test_late_answer_with_an_old_schema_keeps_no_message_from_a_read(broker, db, topic):
    armed, held = [], []

    def hold_one_schema(data, onward, back):
        if armed and kind_of(data) == frames.SCHEMA_RESPONSE:
            armed.pop()
            held.append(lambda: onward(data))
        else:
            onward(data)

    def create_schema(*names):
        fields = [{"name": name, "type": "long", "default": 0} for name in names]
        schema = json.dumps({"type": "record", "name": "r", "fields": fields})
        db.sql("SELECT pulsar.create_schema(%s, 'avro', %s)", topic, schema)

    broker.create_topic(topic)
    with relay(broker.service_port, hold_one_schema) as url:
        db.connect(url)
        db.sql("SELECT pulsar.pause(%s)", topic)
        db.sql("SELECT pulsar.publish(%s, jsonb_build_object('a', 1, 'b', 2))", topic)
        create_schema("a")
        db.sql("SELECT pulsar.resume(%s)", topic)
        poll(lambda: "does not fit" in db.last_error())

        armed.append(True)
        poll(lambda: held)  # the worker is trying again
        create_schema("a", "b")
        held.pop()()
        assert db.sql("SELECT value FROM pulsar.read(%s)", topic) == [({"a": 1, "b": 2},)]


def test_schema_is_followed_once_the_broker_stops_refusing_to_tell(broker, db, outside, topic):
    refusing, allowed = True, []

    def refuse_schemas(data, onward, back):
        if kind_of(data) == frames.GET_SCHEMA and refusing:
            back(frame(frames.SCHEMA_RESPONSE, {1: body_of(data)[1], 2: 4, 3: b"not authorized"}))
            return
        if kind_of(data) == frames.GET_SCHEMA:
            allowed.append(data)
        onward(data)

    def publish():
        db.sql(PUBLISH, topic)
        db.flush()
        return True

    broker.create_topic(topic)
    with relay(broker.service_port, refuse_schemas) as url:
        db.connect(url)
        publish()
        refusing = False
        poll(lambda: publish() and allowed)
        outside.produce(topic, [{"content": "theirs"}], schema=StringSchema())
        publish()
        versions = db.column("SELECT schema_version FROM pulsar.read(%s)", topic)
    assert versions[-3:] == [None, 0, 0]


@pytest.mark.slow
def test_keys_are_shipped_though_each_schema_takes_longer_than_types_are_trusted(
    broker, db, outside, topic
):
    """Rows need fresh answers about both the topic's schema and its subscriptions' types."""

    def delay_schemas(data, onward, back):
        if kind_of(data) == frames.SCHEMA_RESPONSE:
            threading.Timer(11, onward, [data]).start()
        else:
            onward(data)

    broker.create_topic(topic)
    with (
        relay(broker.service_port, delay_schemas) as url,
        closing(Proxy(broker.service_port + 2)) as admin,
    ):
        admin.open()
        admin.delay = 0.1  # longer than a schema is trusted
        db.connect(url, f"http://127.0.0.1:{admin.port}")
        db.sql("SELECT pulsar.publish(%s, k, k) FROM unnest('{a,b}'::text[]) k", topic)
        db.flush()
    assert [message.data() for message in outside.read(topic)] == [b"a", b"b"]
