"""The time from just before a commit until a waiting consumer has the message."""

import statistics
from functools import partial

from case import OURS, Case, Group, behind, under
from publishing import OUTBOX
from queueing import create_queue
from trial import Process, Trial, expect, finish
from workload import NOW, PROBES_A_SECOND


def send_probes(trial: Trial, script: str) -> Process:
    return trial.pgbench(script, "-R", PROBES_A_SECOND, "-t", trial.probes)


def seen(trial: Trial, watcher: Process, tail: bool) -> float:
    """Returns the median, or for `tail` the 99th percentile."""
    median_ms, tail_ms = finish(watcher).split()
    trial.expect_stored(trial.probes)
    return float(tail_ms if tail else median_ms) / 1000


def by_client(tail: bool, trial: Trial) -> float:
    watcher = trial.glue("watch", trial.probes)
    finish(trial.glue("tick", trial.probes))
    return seen(trial, watcher, tail)


def by_relay(tail: bool, trial: Trial) -> float:
    trial.db.sql(OUTBOX)
    watcher = trial.glue("watch", trial.probes)
    relay = trial.glue("relay", trial.db.dsn, trial.probes)
    script = f"""WITH sent AS (INSERT INTO outbox (key, payload) VALUES ('k', {NOW}))
                 SELECT pg_notify('outbox', '')"""
    finish(send_probes(trial, script))
    finish(relay)
    return seen(trial, watcher, tail)


def by_publish(tail: bool, trial: Trial) -> float:
    trial.use_broker()
    watcher = trial.glue("watch", trial.probes)
    finish(send_probes(trial, f"SELECT pulsar.publish('{trial.topic}', {NOW}, 'k')"))
    return seen(trial, watcher, tail)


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


def outside(tail: bool) -> list[Case]:
    return [
        Case("floor: C++ client to C++ client", partial(by_client, tail), ("glue",)),
        Case("outbox, NOTIFY and relay", partial(by_relay, tail), ("glue",)),
        Case(OURS, partial(by_publish, tail), ("glue",)),
    ]


GROUPS = [
    Group("latency", outside(tail=False), (behind(1, "floor"),)),
    Group("latency-99", outside(tail=True)),
    Group("queue-latency", [Case(OURS, embedded)], (under(1),)),
]
