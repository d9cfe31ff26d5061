"""The manual's limits on messages, topics, consumers and pipes; and large numbers of the things
that have no limit. All are on the embedded engine."""

import os
import uuid
from collections.abc import Callable

from kit.polling import poll
from limit import MB, Limit, Step, Subject, group
from trial import HANG, expect

GAPS = 250_000
TOO_LARGE = "54000"
BAD_VALUE = "22023"


def steps(*each: Step) -> Step:
    return lambda: [step() for step in each]


def statement(s: Subject, text: str) -> Step:
    return lambda: s.session.sql(text.replace("@", s.name))


def consume(s: Subject, count: int, value: str = "count(*)", wanted: int | None = None) -> Step:
    query = f"SELECT {value} FROM pulsar.consume(NULL::@, {count}, '1 min')"
    return s.query(query, count if wanted is None else wanted)


def queue(s: Subject, partitions: int = 0, **policies: object) -> None:
    s.topic(partitions, **policies)
    s.table("_payload bytea, _key text", subscription="s")


def payload(s: Subject, chunking: bool) -> Step:
    queue(s, chunking=chunking)
    s.db.sql(
        f"""CREATE TABLE {s.name}_body (body bytea);
            ALTER TABLE {s.name}_body ALTER body SET STORAGE EXTERNAL"""
    )
    s.db.connection.execute(f"INSERT INTO {s.name}_body VALUES (%b)", (os.urandom(s.size),))
    s.db.close()
    publish = statement(s, "SELECT pulsar.publish('@', body) FROM @_body")
    return steps(publish, s.flush, consume(s, 1, "length(_payload)", s.size))


def properties(s: Subject) -> Step:
    """Of a chunked message. Each takes 20 bytes."""
    queue(s)
    each = f"""SELECT jsonb_object_agg(to_char(n, 'FM0000000'), '1234567')
               FROM generate_series(1, {s.size // 20}) n"""
    publish = statement(
        s, f"SELECT pulsar.publish('@', repeat('x', {6 * MB}), properties => ({each}))"
    )
    return steps(publish, consume(s, 1))


def round_trip(s: Subject, count: int) -> Step:
    return steps(lambda: s.publish("n", count, ", n::text"), consume(s, count))


def partitions(s: Subject) -> Step:
    described = s.query("SELECT count(*) FROM pulsar.partitions('@')", s.size)
    scanned = s.query("SELECT count(*) FROM @_all", 10 * s.size)
    table = lambda: s.db.foreign_table(f"{s.name}_all", "_key text", topic=s.name)  # noqa: E731
    publish = lambda: s.publish("n", 10 * s.size, ", n::text")  # noqa: E731
    return steps(
        lambda: queue(s, s.size), table, publish, scanned, described, consume(s, 10 * s.size)
    )


def batch_messages(s: Subject) -> Step:
    queue(s, batch_max_messages=s.size, batch_max_bytes="16 MB")
    return round_trip(s, s.size)


