"""Outbox rows that the embedded engine stores as they are, against rows that it takes apart."""

import json
import random

import pytest

PUBLISH = """SELECT count(pulsar.publish(%s, payload, key, properties,
                                         deliver_at => now() - delay * interval '1 s'))
             FROM jsonb_to_recordset(%s)
               AS m (payload text, key text, properties jsonb, delay int)"""
READ = """SELECT payload, key, properties, deliver_at IS NULL,
                 sequence_id - min(sequence_id) OVER ()
          FROM pulsar.read(%s, max_messages => 1000000)"""
MARKED = "pulsar._outbox WHERE get_byte(data, 1) & 32 <> 0"
LARGEST = "SELECT max(messages) FROM pulsar._entries"


def random_messages(dice):
    """Few or many, tiny or long; and now and then one that cannot share an entry."""
    size, odd = dice.choice([(10, 0), (200, 0), (200, 0.001), (3000, 0), (3000, 0.01)])
    return [
        {
            "payload": dice.choice(
                [None, f"{number} " * dice.randint(0, size // 2), "x" * size]
                if dice.random() >= odd
                else ["y" * 200_000]
            ),
            "key": dice.choice([None, "", f"k{number % 7}"]),
            "properties": dice.choice([None, {"n": number}]),
            "delay": 1 if dice.random() < odd else None,
        }
        for number in range(dice.choice([1, 1000, dice.randint(1, 4_000_000 // (size + 50))]))
    ]


@pytest.mark.parametrize("seed", range(3))
def test_stored_rows_read_as_rebuilt_ones_do(db, seed):
    dice = random.Random(seed)
    published = []
    for topic in "stored", "rebuilt":
        db.create_topic(topic)
        db.sql("SELECT pulsar.pause(%s)", topic)
    db.set_policies("rebuilt", compression="zstd")
    for _ in range(8):
        messages = random_messages(dice)
        published += (
            m["payload"] if m["payload"] is None else m["payload"].encode() for m in messages
        )
        for topic in "stored", "rebuilt":
            db.sql(PUBLISH, topic, json.dumps(messages))
    assert db.value(f"SELECT count(*) FROM {MARKED}") > 0
    db.sql("SELECT pulsar.resume('stored'), pulsar.resume('rebuilt')")

    stored = db.sql(READ, "stored")
    assert stored == db.sql(READ, "rebuilt")
    assert [row[0] for row in stored] == published
    assert [row[-1] for row in stored] == list(range(len(published)))
    assert db.value(LARGEST) <= 1000


def test_an_entry_ends_with_the_bytes_of_its_row(db, topic):
    db.create_topic(topic)
    db.sql("SELECT pulsar.pause(%s)", topic)
    db.sql("SELECT count(pulsar.publish(%s, n)) FROM generate_series(1, 100000) n", topic)
    bodies = db.column(f"SELECT substr(data, 8) FROM {MARKED} ORDER BY lsn")
    db.sql("SELECT pulsar.resume(%s)", topic)
    db.flush()
    entries = db.column("SELECT data FROM pulsar._entries ORDER BY entry")
    assert len(entries) >= len(bodies) > 50
    assert all(entry.endswith(body) for entry, body in zip(entries, bodies, strict=False))


def test_a_transaction_below_a_megabyte_stays_one_row(db, topic):
    db.sql("SELECT pulsar.pause(%s)", topic)
    db.sql("SELECT count(pulsar.publish(%s, n)) FROM generate_series(1, 50000) n", topic)
    assert db.column("SELECT messages FROM pulsar._outbox") == [50000]


@pytest.mark.parametrize(
    ("policy", "most"),
    [
        ({"batch_max_messages": 100}, 100),
        ({"batch_max_bytes": 6000}, 11),
        ({"batching": "off"}, 1),
    ],
)
def test_a_row_is_taken_apart_for_smaller_batches(db, topic, policy, most):
    db.create_topic(topic)
    db.set_policies(topic, **policy)
    publish = "SELECT pulsar.publish(%s, lpad(n::text, 500)) FROM generate_series(1000, 3499) n"
    db.sql(publish, topic)
    assert [int(row[0]) for row in db.sql(READ, topic)] == list(range(1000, 3500))
    assert db.value(LARGEST) <= most


def test_a_row_is_taken_apart_for_partitions(db, topic):
    db.create_topic(topic, partitions=3)
    publish = "SELECT pulsar.publish(%s, repeat('x', 500), n %% 30) FROM generate_series(1, 3000) n"
    db.sql(publish, topic)
    places = "SELECT DISTINCT key, partition FROM pulsar.read(%s, max_messages => 3000)"
    found = db.sql(places, topic)
    assert (len(found), {partition for _, partition in found}) == (30, {0, 1, 2})
