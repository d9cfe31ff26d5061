"""The other groups' work at the ends of its range, where a time could fall off a cliff."""

from collections.abc import Callable
from functools import partial

from case import OURS, Case, Group, faster, within
from consuming import ingest_by_pipe, read_by_client, read_by_select
from publishing import (
    bulk,
    by_publish_row,
    produce_after_insert,
    produce_by_client,
    produce_by_publish,
    small,
)
from sharing import consume_singly
from trial import Trial

Measure = Callable[[Trial], float]

SIZES = {"100B": 100, "1kB": 1000, "100kB": 100_000}
BYTES = 100  # times n, whatever the size
PARTITIONS = 32


def sized(size: int, measure: Measure, trial: Trial) -> float:
    """The payloads are random hexadecimal digits."""
    trial.n = max(trial.n * BYTES // size, 1)
    trial.messages = trial.rig.files / "sized"
    trial.db.sql(f"""
        DROP TABLE messages;
        CREATE TABLE messages AS SELECT mod(n, 10000)::text AS key,
            (SELECT left(string_agg(md5(n || ' ' || i), ''), {size})
             FROM generate_series(0, {size // 32}) i) AS payload
          FROM generate_series(1, {trial.n}) n;
        COPY messages TO '{trial.messages}'""")
    trial.db.sql("VACUUM (FREEZE) messages")
    trial.db.sql("CHECKPOINT")
    return measure(trial)


def partitioned(measure: Measure, trial: Trial) -> float:
    trial.partitions = PARTITIONS
    return measure(trial)


def held_back(measure: Measure, trial: Trial) -> float:
    trial.db.session().sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    return measure(trial)


def by_size(work: str, cases: dict[str, Measure], speeds: dict[str, float]) -> list[Group]:
    """`speeds` has our targets, by size, as multiples of the C++ client's speed."""
    return [
        Group(
            f"{work}-{name}",
            [Case(label, partial(sized, size, each), ("glue",)) for label, each in cases.items()],
            (faster(speeds[name], "C++"),),
        )
        for name, size in SIZES.items()
    ]


def by_clients(clients: int) -> Group:
    return Group(
        f"clients-{clients}",
        [
            Case("floor: nothing published", partial(small, None, clients=clients)),
            Case(OURS, partial(small, by_publish_row, clients=clients)),
        ],
        (within(1.25, "floor"),),
    )


def by_partitions(work: str, measure: Measure, *needs: str) -> Group:
    cases = [
        Case("with 1 partition", measure, needs),
        Case(OURS, partial(partitioned, measure), needs),
    ]
    return Group(f"partitions-{work}", cases)


def by_snapshot(work: str, measure: Measure) -> Group:
    cases = [Case("with none held", measure), Case(OURS, partial(held_back, measure))]
    return Group(f"snapshot-{work}", cases)


GROUPS = [
    *by_size(
        "produce",
        {
            "C++ client": produce_by_client,
            "an INSERT, and then that client": produce_after_insert,
            OURS: produce_by_publish,
        },
        {"100B": 1, "1kB": 1, "100kB": 0.6},
    ),
    *by_size(
        "read", {"C++ client": read_by_client, OURS: read_by_select}, dict.fromkeys(SIZES, 1.1)
    ),
    by_clients(1),
    by_clients(64),
    by_partitions("out", partial(bulk, by_publish_row)),
    by_partitions("in", ingest_by_pipe, "glue"),
    by_snapshot("out", partial(small, by_publish_row)),
    by_snapshot("in", consume_singly),
]
