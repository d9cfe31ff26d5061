"""From a broker to PostgreSQL. The C++ client fills the topic, alike for every case."""

import time

import workload
from case import OURS, Case, Group, faster, within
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


def ingest_by_pipe(trial: Trial, mode: str = "insert") -> float:
    """Until the rows are durable, which a pipe's own commits do not wait for."""
    prepare_backlog(trial)
    consumed = "SELECT total_messages FROM pulsar._activity() WHERE kind = 'subscription'"
    deadline = time.monotonic() + HANG

    def take_all() -> None:
        create = "SELECT pulsar.create_pipe('p', 'backlog', 'orders', mode => %s, batch_size => %s)"
        trial.db.sql(create, mode, BATCH)
        while sum(trial.db.column(consumed)) < trial.n and time.monotonic() < deadline:
            time.sleep(0.01)
        trial.db.sql("CREATE TABLE flushed ()")

    seconds = timed(take_all)
    expect_orders(trial)
    return seconds


def store_half(trial: Trial) -> None:
    """Gives orders a primary key, and an older version of every other row."""
    trial.db.sql("""
        INSERT INTO orders SELECT id, customer_id, 'old', 0, placed_at, note
                           FROM source WHERE mod(id, 2) = 0;
        ALTER TABLE orders ADD PRIMARY KEY (id)""")
    trial.db.sql("VACUUM (FREEZE, ANALYZE) orders")
    trial.db.sql("CHECKPOINT")


def upsert_by_insert(trial: Trial) -> float:
    store_half(trial)
    columns = "customer_id", "status", "total", "placed_at", "note"
    assignments = ", ".join(f"{column} = excluded.{column}" for column in columns)
    insert = f"INSERT INTO orders TABLE source ON CONFLICT (id) DO UPDATE SET {assignments}"
    seconds = timed(lambda: trial.db.sql(insert))
    expect_orders(trial)
    return seconds


def upsert_by_pipe(trial: Trial) -> float:
    store_half(trial)
    return ingest_by_pipe(trial, "upsert")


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


def query_log(trial: Trial, aggregate: str, wanted: int) -> float:
    produce_by_client(trial)
    trial.use_broker()
    trial.db.foreign_table("log", workload.COLUMNS, topic=trial.topic)
    return timed(lambda: expect(aggregate, trial.db.value(f"SELECT {aggregate} FROM log"), wanted))


def read_by_select(trial: Trial) -> float:
    return query_log(trial, "count(*)", trial.n)


def sum_by_select(trial: Trial) -> float:
    total = "sum(customer_id)"
    return query_log(trial, total, trial.db.value(f"SELECT {total} FROM source"))


GROUPS = [
    Group(
        "ingest",
        [
            Case("floor: COPY from a file", ingest_by_copy),
            Case("C++ client, simdjson and COPY", ingest_by_client, ("glue",)),
            Case("pulsar, by INSERT from consume()", ingest_by_consume, ("glue",)),
            Case(OURS, ingest_by_pipe, ("glue",)),
        ],
        (faster(1.2, "C++"),),
    ),
    Group(
        "upsert",
        [
            Case("floor: one INSERT from a table", upsert_by_insert),
            Case(OURS, upsert_by_pipe, ("glue",)),
        ],
        (within(1.3, "floor"),),
    ),
    Group(
        "read",
        [
            Case("C++ client", read_by_client, ("glue",)),
            Case("pulsar, summing a JSON field", sum_by_select, ("glue",)),
            Case(OURS, read_by_select, ("glue",)),
        ],
        (faster(2, "C++"),),
    ),
]
