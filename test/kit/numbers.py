"""A topic of numbered messages, with tables to publish, read and consume them."""

from kit.database import Database


def set_up(db: Database, topic: str, kind: str = "exclusive") -> None:
    """Makes `log`, `backlog` over the subscription `s`, and the ordinary table `sink`."""
    db.sql("SELECT pulsar.create_topic(%s)", topic)
    db.sql("SELECT pulsar.create_subscription(%s, 's', %s)", topic, kind)
    db.foreign_table("log", "n int, padding text", topic=topic)
    db.foreign_table("backlog", "n int", topic=topic, subscription="s")
    db.sql("CREATE TABLE sink (n int)")


def publish(db: Database, first: int, last: int, noise: int = 0) -> None:
    """Each is padded with about `noise` bytes that do not compress."""
    db.sql(
        """INSERT INTO log
           SELECT n, (SELECT string_agg(encode(sha512(int8send(n << 16 | i)), 'base64'), '')
                      FROM generate_series(1, %s / 88) i)
           FROM generate_series(%s::bigint, %s) n""",
        *(noise, first, last),
    )


def take(db: Database, count: int = 1_000_000, wait: str = "0") -> list[int]:
    """Consumes into `sink`."""
    return db.column(
        "INSERT INTO sink SELECT * FROM pulsar.consume(NULL::backlog, %s, %s) RETURNING n",
        *(count, wait),
    )


def sunk(db: Database) -> list[int]:
    return db.column("TABLE sink ORDER BY n")


def relay(db: Database, last: int = 2_000_000_000) -> None:
    """Starts a load that needs no session: a pipe sinks each number, and publishes the next."""
    db.sql(
        """CREATE FUNCTION pass_on(batch backlog[]) RETURNS void LANGUAGE sql BEGIN ATOMIC
             INSERT INTO sink SELECT n FROM unnest(batch);
             INSERT INTO log SELECT n + 1 FROM unnest(batch) WHERE n < %s;
           END""",
        last,
    )
    db.sql("SELECT pulsar.create_pipe('relay', 'backlog', handler => 'pass_on')")
    publish(db, 1, 1)
