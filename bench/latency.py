"""The median time from just before a commit until a waiting consumer has the message."""

import statistics

from case import OURS, Case, Group
from publishing import OUTBOX
from queueing import create_queue
from trial import Process, Trial, expect, finish
from workload import NOW, PROBES_A_SECOND


def send_probes(trial: Trial, script: str) -> Process:
    return trial.pgbench(script, "-R", PROBES_A_SECOND, "-t", trial.probes)


def median_seen(trial: Trial, watcher: Process) -> float:
    median_ms, _ = finish(watcher).split()
    trial.expect_stored(trial.probes)
    return float(median_ms) / 1000


def by_client(trial: Trial) -> float:
    watcher = trial.glue("watch", trial.probes)
    finish(trial.glue("tick", trial.probes))
    return median_seen(trial, watcher)


def by_relay(trial: Trial) -> float:
    trial.db.sql(OUTBOX)
    watcher = trial.glue("watch", trial.probes)
    relay = trial.glue("relay", trial.db.dsn, trial.probes)
    script = f"""WITH sent AS (INSERT INTO outbox (key, payload) VALUES ('k', {NOW}))
                 SELECT pg_notify('outbox', '')"""
    finish(send_probes(trial, script))
    finish(relay)
    return median_seen(trial, watcher)


def by_publish(trial: Trial) -> float:
    trial.use_broker()
    watcher = trial.glue("watch", trial.probes)
    finish(send_probes(trial, f"SELECT pulsar.publish('{trial.topic}', {NOW}, 'k')"))
    return median_seen(trial, watcher)


def embedded(trial: Trial) -> float:
    """The consumer has a message when consume returns it, which is before it commits."""
    create_queue(trial)
    take = (
        f"SELECT {NOW}::float8 - _payload::float8 FROM pulsar.consume(NULL::backlog, 100, '30 s')"
    )
    sender = send_probes(trial, f"SELECT pulsar.publish('q', {NOW}, 'k')")
    delays: list[float] = []
    while len(delays) < trial.probes and (taken := trial.db.column(take)):
        delays += taken
    finish(sender)
    expect("messages taken", len(delays), trial.probes)
    return statistics.median(delays)


GROUPS = [
    Group(
        "latency",
        f"median from commit to an outside consumer, at {PROBES_A_SECOND} a second",
        [
            Case("floor: C++ client to C++ client", by_client, ("glue",)),
            Case("outbox, NOTIFY and relay", by_relay, ("glue",)),
            Case(OURS, by_publish, ("glue",)),
        ],
    ),
    Group(
        "queue-latency",
        f"median from commit to a waiting consume, at {PROBES_A_SECOND} a second",
        [Case(OURS, embedded)],
        limit=0.002,
    ),
]
