"""End-to-end encryption, with the official clients at the other end."""

import random
import subprocess
from contextlib import closing

import pulsar
import pytest
from psycopg import errors

from kit import java
from kit.broker import NO_PROXY, rest_name
from kit.outside import TIMEOUT_MS
from kit.polling import poll
from kit.secrets import Files

LARGE = random.Random(1).randbytes(11 * 1024 * 1024)  # three chunks, two of them full
MESSAGES = [
    *((f"k{n % 7}", f"secret {n}".encode()) for n in range(50)),
    ("large", LARGE),
    ("e", b""),
]
COLUMNS = "_key text, _payload bytea"


@pytest.fixture(scope="module")
def pairs(scratch):
    vault = Files(scratch / "vault")
    return {name: vault.rsa(name) for name in ("app", "other")}


@pytest.fixture
def give(files, pairs):
    """give(name) puts that private key in the database's directory."""
    return lambda name: files.write(f"{name}.private.pem", pairs[name].private)


@pytest.fixture
def keyed_db(db, broker, files, topic):
    """Its encryption_key_dir is empty."""
    db.connect(broker.url, broker.admin_url, encryption_key_dir=files.directory)
    db.create_topic(topic)
    db.foreign_table("backlog", COLUMNS, topic=topic, subscription="s")
    return db


@pytest.fixture
def produce(outside, pairs, topic):
    def produce(messages, name="app", **options):
        reader = pulsar.CryptoKeyReader(*map(str, pairs["app"]))
        sends = [{"partition_key": key, "content": payload} for key, payload in messages]
        outside.produce(topic, sends, encryption_key=name, crypto_key_reader=reader, **options)

    return produce


@pytest.fixture
def receive(outside, pairs):
    def receive(topic, count, name="app"):
        with closing(outside.client()) as client:
            consumer = client.subscribe(
                topic,
                f"python-{name}",
                initial_position=pulsar.InitialPosition.Earliest,
                crypto_key_reader=pulsar.CryptoKeyReader(*map(str, pairs[name])),
            )
            messages = [consumer.receive(TIMEOUT_MS) for _ in range(count)]
            return [(message.partition_key(), message.data()) for message in messages]

    return receive


def publish(db, topic, messages):
    with db.connection.transaction():
        for key, payload in messages:
            db.connection.execute("SELECT pulsar.publish(%s, %b, %s::text)", [topic, payload, key])


def consume(db, count):
    """Tries until the worker has noticed a new key."""
    taken = []

    def more():
        try:
            taken.extend(db.sql("SELECT * FROM pulsar.consume(NULL::backlog, wait => '1 s')"))
        except errors.ConfigFileError:
            return False
        return len(taken) >= count

    poll(more)
    return taken


def test_to_python_for_two_keys(keyed_db, broker, files, pairs, give, receive, topic):
    files.write("app.public.pem", pairs["app"].public)
    give("other")
    keyed_db.set_policies(topic, encryption_key="app, other", chunking=True, compression="none")
    publish(keyed_db, topic, MESSAGES)
    assert receive(topic, len(MESSAGES), "app") == MESSAGES
    assert receive(topic, len(MESSAGES), "other") == MESSAGES

    first = f"{rest_name(topic)}/examinemessage?initialPosition=earliest&messagePosition=1"
    with NO_PROXY.open(f"{broker.admin_url}/admin/v2/{first}") as response:
        stored = response.read()
    assert len(stored) > 50 * len("secret")
    assert b"secret" not in stored


def test_from_python(keyed_db, give, produce, topic):
    give("app")
    produce(MESSAGES[:50], batching_enabled=True, compression_type=pulsar.CompressionType.LZ4)
    produce(MESSAGES[50:], chunking_enabled=True)
    assert keyed_db.sql("TABLE backlog") == MESSAGES
    assert consume(keyed_db, len(MESSAGES)) == MESSAGES


def test_through_java_and_back(keyed_db, broker, pairs, give, topic):
    give("app")
    keyed_db.create_topic(f"{topic}-out")
    keyed_db.set_policies(f"{topic}-out", encryption_key="app", chunking=True)
    messages = [*MESSAGES, ("tombstone", None)]
    publish(keyed_db, f"{topic}-out", messages)
    command = java.command(broker, "Encrypted", f"{topic}-out", topic, len(messages), *pairs["app"])
    subprocess.run(command, check=True, timeout=120)

    assert keyed_db.sql("TABLE backlog") == messages
    contexts = keyed_db.column("SELECT encryption FROM pulsar.read(%s)", topic)
    assert {(each["decrypted"], *each["keys"]) for each in contexts} == {(True, "app")}


def test_without_the_key_messages_wait(keyed_db, broker, files, pairs, give, produce, topic):
    db = keyed_db
    db.sql("""SELECT pulsar.set_policies(%s, '{"max_redeliveries": 0}', 's')""", topic)
    produce(MESSAGES[:50], batching_enabled=True)
    produce(MESSAGES[50:], chunking_enabled=True)

    def expect(reason):
        rows = db.sql("SELECT payload, encryption, error FROM pulsar.read(%s)", topic)
        assert len(rows) == len(MESSAGES)
        for payload, context, error in rows:
            assert (payload, context["decrypted"], list(context["keys"])) == (None, False, ["app"])
            assert reason in error
        with pytest.raises(errors.ConfigFileError, match=reason):
            db.sql("TABLE backlog")
        with pytest.raises(errors.ConfigFileError, match="is encrypted"):
            db.sql("SELECT count(*) FROM pulsar.consume(NULL::backlog, wait => '30 s')")
        with pytest.raises(errors.ConfigFileError):
            db.sql("DELETE FROM backlog WHERE _payload IS NULL")

    db.connect(broker.url, broker.admin_url, encryption_key_dir=None)
    expect("has no encryption_key_dir")
    db.connect(broker.url, broker.admin_url, encryption_key_dir=files.directory)
    expect("no readable private key")
    files.write("app.private.pem", pairs["other"].private)
    expect("does not fit")

    give("app")
    assert consume(db, len(MESSAGES)) == MESSAGES
    assert db.sql("TABLE pulsar.dead_letters") == []


