"""What being on call, and having no superuser, cost."""

from functools import partial
from statistics import median

from case import OURS, Case, Group
from publishing import flush
from trial import Trial, expect, timed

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


GROUPS = [
    Group(
        "status",
        f"the view, with {TOPICS:,} topics and as many subscriptions",
        [Case(OURS, status)],
        limit=0.1,
    ),
    Group(
        "grants",
        "n ready-made messages from a role with a grant, until they are stored",
        [Case("as a superuser", partial(publish_as, False)), Case(OURS, partial(publish_as, True))],
        speedup=(0.97, "superuser"),
    ),
]
