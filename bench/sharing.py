"""Consumers that share a subscription of the embedded engine, and how they fare as it grows."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from case import NOISE, OURS, Case, Group, faster, within
from publishing import flush
from queueing import pgmq_in
from trial import Trial, expect, finish, timed

CLIENTS = 8
SMALL = 10_000
BATCH = 100
CONSUME_ONE = "SELECT _payload FROM pulsar.consume(NULL::backlog, 1)"


def fill(trial: Trial, kind: str, count: int, key: str = "NULL::text") -> None:
    """Makes the foreign table "backlog", with the first `count` rows of the source."""
    trial.db.sql("CREATE EXTENSION pulsar")
    trial.db.sql("SELECT pulsar.create_subscription('q', 's', %s)", kind)
    trial.db.foreign_table(
        "backlog", "id bigint, _key text, _payload text", topic="q", subscription="s"
    )
    trial.db.sql(f"SELECT count(pulsar.publish('q', s, {key})) FROM source s WHERE id <= {count}")
    flush(trial)


def singly(trial: Trial, take: str, table: str, clients: int, each: int) -> float:
    """Times `each` transactions from every client, which must take one message apiece."""
    trial.db.sql("VACUUM ANALYZE")
    before = trial.db.value(f"SELECT count(*) FROM {table}")
    seconds = timed(lambda: finish(trial.pgbench(take, "-c", clients, "-j", clients, "-t", each)))
    expect(
        "messages taken", before - trial.db.value(f"SELECT count(*) FROM {table}"), clients * each
    )
    return seconds


def transactions(trial: Trial) -> int:
    return max(trial.n // 20 // CLIENTS, 1)


def pop_singly(trial: Trial) -> float:
    pgmq_in(trial)
    return singly(
        trial, "SELECT message FROM pgmq.pop('q')", "pgmq.q_q", CLIENTS, transactions(trial)
    )


def consume_singly(trial: Trial) -> float:
    fill(trial, "shared", trial.n)
    return singly(trial, CONSUME_ONE, "backlog", CLIENTS, transactions(trial))


def call_at(backlog: int | None, trial: Trial) -> float:
    calls = max(min(SMALL, trial.n) // 2, 1)
    fill(trial, "shared", backlog or trial.n)
    return singly(trial, CONSUME_ONE, "backlog", 1, calls) / calls


def hot_key_at(backlog: int | None, trial: Trial) -> float:
    """Returns the time of draining it, for each batch. Calls that come back short count."""
    count = min(backlog or trial.n, trial.n)
    fill(trial, "key_shared", count, "CASE WHEN mod(id, 10) = 0 THEN -1 ELSE customer_id END")
    trial.db.sql("CREATE TABLE done (arrival bigserial, key text, id bigint)")
    take = f"""INSERT INTO done (key, id)
               SELECT _key, id FROM pulsar.consume(NULL::backlog, {BATCH}, '1 ms')"""
    connections = [trial.db.session().connection for _ in range(CLIENTS)]
    taken = [0] * CLIENTS

    def take_all(client: int) -> None:
        while sum(taken) < count:
            taken[client] += connections[client].execute(take).rowcount

    with ThreadPoolExecutor(CLIENTS) as pool:
        seconds = timed(lambda: list(pool.map(take_all, range(CLIENTS))))
    in_order = """SELECT count(DISTINCT id) FILTER (WHERE id > previous) FROM
        (SELECT id, lag(id, 1, 0) OVER (PARTITION BY key ORDER BY arrival) AS previous
         FROM done) pairs"""
    expect("messages in order", trial.db.value(in_order), count)
    return seconds * BATCH / count


GROUPS = [
    Group(
        "queue-one",
        [Case("pgmq pop", pop_singly, ("pgmq",)), Case(OURS, consume_singly)],
        (faster(1, "pgmq"),),
    ),
    Group(
        "queue-depth",
        [
            Case(f"{OURS}, from {SMALL:,}", partial(call_at, SMALL)),
            Case(OURS, partial(call_at, None)),
        ],
        (within(NOISE, f"{SMALL:,}"),),
    ),
    Group(
        "queue-hot-key",
        [
            Case(f"{OURS}, of {SMALL:,}", partial(hot_key_at, SMALL)),
            Case(OURS, partial(hot_key_at, None)),
        ],
        (within(NOISE, f"{SMALL:,}"),),
    ),
]
