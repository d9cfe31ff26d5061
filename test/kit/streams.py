"""A stream with a mirror in its own database, and sessions that work beside it."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from kit.polling import poll

SHOP = """
    CREATE TYPE state AS ENUM ('new', 'payed');
    CREATE TABLE orders (gone int, id int PRIMARY KEY, total int, state state);
    ALTER TABLE orders DROP gone;
    CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY LIST (id);
    CREATE TABLE part PARTITION OF parts FOR VALUES IN (1, 2);
    INSERT INTO orders VALUES (1, 10, 'payed');
    INSERT INTO parts VALUES (1)"""


def stream(db, topic, publication="FOR TABLES IN SCHEMA public"):
    """Streams to a copy in the schema `copy`."""
    db.sql("SET client_min_messages = error")
    db.create_topic(topic)
    db.sql(f"CREATE PUBLICATION p {publication}")
    db.sql("SELECT pulsar.create_stream('p', %s)", topic)
    db.sql("""SELECT pulsar.create_mirror('copy', %s, '{"schema": "copy"}')""", topic)


def messages(db, topic):
    db.flush()
    return db.column("SELECT value FROM pulsar.read(%s, max_messages => 1000000)", topic)


def ops(db, topic, start=0):
    return [message["op"] for message in messages(db, topic)[start:] if message["op"] != "commit"]


def assert_copied(db, *tables):
    db.flush()
    states = "SELECT state, copy, backlog, last_error FROM pulsar.mirrors"
    poll(lambda: (row := db.sql(states)[0])[2] == 0 or row[0] in ("blocked", "retrying"))
    assert db.sql(states)[0][:3] == ("ok", "whole", 0), db.sql(states)
    for table in tables:
        rows = "SELECT to_jsonb(t)::text FROM {}.{} t ORDER BY 1"
        assert db.column(rows.format("copy", table)) == db.column(rows.format("public", table))


@contextmanager
def waiting(db, statement):
    """Runs a statement that must wait for a lock, which the block releases."""
    session = db.session()
    pid = session.value("SELECT pg_backend_pid()")
    with ThreadPoolExecutor() as pool:
        done = pool.submit(session.sql, statement)
        poll(lambda: done.done() or db.value("SELECT pg_blocking_pids(%s) <> '{}'", pid))
        assert not done.done(), done.result()
        yield
        done.result()


@contextmanager
def writing(db, transaction, count=3):
    """Repeats transaction(session, random) in several sessions until the block ends."""
    stop = threading.Event()

    def repeat(seed):
        session, choices = db.session(), random.Random(seed)
        while not stop.is_set():
            transaction(session, choices)

    with ThreadPoolExecutor(count) as pool:
        writers = [pool.submit(repeat, seed) for seed in range(count)]
        try:
            yield
        finally:
            stop.set()
        for writer in writers:
            writer.result()