def batch_bytes(s: Subject) -> Step:
    queue(s, batch_max_messages=1_000_000, batch_max_bytes=s.size)
    return round_trip(s, s.size // 32)


def hosts(s: Subject) -> Step:
    url = "pulsar://" + ",".join(f"127.0.0.1:{port + 1}" for port in range(s.size))
    return statement(s, f"CREATE SERVER @ FOREIGN DATA WRAPPER pulsar OPTIONS (url '{url}')")


def timeout(s: Subject) -> Step:
    options = f"url 'pulsar://127.0.0.1:1', request_timeout '{s.size} ms'"
    return statement(s, f"CREATE SERVER @ FOREIGN DATA WRAPPER pulsar OPTIONS ({options})")


def name(s: Subject) -> Step:
    s.name = "n" * s.size
    received = s.query("SELECT count(*) FROM pulsar.receive('@', '@', 1, '1 min')", 1)
    subscribe = statement(s, "SELECT pulsar.create_subscription('@', '@')")
    return steps(subscribe, lambda: s.publish("n", 1), received)


def gaps(s: Subject) -> Step:
    queue(s)
    s.publish("n", 2 * s.size, ", mod(n, 2)::text")
    return steps(statement(s, "DELETE FROM @ WHERE _key = '0'"), consume(s, s.size))


def leases(s: Subject) -> Step:
    """At the limit, the last 100 messages wait until the others are acknowledged."""
    s.db.sql("SELECT pulsar.create_subscription(%s, 's', 'shared')", s.name)
    s.publish("n", s.size + (100 if s.size == GAPS else 0))
    receive = "pulsar.receive('@', 's', 1000000, lease => '1 h')"
    return steps(
        statement(s, f"CREATE TABLE @ AS SELECT receipt FROM {receive}"),
        s.query("SELECT count(pulsar.ack(receipt)) FROM @", s.size),
        s.query(f"SELECT count(*) FROM {receive}", 100 if s.size == GAPS else 0),
    )


def cancelled(s: Subject) -> Step:
    queue(s)
    s.publish("n", s.size, ", 'k', deliver_at => now() + interval '1 day'")
    return s.query("SELECT pulsar.cancel_scheduled('@', 's', key => 'k')", s.size)


def key_shared(s: Subject) -> None:
    s.db.sql("SELECT pulsar.create_subscription(%s, 's', 'key_shared')", s.name)
    s.table("_key text", subscription="s")


def keys(s: Subject) -> Step:
    key_shared(s)
    return round_trip(s, s.size)


def held_keys(s: Subject) -> Step:
    """Another session holds the key of all messages but the last."""
    key_shared(s)
    s.publish("n", s.size, f", (n = {s.size})::text")
    s.db.sql("SELECT pulsar.receive(%s, 's', 1, '1 min', '1 h')", s.name)
    return consume(s, 1, "count(*) FILTER (WHERE _key = 'true')")


def topic_list(s: Subject) -> Step:
    names = [f"{s.name}-{n}" for n in range(s.size)]
    s.table("_key text", topic=",".join(names), subscription="s")
    s.db.sql("SELECT pulsar.create_subscription(t, 's') FROM unnest(%s::text[]) t", names)
    s.db.sql("SELECT pulsar.publish(t, 1) FROM unnest(%s::text[]) t", names)
    return steps(s.query("SELECT count(*) FROM @", s.size), consume(s, s.size))


def pipe(
    s: Subject, count: int, columns: str = "n int", name: str = "@", size: int = 10_000
) -> Step:
    """From the topic, which has `count` messages."""
    s.table(columns, subscription="s")
    s.db.sql(f"CREATE TABLE {s.name}_to ({columns})")
    create = statement(s, f"SELECT pulsar.create_pipe('{name}', '@', '@_to', batch_size => {size})")
    done = f"SELECT EXISTS (SELECT FROM {s.name}_to WHERE n = {count})"
    return steps(
        create,
        lambda: poll(lambda: s.db.value(done), HANG),
        s.query("SELECT count(*) FROM @_to", count),
    )


def pipe_batch(s: Subject) -> Step:
    s.topic()
    s.publish("jsonb_build_object('n', n)", s.size)
    return pipe(s, s.size, size=s.size)


def pipe_name(s: Subject) -> Step:
    s.topic()
    s.publish("jsonb_build_object('n', n)", 1)
    return pipe(s, 1, name="p" * s.size)


def waiting_children(s: Subject) -> Step:
    """Each waits for a parent, and is set aside. The parents come once a last child has passed."""
    parent, child = f"{s.name}_parent", f"{s.name}_child"
    s.db.sql(f"""CREATE TABLE {parent} (n int PRIMARY KEY); INSERT INTO {parent} VALUES (0);
                 CREATE TABLE {child} (n int PRIMARY KEY REFERENCES {parent})""")
    for table in parent, child:
        s.db.create_topic(table)
        s.db.foreign_table(f"{table}_in", "n int", topic=table, subscription="s")
        s.db.sql(
            "SELECT pulsar.create_pipe(%s, %s, %s, mode => 'mirror')", table, f"{table}_in", table
        )

    def publish(topic: str, numbers: str) -> Step:
        each = f"pulsar.publish('{topic}', jsonb_build_object('n', n), n::text)"
        return statement(s, f"SELECT count({each}) FROM generate_series({numbers}) n")

    def await_children(count: int) -> Step:
        return lambda: poll(lambda: s.db.value(f"SELECT count(*) FROM {child}") == count, HANG)

    return steps(
        publish(child, f"{s.size}, 0, -1"),
        await_children(1),
        publish(parent, f"1, {s.size}"),
        await_children(s.size + 1),
    )


def each(s: Subject, text: str) -> None:
    """Runs a statement for each number, with a name for it in place of @."""
    for first in range(0, s.size, 200):
        numbers = range(first, min(first + 200, s.size))
        s.db.sql(";".join(text.replace("@", f"{s.name}_{n}") for n in numbers))


def many_topics(s: Subject) -> None:
    each(
        s,
        """SELECT pulsar.create_subscription('@', 's'), pulsar.publish('@', '{"n":1}'::jsonb)""",
    )
    s.flush()


def status(s: Subject, condition: str) -> Step:
    query = f"SELECT count(*) FROM pulsar.status WHERE topic ~ '/@_' AND {condition}"
    return s.query(query, s.size)


def pipes(s: Subject) -> Step:
    many_topics(s)
    s.db.sql(f"CREATE TABLE {s.name} (n int)")
    each(
        s,
        f"""CREATE FOREIGN TABLE @ (n int) SERVER pulsar OPTIONS (topic '@', subscription 's');
                SELECT pulsar.create_pipe('@', '@', '{s.name}')""",
    )
    poll(lambda: s.db.value(f"SELECT count(*) FROM {s.name}") == s.size, HANG)
    listed = s.query("SELECT count(*) FROM pulsar.pipes WHERE name ~ '^@_'", s.size)
    return steps(status(s, "pipe IS NOT NULL"), listed)


def pauses(s: Subject) -> Step:
    many_topics(s)
    each(s, "SELECT pulsar.pause('@', 's')")
    return status(s, "state = 'paused'")


def grants(s: Subject) -> Step:
    role = f"r{uuid.uuid4().hex}"
    many_topics(s)
    s.db.sql(f"CREATE ROLE {role}")
    each(s, f"SELECT pulsar.grant_access('publish', '@', '{role}')")
    s.session.sql(f"SET ROLE {role}")
    listed = s.query("SELECT count(*) FROM pulsar.topics()", s.size)
    return steps(listed, status(s, "kind = 'publish'"))


def per_topic(call: str) -> Callable[[Subject], Step]:
    def job(s: Subject) -> Step:
        many_topics(s)
        return s.query(f"SELECT count(*) FROM pulsar.topics(), {call} WHERE topic ~ '/@_'", s.size)

    return job


def imported(s: Subject) -> Step:
    many_topics(s)
    names = ", ".join(f"{s.name}_{n}" for n in range(s.size))
    run = f"""CREATE SCHEMA @;
        IMPORT FOREIGN SCHEMA "public/default" LIMIT TO ({names}) FROM SERVER pulsar INTO @"""
    made = s.query("SELECT count(*) FROM pg_class WHERE relnamespace = '@'::regnamespace", s.size)
    return steps(statement(s, run), made)


def columns(kind: str) -> Callable[[Subject], Step]:
    def job(s: Subject) -> Step:
        listed = ", ".join(["n int", *(f"column_{n} smallint" for n in range(s.size - 1))])
        s.topic()
        s.db.foreign_table(f"{s.name}_in", listed, topic=s.name, format=kind)
        write = f"INSERT INTO @_in SELECT n{', 7' * (s.size - 1)} FROM generate_series(1, 1000) n"
        return steps(statement(s, write), pipe(s, 1000, listed))

    return job


def streamed(s: Subject, table: str, *changes: str) -> Step:
    """Streams a schema of such tables, makes the changes, and waits for a mirror to have it all."""
    source = s.name
    s.db.sql(f"CREATE SCHEMA {source}; CREATE SCHEMA {source}_copy")
    s.db.sql(f"CREATE TABLE {source}.root (n text PRIMARY KEY) PARTITION BY LIST (n)")
    each(
        s,
        f"CREATE TABLE {source}.@ {table}; INSERT INTO {source}.@ VALUES ('@')",
    )
    s.db.sql(f"CREATE PUBLICATION {source} FOR TABLES IN SCHEMA {source}")
    s.topic()
    start = """SELECT pulsar.create_stream('@', '@');
               SELECT pulsar.create_mirror('@', '@', '{"schema": "@_copy"}')"""
    last = statement(s, "CREATE TABLE @.last (n int)")
    arrived = f"SELECT to_regclass('{source}_copy.last')"
    work = [statement(s, text) for text in (start, *changes)]
    return steps(*work, last, lambda: poll(lambda: s.db.value(arrived), HANG))


def stream_tables(s: Subject) -> Step:
    return streamed(s, "(n text PRIMARY KEY)")


def stream_partitions(s: Subject) -> Step:
    changes = "ALTER TABLE @.root ADD more int", "TRUNCATE @.root"
    return streamed(s, f"PARTITION OF {s.name}.root FOR VALUES IN ('@')", *changes)


def stream_row(s: Subject) -> Step:
    s.topic()
    s.db.sql(f"""CREATE TABLE {s.name} (n int PRIMARY KEY, body text COMPRESSION lz4);
        CREATE SCHEMA {s.name}; CREATE TABLE {s.name}.{s.name} (LIKE {s.name} INCLUDING ALL);
        CREATE PUBLICATION {s.name} FOR TABLE {s.name}""")
    s.db.sql("SELECT pulsar.create_stream(%s, %s)", s.name, s.name)
    s.db.sql("SELECT pulsar.create_mirror(%s, %s, jsonb_build_object('schema', %s))", *[s.name] * 3)
    copied = f"SELECT max(octet_length(body)) FROM {s.name}.{s.name}"
    return steps(
        statement(s, f"INSERT INTO @ VALUES (1, repeat('x', {s.size}))"),
        lambda: expect("bytes", poll(lambda: s.db.value(copied), HANG), s.size),
    )


def own_topic(s: Subject) -> Step:
    """Returns the step that streams one row, whose message is a few bytes below the size."""
    s.db.sql(f"""CREATE TABLE {s.name} (body text COMPRESSION lz4);
                 CREATE PUBLICATION {s.name} FOR TABLE {s.name}""")
    s.db.sql("SELECT pulsar.create_stream(%s, %s)", s.name, s.name + "-{table}")
    return steps(statement(s, f"INSERT INTO @ VALUES (repeat('x', {s.size - 100}))"), s.flush)


def entry(s: Subject) -> Step:
    """Reads it ten times, since one read can fall between two samples of memory."""
    own_topic(s)()
    s.session.close()  # to free its memory
    s.db.foreign_table(f"{s.name}_log", "body text", topic=f"{s.name}-{s.name}")
    return steps(*[s.query("SELECT octet_length(body) FROM @_log", s.size - 100)] * 10)


GROUPS = [
    group(
        "publishing",
        [
            Limit("message", lambda s: payload(s, False), 5 * MB - 512, TOO_LARGE),
            Limit("chunked payload", lambda s: payload(s, True), 128 * MB, TOO_LARGE, 10, 560),
            Limit("properties", properties, 5 * MB // 16 - 600, TOO_LARGE, step=1000),
            Limit("partitions", partitions, 4096, BAD_VALUE, 6, 128),
            Limit("batch_max_messages", batch_messages, 1_000_000, BAD_VALUE, 4, 128),
            Limit("batch_max_bytes", batch_bytes, 16 * MB, BAD_VALUE, 4, 128),
            Limit("hosts", hosts, 64, BAD_VALUE),
            Limit("timeout", timeout, 3_600_000, BAD_VALUE),
            Limit("name", name, 255, BAD_VALUE),
            Limit("row of a stream", stream_row, 120 * MB, None, 5, 800),
            # Above 128 MB a row goes in parts, which take twice as long for each byte.
            Limit("row in parts", stream_row, 450 * MB, None, 15, 2000, divisor=3),
            Limit("row on a table's topic", own_topic, 800 * MB, TOO_LARGE, 30, 5000, step=200),
        ],
    ),
    group(
        "consuming",
        [
            Limit("gaps", gaps, GAPS - 1, TOO_LARGE, 5, 128, step=10),
            Limit("leases", leases, GAPS, None, 5, 128),
            Limit("entry", entry, 256 * MB, "22", 10, 800, step=200),
            Limit("cancelled", cancelled, GAPS, TOO_LARGE, 20, 128),
            Limit("keys", keys, 16_383, None),
            Limit("held keys", held_keys, 280_000, None),
            Limit("topics in a list", topic_list, 1000, TOO_LARGE, 3),
            Limit("batch of a pipe", pipe_batch, 1_000_000, BAD_VALUE, 4, 128),
            Limit("waiting in a pipe", waiting_children, 9_999, None, 30, 128),
            Limit("name of a pipe", pipe_name, 57, BAD_VALUE),
        ],
    ),
    group(
        "unstated",
        [
            Limit("pipes", pipes, 2000, None, 2, 128),
            Limit("pauses", pauses, 3000, None, 2),
            Limit("grants", grants, 3000, None, 2),
            Limit("subscriptions()", per_topic("pulsar.subscriptions(topic)"), 2000, None, 8),
            Limit("import", imported, 2000, None, 5, 256),
            Limit("columns as JSON", columns("json"), 1500, None, 3),
            Limit("columns as Avro", columns("avro"), 1500, None, 3),
            Limit("tables of a stream", stream_tables, 500, None, 15, 256),
            Limit("partitions of a stream", stream_partitions, 200, None, 20, 256),
        ],
    ),
]
