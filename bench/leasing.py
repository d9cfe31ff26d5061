"""What a message costs beside many leases, dead letters or waiting consumers, and beside few.

The times are the CPU of the database's processes, on the embedded engine.
"""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from case import OURS, Case, Group, under, within
from kit.polling import poll
from publishing import flush
from trial import HANG, Trial, expect, timed

CALLS = 2000
RECEIVE = "pulsar.receive('q', 's', {}, '1 min', '1 h')"

# Is given how many there are of something. Returns the seconds of one message.
Work = Callable[[int, Trial], float]


def cpu(trial: Trial, *steps: Callable[[], object]) -> float:
    def by_process() -> dict[int, int]:
        used = {}
        for pid in trial.db.column("SELECT pid FROM pg_stat_activity WHERE datname = %s", name):
            with suppress(OSError):  # it has just exited
                used[pid] = int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])
        return used

    name = trial.db.name
    before = by_process()
    timed(*steps)
    return sum(used - before.get(pid, 0) for pid, used in by_process().items()) / 1e9


def subscribe(trial: Trial, kind: str, count: int, **policies: object) -> None:
    """Of the `count` messages, the last CALLS have keys that no earlier one has."""
    trial.db.sql("CREATE EXTENSION pulsar; SET synchronous_commit = off")
    trial.db.sql("SELECT pulsar.create_topic('q', %s)", trial.partitions)
    create = "SELECT pulsar.create_subscription('q', 's', %s, policies => %s)"
    trial.db.sql(create, kind, json.dumps(policies))
    trial.db.foreign_table("backlog", "_payload text", topic="q", subscription="s")
    trial.db.sql(f"""SELECT count(pulsar.publish('q', n, CASE WHEN n > {count - CALLS} THEN 'late'
                                                              ELSE mod(n, 1000)::text END))
                     FROM generate_series(1, {count}) n""")
    flush(trial)


def lease(trial: Trial, count: int, each: int) -> None:
    """Leaves the receipts in the table "held", shuffled."""
    call = RECEIVE.format(f"{each} + 0 * n")
    trial.db.sql(f"""CREATE TABLE held AS
        SELECT receipt FROM generate_series(1, {count // each}) n, {call} ORDER BY md5(receipt)""")
    expect("leases", trial.db.value("SELECT count(*) FROM held"), count)


def repeat(trial: Trial, statement: str) -> float:
    """Each call must give one row."""

    def call_all() -> None:
        rows = sum(trial.db.connection.execute(statement).rowcount for _ in range(CALLS))
        expect("messages", rows, CALLS)

    return cpu(trial, call_all) / CALLS


def take_all(trial: Trial, count: int) -> None:
    take = f"SELECT count(pulsar.ack(receipt)) FROM {RECEIVE.format(1000)}"
    trial.take_messages(take, count)


def await_expiry(trial: Trial, count: int, **policies: object) -> None:
    """Leases each message singly, and returns just before they all run out."""
    subscribe(trial, "shared", count, backoff=0, **policies)
    trial.db.create_topic("other")
    lease(trial, count, 1)
    extend = "SELECT count(pulsar.extend_lease(receipt, {})) FROM held"
    seconds = timed(lambda: trial.db.sql(extend.format("'1 h'")))
    end = time.time() + 1 + 3 * seconds
    trial.db.sql(extend.format(f"to_timestamp({end}) - clock_timestamp()"))
    time.sleep(max(end - 0.1 - time.time(), 0))


def expire(count: int, trial: Trial) -> float:
    await_expiry(trial, count, max_redeliveries=5)
    return cpu(trial, partial(take_all, trial, count)) / count


def beside_expiry(trial: Trial) -> float:
    """The longest trip of another topic's message, while the leases become dead letters."""
    count = trial.n // 10
    await_expiry(trial, count, max_redeliveries=0)
    watcher = trial.db.session()
    watcher.sql("SET statement_timeout = '500 ms'")
    publish = partial(trial.db.sql, "SELECT pulsar.publish('other', 1)")
    take = "SELECT pulsar.ack(receipt) FROM pulsar.receive('other', 's', 1, '1 min')"
    longest = 0.0
    while watcher.value("SELECT last_value FROM pulsar._dead_letter_ids") < count:
        watcher.sql("SELECT FROM pulsar.status")
        longest = max(longest, *(timed(publish, partial(trial.db.value, take)) for _ in range(20)))
    return longest


def nack(count: int, trial: Trial) -> float:
    """In any order, and with different delays. The commit waits for them to be saved."""
    subscribe(trial, "shared", count)
    lease(trial, count, 100)
    each = "SELECT count(pulsar.nack(receipt, interval '1 h' * (1 + random()))) FROM held"
    return cpu(trial, partial(trial.db.sql, each)) / count


def end_many(count: int, trial: Trial) -> float:
    """Acknowledges them in any order, rolls back, and does it again for good."""
    subscribe(trial, "shared", count)
    lease(trial, count, 100)
    each = "SELECT count(pulsar.ack(receipt)) FROM held"
    return cpu(trial, partial(trial.db.sql, f"BEGIN; {each}; ROLLBACK; {each}")) / count


