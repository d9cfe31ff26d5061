"""From PostgreSQL to a broker, until the last message is stored."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import workload
from case import OURS, Case, Group, faster, within
from kit.memory import MemoryWatch
from kit.polling import poll
from trial import HANG, Process, Trial, expect, finish, timed

CLIENTS = 8
BACKFILL_MEMORY = 64 << 20  # whatever the number of rows

OUTBOX = """
    CREATE TABLE outbox (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
                         key text, payload text)"""
ROW_TRIGGER = """
    CREATE FUNCTION to_outbox() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
      INSERT INTO outbox (key, payload) VALUES (NEW.customer_id, row_to_json(NEW));
      RETURN NULL;
    END $$;
    CREATE TRIGGER to_outbox AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION to_outbox()"""
STATEMENT_TRIGGER = """
    CREATE FUNCTION to_outbox() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
      INSERT INTO outbox (key, payload) SELECT customer_id, row_to_json(r) FROM new_rows r;
      RETURN NULL;
    END $$;
    CREATE TRIGGER to_outbox AFTER INSERT ON orders REFERENCING NEW TABLE AS new_rows
      EXECUTE FUNCTION to_outbox()"""

# A carrier sets about publishing so many new orders, and returns how to wait until they are stored.
Wait = Callable[[], object]
Carrier = Callable[[Trial, int], Wait]


def flush(trial: Trial) -> None:
    trial.db.sql("SELECT pulsar.flush(%s)", f"{HANG} s")


def by_publish_row(trial: Trial, count: int) -> Wait:
    trial.use_broker()
    trial.db.sql(f"""CREATE TRIGGER to_pulsar AFTER INSERT ON orders FOR EACH ROW
                     EXECUTE FUNCTION pulsar.publish_row('{trial.topic}', 'key=customer_id')""")
    return partial(flush, trial)


def by_relay(trigger: str, trial: Trial, count: int) -> Wait:
    trial.db.sql(f"{OUTBOX}; {trigger}")
    return partial(finish, trial.glue("relay", trial.db.dsn, count))


def start_debezium(trial: Trial, program: str, last_argument: object) -> Process:
    rig, home = trial.rig, os.environ.get("JAVA_HOME")
    java = Path(home, "bin/java") if home else "java"
    classpath = f"{rig.peers['debezium']}:{rig.peers['debezium']}/jars/*"
    arguments = [rig.broker.url, trial.topic, rig.cluster.port, trial.db.name, last_argument]
    engine = trial.spawn(java, "-Xmx2g", "-cp", classpath, program, *arguments, quiet=True)
    poll(trial.is_replicating, timeout=120)
    time.sleep(3)  # the rest of its start-up is not held against it
    return engine


def by_debezium(trial: Trial, count: int) -> Wait:
    return partial(finish, start_debezium(trial, "Cdc", count))


def carry(carrier: Carrier | None, trial: Trial, count: int, write: Wait) -> float:
    seconds = timed(write, carrier(trial, count)) if carrier else timed(write)
    expect("orders", trial.db.value("SELECT count(*) FROM orders"), count)
    if carrier:
        trial.expect_stored(count)
    return seconds


def bulk(carrier: Carrier | None, trial: Trial) -> float:
    return carry(carrier, trial, trial.n, lambda: trial.db.sql(workload.insert("orders", trial.n)))


def bulk_secured(tls: bool, trial: Trial) -> float:
    trial.tls = tls
    return bulk(by_publish_row, trial)


def bulk_batched(batching: str, trial: Trial) -> float:
    def carrier(trial: Trial, count: int) -> Wait:
        wait = by_publish_row(trial, count)
        trial.db.set_policies(trial.topic, batching=batching)
        return wait

    return bulk(carrier, trial)


def small(carrier: Carrier | None, trial: Trial, clients: int = CLIENTS) -> float:
    """Fewer clients commit more slowly, and get less to do."""
    each = max(1, trial.n // 10 // max(clients, CLIENTS))

    def write() -> None:
        finish(trial.pgbench(workload.INSERT_ONE, "-c", clients, "-t", each))

    return carry(carrier, trial, each * clients, write)


def produce_by_client(trial: Trial) -> float:
    seconds = float(finish(trial.glue("produce", trial.messages, trial.n)))
    trial.expect_stored(trial.n)
    return seconds


def produce_after_insert(trial: Trial) -> float:
    """What any outbox must do: store the messages durably, and then send them."""
    trial.db.sql("CREATE TABLE stored (LIKE messages)")
    insert = "INSERT INTO stored TABLE messages"
    return timed(lambda: trial.db.sql(insert)) + produce_by_client(trial)


def produce_by_publish(trial: Trial) -> float:
    trial.use_broker()
    publish = f"SELECT count(pulsar.publish('{trial.topic}', payload, key)) FROM messages"
    seconds = timed(lambda: trial.db.sql(publish), partial(flush, trial))
    trial.expect_stored(trial.n)
    return seconds


def backfill(trial: Trial) -> float:
    trial.use_broker()
    publish = (
        f"SELECT pulsar.publish_table('source', '{trial.topic}', key => '{{id}}', backfill => true)"
    )
    with MemoryWatch(trial.rig.cluster) as memory:
        seconds = timed(lambda: trial.db.sql(publish), partial(flush, trial))
    trial.expect_stored(trial.n)
    if memory.peak > BACKFILL_MEMORY:
        raise RuntimeError(f"a process of the server grew to {memory.peak >> 20} MB")
    return seconds


by_row_relay = partial(by_relay, ROW_TRIGGER)
by_statement_relay = partial(by_relay, STATEMENT_TRIGGER)

GROUPS = [
    Group(
        "bulk",
        [
            Case("floor: nothing published", partial(bulk, None)),
            Case("row trigger, outbox and relay", partial(bulk, by_row_relay), ("glue",)),
            Case(
                "statement trigger, outbox and relay", partial(bulk, by_statement_relay), ("glue",)
            ),
            Case("Debezium", partial(bulk, by_debezium), ("debezium",)),
            Case(OURS, partial(bulk, by_publish_row)),
        ],
        (within(1.7, "floor"), faster(2.5, "relay"), faster(4.5, "Debezium")),
    ),
    Group(
        "tls",
        [
            Case("plain text, to the same broker", partial(bulk_secured, False)),
            Case(OURS, partial(bulk_secured, True)),
        ],
        (within(1.15, "plain"),),
    ),
    Group(
        "small",
        [
            Case("floor: nothing published", partial(small, None)),
            Case("row trigger, outbox and relay", partial(small, by_row_relay), ("glue",)),
            Case("Debezium", partial(small, by_debezium), ("debezium",)),
            Case(OURS, partial(small, by_publish_row)),
        ],
        (within(1.2, "floor"), faster(1, "relay"), faster(1, "Debezium")),
    ),
    Group("backfill", [Case(OURS, backfill)]),
    Group(
        "produce",
        [
            Case("C++ client, from memory", produce_by_client, ("glue",)),
            Case(OURS, produce_by_publish),
        ],
        (faster(1, "C++"),),
    ),
    Group(
        "by-key",
        [
            Case("batching = ordered", partial(bulk_batched, "ordered")),
            Case(OURS, partial(bulk_batched, "by_key")),
        ],
        (within(1.5, "ordered"),),
    ),
]
