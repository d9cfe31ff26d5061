"""Streams and mirrors: what they cost a writer, and how soon a copy has caught up."""

import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

import workload
from case import OURS, Case, Group, faster, within
from kit.database import Database
from kit.memory import MemoryWatch
from kit.polling import poll
from publishing import CLIENTS, flush, start_debezium
from scale import GROWTH, MEMORY
from trial import HANG, Trial, expect, finish, timed

TABLES = ["pgbench_accounts", "pgbench_branches", "pgbench_tellers", "pgbench_history"]
SUMS = """SELECT (SELECT sum(abalance) FROM pgbench_accounts),
                 (SELECT sum(bbalance) FROM pgbench_branches),
                 (SELECT sum(tbalance) FROM pgbench_tellers),
                 count(*), sum(delta) FROM pgbench_history"""

# Has the second database follow the trial's, whose tables it has already.
Follower = Callable[[Trial, Database], None]


def initialize(trial: Trial, db: Database) -> None:
    scale = max(1, trial.n // 100_000)
    finish(trial.spawn(trial.rig.cluster.bindir / "pgbench", "-iqs", scale, db.dsn, quiet=True))
    db.sql("CREATE TABLE marks (n int)")


def transactions_each(trial: Trial) -> int:
    return max(1, trial.n // 10 // CLIENTS)


def run_pgbench(trial: Trial) -> None:
    program, each = trial.rig.cluster.bindir / "pgbench", transactions_each(trial)
    finish(trial.spawn(program, "-nMprepared", "-c", CLIENTS, "-t", each, trial.db.dsn))


def await_mark(trial: Trial, copy: Database, n: int) -> None:
    """Waits until the copy has all that the source has committed."""
    trial.db.sql("INSERT INTO marks VALUES (%s)", n)
    deadline = time.monotonic() + HANG
    while not copy.sql("SELECT 1 FROM marks WHERE n = %s", n):
        if time.monotonic() > deadline:
            raise TimeoutError("the copy has not caught up")
        time.sleep(0.01)


def create_stream(trial: Trial, tables: list[str]) -> None:
    trial.use_broker()
    trial.db.sql(f"CREATE PUBLICATION p FOR TABLE {', '.join(tables)}")
    trial.db.sql("SELECT pulsar.create_stream('p', %s, %s)", trial.topic, '{"backfill": false}')


def create_mirror(trial: Trial, copy: Database) -> None:
    copy.sql("CREATE EXTENSION pulsar")
    copy.connect(trial.broker.url, trial.broker.admin_url)
    copy.sql("SELECT pulsar.create_mirror('m', %s)", trial.topic)


def by_mirror(trial: Trial, copy: Database) -> None:
    create_mirror(trial, copy)
    create_stream(trial, [*TABLES, "marks"])


def by_logical_replication(trial: Trial, copy: Database) -> None:
    trial.db.sql(f"CREATE PUBLICATION p FOR TABLE {', '.join(TABLES)}, marks")
    trial.db.sql("SELECT pg_create_logical_replication_slot('s', 'pgoutput')")
    options = "create_slot = false, copy_data = false, binary = true"
    copy.sql(f"CREATE SUBSCRIPTION s CONNECTION %s PUBLICATION p WITH ({options})", trial.db.dsn)
    trial.at_end(partial(copy.sql, "DROP SUBSCRIPTION s"))


def by_debezium(trial: Trial, copy: Database) -> None:
    start_debezium(trial, "Copy", copy.name)


def catch_up(follower: Follower | None, trial: Trial) -> float:
    initialize(trial, trial.db)
    if follower is None:
        trial.db.sql("CHECKPOINT")
        return timed(partial(run_pgbench, trial))
    copy = trial.new_database()
    initialize(trial, copy)
    follower(trial, copy)
    await_mark(trial, copy, 1)
    trial.db.sql("CHECKPOINT")
    seconds = timed(partial(run_pgbench, trial), partial(await_mark, trial, copy, 2))
    expect("sums that differ", copy.sql(SUMS) != trial.db.sql(SUMS), 0)
    return seconds


def publish_tables(trial: Trial, tables: list[str]) -> None:
    trial.use_broker()
    for table in tables:
        topic = f"{trial.topic}-{table}"
        trial.db.create_topic(topic)
        trial.db.sql("SELECT pulsar.publish_table(%s, %s)", table, topic)


def write_small(capture: Callable[[Trial, list[str]], None], trial: Trial) -> float:
    initialize(trial, trial.db)
    trial.db.sql("ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY")
    capture(trial, TABLES)
    trial.db.sql("CHECKPOINT")
    seconds = timed(partial(run_pgbench, trial))
    flush(trial)
    return seconds


def until_stored(way: Literal["none", "Debezium", "stream"], trial: Trial) -> float:
    """pgbench's transactions, until the broker has the last of their changes."""
    transactions = CLIENTS * transactions_each(trial)
    steps: list[Callable[[], object]] = [partial(run_pgbench, trial)]
    initialize(trial, trial.db)
    trial.db.sql("ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY")
    if way == "Debezium":
        steps.append(partial(finish, start_debezium(trial, "Cdc", len(TABLES) * transactions)))
    elif way == "stream":
        create_stream(trial, TABLES)
        flush(trial)
        steps.append(partial(flush, trial))
    before = 0 if way == "none" else trial.broker.received(trial.topic)
    trial.db.sql("CHECKPOINT")
    seconds = timed(*steps)
    if way != "none":  # a stream also sends each commit
        trial.expect_stored(before + (len(TABLES) + (way == "stream")) * transactions)
    return seconds


def write_bulk(capture: Callable[[Trial, list[str]], None], trial: Trial) -> float:
    trial.db.sql("ALTER TABLE orders ADD PRIMARY KEY (id)")
    capture(trial, ["orders"])
    seconds = timed(lambda: trial.db.sql(workload.insert("orders", trial.n)))
    flush(trial)
    return seconds


def dynamic_shared_memory(pid: int) -> int:
    """The bytes of the server's segments that a process has mapped."""
    segments = re.findall(
        r"^(\w+)-(\w+) .*/PostgreSQL\.", Path(f"/proc/{pid}/maps").read_text(), re.MULTILINE
    )
    return sum(int(end, 16) - int(start, 16) for start, end in segments)


def one_transaction(tenths: int, trial: Trial) -> float:
    """Returns the time of a row, from the start of its INSERT until the copy has it."""
    rows = trial.n * tenths
    copy = trial.new_database()
    for db in trial.db, copy:
        db.sql("CREATE TABLE marks (n int)")
    trial.db.sql("ALTER TABLE orders ADD PRIMARY KEY (id)")
    create_mirror(trial, copy)
    create_stream(trial, ["orders", "marks"])
    await_mark(trial, copy, 1)
    with MemoryWatch(trial.rig.cluster) as memory:
        insert = partial(trial.db.sql, workload.insert("orders", rows))
        seconds = timed(insert, partial(await_mark, trial, copy, 2))
    expect("rows", copy.value("SELECT count(*) FROM orders"), rows)
    worker = poll(copy.worker)
    assert worker
    shared = dynamic_shared_memory(worker)
    if max(memory.peak, shared) > MEMORY:
        raise RuntimeError(f"a process had {memory.peak >> 20} MB, and shared {shared >> 20} MB")
    return seconds / rows


GROUPS = [
    Group(
        "mirror",
        [
            Case("floor: nothing copied", partial(catch_up, None)),
            Case("logical replication", partial(catch_up, by_logical_replication)),
            Case("Debezium and a tuned sink", partial(catch_up, by_debezium), ("debezium",)),
            Case(OURS, partial(catch_up, by_mirror)),
        ],
        (within(1.5, "logical"), faster(1, "Debezium")),
    ),
    Group(
        "pgbench",
        [
            Case("floor: nothing streamed", partial(until_stored, "none")),
            Case("Debezium", partial(until_stored, "Debezium"), ("debezium",)),
            Case(OURS, partial(until_stored, "stream")),
        ],
        (within(1.2, "floor"), faster(1, "Debezium")),
    ),
    *(
        Group(
            name,
            [
                Case("publish_table", partial(write, publish_tables)),
                Case(OURS, partial(write, create_stream)),
            ],
            (within(1.05, "publish_table"),),
        )
        for name, write in (("stream-small", write_small), ("stream-bulk", write_bulk))
    ),
    Group(
        "scale-mirror",
        [
            Case("at a tenth of the size", partial(one_transaction, 1)),
            Case(OURS, partial(one_transaction, 10)),
        ],
        (within(GROWTH, "tenth"),),
    ),
]
