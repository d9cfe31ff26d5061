"""What being on call, having no superuser, and merely having the extension cost."""

from functools import partial
from statistics import median

from case import OURS, Case, Group, under, within
from publishing import flush
from trial import Trial, expect, finish, timed

TOPICS = 1000


def status(trial: Trial) -> float:
    """Each topic has been published to, and has a subscription with a backlog."""
    trial.db.sql("CREATE EXTENSION pulsar")
    names = f"FROM generate_series(1, {TOPICS}) n"
    trial.db.sql(f"SELECT pulsar.create_subscription('t' || n, 's') {names}")
    trial.db.sql(f"SELECT pulsar.publish('t' || n, n) {names}")
    flush(trial)

    def read() -> None:
        expect("rows", len(trial.db.sql("TABLE pulsar.status")), 2 * TOPICS + 1)

    return median(timed(read) for _ in range(5))


def publish_as(granted: bool, trial: Trial) -> float:
    trial.use_broker()
    if granted:
        role = trial.db.name
        trial.db.sql(f"CREATE ROLE {role}; GRANT SELECT ON messages TO {role}")
        trial.db.sql(
            "SELECT pulsar.grant_access('publish', 'x' || n, %s) FROM generate_series(1, 100) n",
            role,
        )
        trial.db.sql("SELECT pulsar.grant_access('publish', %s, %s)", trial.topic, role)
        trial.db.sql(f"SET ROLE {role}")
    publish = f"SELECT count(pulsar.publish('{trial.topic}', payload, key)) FROM messages"
    seconds = timed(lambda: trial.db.sql(publish), partial(flush, trial))
    trial.expect_stored(trial.n)
    return seconds


def bystander(loaded: bool, trial: Trial) -> float:
    """The shortest of transactions, on which any cost would show most."""
    trial.restart_with(preloaded=loaded)
    if loaded:
        trial.db.sql("CREATE EXTENSION pulsar")
    return timed(lambda: finish(trial.pgbench("SELECT 1", "-t", max(trial.n // 10, 1))))


GROUPS = [
    Group(
        "status",
        [Case(OURS, status)],
        (under(100),),
    ),
    Group(
        "grants",
        [Case("as a superuser", partial(publish_as, False)), Case(OURS, partial(publish_as, True))],
        (within(1.03, "superuser"),),
    ),
    Group(
        "bystander",
        [
            Case("floor: no library loaded", partial(bystander, False)),
            Case(OURS, partial(bystander, True)),
        ],
        (within(1.03, "floor"),),
    ),
]
