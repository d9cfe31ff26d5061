"""From a broker to PostgreSQL. The C++ client fills the topic, alike for every case."""

import time

import workload
from case import OURS, Case, Group
from publishing import produce_by_client
from trial import HANG, Trial, expect, finish, timed

BATCH = 10_000  # as in glue.cc


def expect_orders(trial: Trial) -> None:
    expect("orders", trial.db.value("SELECT count(*) FROM orders"), trial.n)
    absent = "SELECT count(*) FROM (TABLE source EXCEPT TABLE orders) absent"
    expect("orders lost or altered", trial.db.value(absent), 0)


def ingest_by_copy(trial: Trial) -> float:
    seconds = timed(lambda: trial.db.sql(f"COPY orders FROM '{trial.rig.files}/source'"))
    expect_orders(trial)
    return seconds


def ingest_by_client(trial: Trial) -> float:
    produce_by_client(trial)
    seconds = timed(lambda: finish(trial.glue("sink", trial.db.dsn, trial.n)))
    expect_orders(trial)
    return seconds


def prepare_backlog(trial: Trial) -> None:
    produce_by_client(trial)
    trial.use_broker()
    trial.db.foreign_table("backlog", workload.COLUMNS, topic=trial.topic, subscription="s")


def ingest_by_pipe(trial: Trial) -> float:
    """Until the rows are durable, which a pipe's own commits do not wait for."""
    prepare_backlog(trial)
    consumed = "SELECT total_messages FROM pulsar._activity() WHERE kind = 'subscription'"
    deadline = time.monotonic() + HANG

    def take_all() -> None:
        trial.db.sql(f"SELECT pulsar.create_pipe('p', 'backlog', 'orders', batch_size => {BATCH})")
        while sum(trial.db.column(consumed)) < trial.n and time.monotonic() < deadline:
            time.sleep(0.01)
        trial.db.sql("CREATE TABLE flushed ()")

    seconds = timed(take_all)
    expect_orders(trial)
    return seconds


def ingest_by_consume(trial: Trial) -> float:
    prepare_backlog(trial)
    insert = f"INSERT INTO orders SELECT * FROM pulsar.consume(NULL::backlog, {BATCH}, '30 s')"

    def take_all() -> None:
        total = 0
        while total < trial.n and (taken := trial.db.connection.execute(insert).rowcount):
            total += taken

    seconds = timed(take_all)
    expect_orders(trial)
    return seconds


def read_by_client(trial: Trial) -> float:
    produce_by_client(trial)
    return timed(lambda: finish(trial.glue("read", trial.n)))


def read_by_select(trial: Trial) -> float:
    produce_by_client(trial)
    trial.use_broker()
    trial.db.foreign_table("log", workload.COLUMNS, topic=trial.topic)
    return timed(lambda: expect("count", trial.db.value("SELECT count(*) FROM log"), trial.n))


GROUPS = [
    Group(
        "ingest",
        f"n JSON messages into a typed table, {BATCH:,} a transaction",
        [
            Case("floor: COPY from a file", ingest_by_copy),
            Case("C++ client, simdjson and COPY", ingest_by_client, ("glue",)),
            Case("INSERT ... SELECT from consume()", ingest_by_consume, ("glue",)),
            Case(OURS, ingest_by_pipe, ("glue",)),
        ],
        speedup=(1.2, "C++"),
    ),
    Group(
        "read",
        "n messages, counted and not decoded",
        [
            Case("C++ client", read_by_client, ("glue",)),
            Case(OURS, read_by_select, ("glue",)),
        ],
    ),
]
