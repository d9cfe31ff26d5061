"""A queue inside the database, with no broker."""

from case import OURS, Case, Group, faster
from kit.polling import poll
from publishing import flush
from trial import Trial, expect, timed

BATCH = 1000
ROUNDS = 10
SLACK = 2_000_000  # bytes that emptied tables may keep


def drain(trial: Trial, take: str) -> float:
    """Times `take`, a transaction that returns how many payloads it took, until it has had n."""
    trial.db.sql("VACUUM ANALYZE")
    seconds = timed(lambda: trial.take_messages(take, trial.n))
    expect("messages left", trial.db.value(take), 0)
    return seconds


def pgmq_in(trial: Trial) -> float:
    trial.db.sql((trial.rig.peers["pgmq"] / "pgmq/sql/pgmq.sql").read_text())
    trial.db.sql("SELECT pgmq.create('q')")
    send = f"""SELECT count(*) FROM (SELECT pgmq.send_batch('q', array_agg(to_jsonb(s)))
                                     FROM source s GROUP BY id / {BATCH}) sent"""
    return timed(lambda: expect("messages sent", trial.db.value(send), trial.n))


def pgmq_out(trial: Trial) -> float:
    pgmq_in(trial)
    return drain(trial, f"SELECT count(message) FROM pgmq.pop('q', {BATCH})")


def pgq_in(trial: Trial) -> float:
    trial.db.sql("CREATE EXTENSION pgq")
    trial.db.sql("SELECT pgq.create_queue('q'), pgq.register_consumer('q', 'c')")
    send = "SELECT count(pgq.insert_event('q', 'row', row_to_json(s)::text)) FROM source s"
    return timed(lambda: expect("messages sent", trial.db.value(send), trial.n))


def pgq_out(trial: Trial) -> float:
    """PgQ's batch is all that came between two ticks, which here is everything."""
    pgq_in(trial)
    trial.db.sql("SELECT pgq.force_tick('q'), pgq.ticker('q')")
    trial.db.sql("VACUUM ANALYZE")
    batch = trial.db.value("SELECT pgq.next_batch('q', 'c')")
    take = f"SELECT count(ev_data) FROM pgq.get_batch_events({batch})"
    return timed(
        lambda: expect("messages taken", trial.db.value(take), trial.n),
        lambda: trial.db.sql(f"SELECT pgq.finish_batch({batch})"),
    )


def create_queue(trial: Trial) -> None:
    """Makes the embedded topic "q", and the foreign table "backlog" over its subscription."""
    trial.db.sql("CREATE EXTENSION pulsar")
    trial.db.create_topic("q")
    trial.db.foreign_table("backlog", "_payload text", topic="q", subscription="s")


def embedded_in(trial: Trial) -> float:
    create_queue(trial)
    send = "SELECT count(pulsar.publish('q', s)) FROM source s"
    seconds = timed(lambda: trial.db.sql(send), lambda: flush(trial))
    expect("messages stored", trial.db.value("SELECT count(*) FROM backlog"), trial.n)
    return seconds


def embedded_out(trial: Trial) -> float:
    embedded_in(trial)
    return drain(trial, f"SELECT count(_payload) FROM pulsar.consume(NULL::backlog, {BATCH})")


def embedded_out_at_once(trial: Trial) -> float:
    embedded_in(trial)
    return drain(trial, f"SELECT count(_payload) FROM pulsar.consume(NULL::backlog, {trial.n})")


def steady(trial: Trial) -> float:
    """Fails unless the extension's tables return to about their first size."""
    db = trial.db
    create_queue(trial)
    db.sql("""SELECT pulsar.set_policies('q', '{"retention_size": 0}')""")
    at_start = db.table_bytes()

    def pass_through() -> None:
        db.sql("SELECT count(pulsar.publish('q', payload)) FROM messages")
        left = trial.n
        while left:
            left -= db.value("SELECT count(*) FROM pulsar.consume(NULL::backlog, 100000, '1 min')")

    seconds = timed(*[pass_through] * ROUNDS)
    poll(lambda: db.table_bytes() < at_start + SLACK)
    return seconds


GROUPS = [
    Group(
        "queue-in",
        [
            Case("pgmq send_batch", pgmq_in, ("pgmq",)),
            Case("PgQ insert_event", pgq_in, ("pgq",)),
            Case(OURS, embedded_in),
        ],
        (faster(6, "pgmq"),),
    ),
    Group(
        "queue-out",
        [
            Case("pgmq pop", pgmq_out, ("pgmq",)),
            Case("PgQ, in one batch", pgq_out, ("pgq",)),
            Case("pulsar, in one batch", embedded_out_at_once),
            Case(OURS, embedded_out),
        ],
        (faster(5, "pgmq"), faster(2, "PgQ")),
    ),
    Group(
        "queue-steady",
        [Case(OURS, steady)],
    ),
]