def test_the_name_of_a_key_is_no_path(keyed_db, files, pairs, give, produce, topic):
    give("app")
    produce(MESSAGES[:1], name="./app")
    read = "SELECT payload, encryption->'keys' ? '.%%2Fapp' FROM pulsar.read(%s)"
    assert keyed_db.sql(read, topic) == [(None, True)]
    files.write(".%2Fapp.private.pem", pairs["app"].private)
    assert keyed_db.sql(read, topic) == [(MESSAGES[0][1], True)]


def test_nothing_is_sent_without_the_key(broker_db, broker, files, give, receive, topic):
    db = broker_db
    db.create_topic(topic)
    with db.connection.transaction():
        db.set_policies(topic, encryption_key="app")
        publish(db, topic, MESSAGES[:3])
    poll(lambda: "has no encryption_key_dir" in db.last_error())
    db.connect(broker.url, broker.admin_url, encryption_key_dir=files.directory)
    poll(lambda: 'could not read "app.public.pem"' in db.last_error())
    files.write("app.private.pem", "no key")
    poll(lambda: "holds no RSA key" in db.last_error())
    assert broker.received(topic) == 0

    give("app")
    assert receive(topic, 3) == MESSAGES[:3]


@pytest.mark.parametrize("deduplication", [True, False])
def test_nothing_is_stored_twice(keyed_db, broker, proxy, give, topic, deduplication):
    db = keyed_db
    db.set_policies(topic, deduplication=deduplication)
    give("app")
    db.connect(proxy.url, broker.admin_url)
    db.set_policies(topic, encryption_key="app")
    publish(db, topic, MESSAGES[:10])
    poll(
        lambda: (
            "exactly once"
            in db.column("SELECT guarantee FROM pulsar.status WHERE kind = 'publish'")
        )
    )

    proxy.hold_receipts()
    publish(db, topic, MESSAGES[10:20])
    poll(lambda: broker.received(topic) >= 20)
    proxy.hold_sends()
    publish(db, topic, MESSAGES[20:30])
    poll(lambda: db.value("SELECT count(*) FROM pulsar._claims") == 2)
    db.kill_worker()
    proxy.cut()
    proxy.release()
    assert db.sql("TABLE backlog") == MESSAGES[:30]


def test_key_shared_sees_the_keys_inside_a_batch(keyed_db, give, produce, topic):
    give("app")
    keyed_db.sql("""SELECT pulsar.set_policies(%s, '{"type": "key_shared"}', 's')""", topic)
    batch = [("a", b"1"), ("b", b"2"), ("a", b"3")]
    produce(batch, batching_enabled=True, batching_max_publish_delay_ms=60_000)
    take = "SELECT * FROM pulsar.consume(NULL::backlog, %s, '30 s')"
    with keyed_db.connection.transaction():
        assert keyed_db.sql(take, 1) == batch[:1]
        assert keyed_db.session().sql(take, 10) == batch[1:2]


def bury(db, topic, count):
    receipts = "SELECT receipt FROM pulsar.receive(%s, 's', wait => '30 s')"
    before = db.value("SELECT count(*) FROM pulsar.dead_letters")
    for number in range(before + 1, before + count + 1):
        db.sql("SELECT pulsar.nack(%s, dead_letter => true)", db.value(receipts, topic))
        poll(lambda number=number: db.value("SELECT count(*) FROM pulsar.dead_letters") == number)


def test_a_dead_letter_is_replayed_once_its_key_has_come(keyed_db, give, produce, topic):
    produce(MESSAGES[:2], batching_enabled=True, batching_max_publish_delay_ms=60_000)
    produce([("large", LARGE)], chunking_enabled=True)
    bury(keyed_db, topic, 3)
    assert keyed_db.column("SELECT (message).payload FROM pulsar.dead_letters") == [None] * 3

    give("app")
    keyed_db.sql("SELECT pulsar.replay_dead_letter(id) FROM pulsar.dead_letters")
    assert consume(keyed_db, 3) == [*MESSAGES[:2], ("large", LARGE)]


def test_a_dead_letter_topic_gets_no_plain_text(keyed_db, give, produce, topic):
    db, dead = keyed_db, f"{topic}-dead"
    give("app")
    db.create_topic(dead)
    db.sql(
        "SELECT pulsar.set_policies(%s, jsonb_build_object('dead_letter_topic', %s), 's')",
        topic,
        dead,
    )
    produce(MESSAGES[:2])
    bury(db, topic, 1)
    db.set_policies(dead, encryption_key="app")
    bury(db, topic, 1)

    forwarded = db.sql("SELECT key, payload, encryption->'decrypted' FROM pulsar.read(%s)", dead)
    assert forwarded == [(*MESSAGES[1], True)]


def test_bad_policies(keyed_db, topic):
    for value in "", "../app", "a,,b", "a,b,c,d,e", "x" * 101:
        with pytest.raises(errors.InvalidParameterValue, match="1 to 4 names"):
            keyed_db.set_policies(topic, encryption_key=value)


def test_the_embedded_engine_refuses(db, topic):
    db.create_topic(topic)
    with pytest.raises(errors.FeatureNotSupported, match="never leave this database"):
        db.set_policies(topic, encryption_key="app")