def beside_leases(kind: str, count: int, trial: Trial) -> float:
    subscribe(trial, kind, count + CALLS)
    lease(trial, count, count)
    return repeat(trial, f"SELECT pulsar.ack(receipt) FROM {RECEIVE.format(1)}")


def beside_gaps(count: int, trial: Trial) -> float:
    subscribe(trial, "shared", 2 * count + 2 * CALLS)
    trial.db.sql("DELETE FROM backlog WHERE mod(_payload::int, 2) = 0")
    trial.db.await_settled(HANG)
    return repeat(trial, "SELECT FROM pulsar.consume(NULL::backlog, 1, '1 min')")


def store_letters(count: int, trial: Trial) -> float:
    subscribe(trial, "shared", count)
    lease(trial, count, 100)
    each = "SELECT count(pulsar.nack(receipt, dead_letter => true)) FROM held"
    seconds = cpu(trial, partial(trial.db.sql, each))
    expect("dead letters", trial.db.value("SELECT count(*) FROM pulsar.dead_letters"), count)
    return seconds / count


def on_letters(call: str, count: int, trial: Trial) -> float:
    store_letters(count, trial)
    steps: list[Callable[[], object]] = [
        partial(trial.db.sql, f"SELECT count({call}) FROM pulsar.dead_letters")
    ]
    if "replay" in call:
        steps.append(partial(take_all, trial, count))
    return cpu(trial, *steps) / count


def waiting(kind: str, topics: str, count: int, trial: Trial) -> float:
    """A message is published once the one before has been acknowledged."""
    cluster = trial.rig.cluster
    if int(cluster.admin.value("SHOW max_connections")) < 600:
        cluster.configure(max_connections=600)
        cluster.restart()
    trial.db.sql("CREATE EXTENSION pulsar")
    trial.db.sql(f"ALTER DATABASE {trial.db.name} SET synchronous_commit = off")
    trial.db.sql("SET synchronous_commit = off; SELECT pulsar.create_topic('q')")
    trial.db.sql("SELECT pulsar.create_topic('q2')")
    trial.db.sql("SELECT pulsar.create_subscription(%s, 's', %s)", topics, kind)
    trial.db.sql("CREATE SEQUENCE taken")
    take = f"""SELECT pulsar.ack(receipt), nextval('taken'), pg_notify('taken', '')
               FROM pulsar.receive('{topics}', 's', 1, '1 h')"""
    trial.pgbench(take, "-c", count, "-T", HANG)
    asleep = "SELECT count(*) FROM pg_stat_activity WHERE query LIKE %s AND wait_event_type = %s"
    poll(lambda: trial.db.value(asleep, "%nextval%", "Extension") == count, HANG)
    trial.db.sql("LISTEN taken")

    def publish_all() -> None:
        for _ in range(CALLS):
            trial.db.connection.execute("SELECT pulsar.publish('q', 1, 'key')")
            list(trial.db.connection.notifies(timeout=HANG, stop_after=1))

    seconds = cpu(trial, publish_all)
    expect("messages taken", trial.db.value("SELECT last_value FROM taken"), CALLS)
    return seconds / CALLS


def flat(name: str, work: Work, few: int, many: int, times: float = 1.5) -> Group:
    """`many` is for the default n."""

    def measure_many(trial: Trial) -> float:
        return work(max(many * trial.n // 1_000_000, few), trial)

    cases = [Case(f"with {few:,}", partial(work, few)), Case(OURS, measure_many)]
    return Group(name, cases, (within(times, "with"),), must_meet=True)


def bystander(partitions: int, trial: Trial) -> float:
    trial.partitions = partitions
    if (seconds := beside_expiry(trial)) > 0.1:
        raise RuntimeError(f"a message of another topic took {seconds * 1000:.0f} ms")
    return seconds


GROUPS = [
    flat("leases-expire", expire, 10_000, 100_000),
    Group(
        "leases-bystander",
        [Case("in 64 partitions", partial(bystander, 64)), Case(OURS, partial(bystander, 0))],
        (under(100),),
    ),
    flat("leases-nack", nack, 10_000, 100_000),
    flat("leases-commit", end_many, 20_000, 200_000),
    flat("leases-out", partial(beside_leases, "shared"), 2_000, 200_000),
    flat("leases-out-keyed", partial(beside_leases, "key_shared"), 2_000, 200_000),
    flat("leases-gaps", beside_gaps, 2_000, 240_000),
    flat("dead-letters-store", store_letters, 1_000, 100_000),
    flat("dead-letters-list", partial(on_letters, "(message).value"), 1_000, 100_000),
    flat(
        "dead-letters-replay", partial(on_letters, "pulsar.replay_dead_letter(id)"), 1_000, 100_000
    ),
    flat(
        "dead-letters-discard",
        partial(on_letters, "pulsar.discard_dead_letter(id)"),
        1_000,
        100_000,
    ),
    flat("waiting", partial(waiting, "shared", "q"), 5, 500, 2),
    flat("waiting-keyed", partial(waiting, "key_shared", "q"), 5, 500, 2),
    flat("waiting-pattern", partial(waiting, "shared", "~q.*"), 5, 500, 2),
]
