"""Switchover and failover under Patroni, as docs/operations.md configures it."""

import json
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from kit.database import Database
from kit.patroni import Patroni
from kit.polling import poll
from kit.session import Session

pytestmark = pytest.mark.slow

SETTINGS = {
    "synchronous_mode": True,
    "postgresql": {"use_pg_rewind": True, "parameters": {"shared_preload_libraries": "pulsar"}},
    # As quick as Patroni allows.
    "ttl": 20,
    "loop_wait": 1,
    "retry_timeout": 9,
}
TIMEOUT = 240


@pytest.fixture
def patroni(bindir, scratch, results, watched, topic):
    patroni = Patroni(bindir, scratch / topic.replace("topic", "patroni"), results, SETTINGS)
    watched.extend(patroni.nodes)
    for node in patroni.nodes:  # as PostgreSQL refuses a standby that has yet to be rewound
        node.log.allow("walsender XX000 .* is not in this server's history")
    try:
        patroni.start()
        yield patroni
    finally:
        patroni.stop()


class Traffic:
    """Numbers go out through a trigger. Others come in, through a pipe and through `consume`.

    They come from the official client, or on the embedded engine from the database's own topic.
    """

    def __init__(self, db, dsn, topic, outside):
        self.sessions = {step: Session(dsn) for step in (self.publish, self.consume)}
        self.outside = outside
        self.outgoing = f"{topic}-out", f"{topic}-undeduplicated"
        self.incoming = f"{topic}-in" if outside else self.outgoing[0]
        self.stopping = threading.Event()
        self.confirmed = set()
        self.produced = 0
        for name in {*self.outgoing, self.incoming}:
            db.create_topic(name)
        if outside:
            db.set_policies(self.outgoing[1], deduplication=False)
        db.sql("CREATE TABLE sent (n int PRIMARY KEY)")
        for i, name in enumerate(self.outgoing):
            db.sql(
                f"CREATE TRIGGER t{i} AFTER INSERT ON sent FOR EACH ROW"
                " EXECUTE FUNCTION pulsar.publish_row(%s)",
                name,
            )
        for name in "piped", "consumed":
            db.sql("SELECT pulsar.create_subscription(%s, %s, 'exclusive')", self.incoming, name)
            db.foreign_table(f"to_be_{name}", "n int", topic=self.incoming, subscription=name)
            db.sql(f"CREATE TABLE {name} (position serial, n int)")
        db.sql("SELECT pulsar.create_pipe('p', 'to_be_piped', target => 'piped')")

    def repeat(self, step):
        """As an application does, which connects again when it loses its primary."""
        with closing(self.sessions[step]) as session:
            while not self.stopping.wait(0.02):
                try:
                    step(session)
                except (psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction) as error:
                    if error.sqlstate not in (None, "57P01", "57P02", "57P03", "25006"):
                        raise
                    session.close()

    def publish(self, session):
        self.confirmed.update(
            session.column(
                "INSERT INTO sent SELECT (SELECT coalesce(max(n), 0) FROM sent) + i"
                " FROM generate_series(1, 10) i RETURNING n"
            )
        )

    def consume(self, session):
        session.sql(
            "INSERT INTO consumed (n) SELECT n FROM pulsar.consume(NULL::to_be_consumed, 500)"
        )

    def produce(self):
        with closing(self.outside.client()) as client:
            producer = client.create_producer(self.incoming)
            while not self.stopping.wait(0.01):
                producer.send(b'{"n": %d}' % (self.produced + 1))
                self.produced += 1

    def start(self, pool):
        self.clients = [pool.submit(self.repeat, step) for step in self.sessions]
        self.clients += [pool.submit(self.produce)] if self.outside else []

    def disconnect(self):
        """As a load balancer does to the clients of a server that hangs."""
        for session in self.sessions.values():
            with socket.socket(fileno=os.dup(session.connection.fileno())) as connection:
                connection.shutdown(socket.SHUT_RDWR)

    def await_progress(self, node):
        """Until each flow has carried messages that did not exist at the call."""
        with closing(Session(node.dsn("postgres"))) as session:
            sent = session.value("SELECT count(*) FROM sent") + 200
            received = self.produced + 100 if self.outside else sent

            def moved():
                for client in self.clients:
                    assert not client.done(), client.result()
                return session.value(
                    "SELECT (SELECT count(*) FROM sent) > %s"
                    " AND least((SELECT max(n) FROM piped), (SELECT max(n) FROM consumed)) > %s",
                    *(sent, received),
                )

            poll(moved, TIMEOUT)
            if self.outside:
                stored = self.outside.broker.received
                poll(lambda: min(map(stored, self.outgoing)) > sent, TIMEOUT)

    def check(self, db):
        """Once it has stopped."""
        for client in self.clients:
            client.result()
        sent = db.column("TABLE sent ORDER BY n")
        assert self.confirmed <= set(sent)
        db.flush()
        for name in self.outgoing:
            if self.outside:
                stored = [json.loads(message.data()) for message in self.outside.read(name)]
            else:
                stored = db.column(
                    "SELECT value FROM pulsar.read(%s, max_messages => %s)", name, 10**6
                )
            assert [value["n"] for value in stored] == sent

        received = list(range(1, self.produced + 1)) if self.outside else sent
        for table in "piped", "consumed":
            last = f"SELECT max(n) FROM {table}"
            poll(lambda last=last: self.consume(db) or db.value(last) == received[-1])
            assert db.column(f"SELECT n FROM {table} ORDER BY position") == received
            if self.outside:
                poll(lambda table=table: self.outside.broker.backlog(self.incoming, table) == 0)


def await_roles(primary, standby):
    poll(lambda: primary.has_role("primary") and standby.has_role("synchronous"), TIMEOUT)


def test_switchover_and_failover(request, engine, patroni, topic):
    a, b = patroni.nodes
    db = Database(a, "postgres")
    db.sql("CREATE EXTENSION pulsar")
    outside = request.getfixturevalue("outside") if engine == "broker" else None
    if outside:
        db.connect(outside.broker.url, outside.broker.admin_url)
    traffic = Traffic(db, patroni.dsn("postgres"), topic, outside)
    await_roles(a, b)

    with ThreadPoolExecutor() as pool:
        try:
            traffic.start(pool)
            traffic.await_progress(a)

            patroni.switch_over(a, b)
            await_roles(b, a)
            traffic.await_progress(b)

            # The standby misses the last commits, so the old primary has to be rewound.
            b.stall_replication()
            waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
            poll(lambda: b.admin.sql(waiting))
            b.crash()
            poll(lambda: a.has_role("primary"), TIMEOUT)
            traffic.await_progress(a)
            b.start()
            await_roles(a, b)
            assert "pg_rewind exit code=0" in b.log.recent()
            traffic.await_progress(a)

            # This primary's connections to the broker stay open, and it wakes as a second primary.
            a.freeze_all()
            try:
                poll(lambda: b.has_role("primary"), TIMEOUT)
                traffic.disconnect()
                traffic.await_progress(b)
            finally:
                a.thaw_all()
            await_roles(b, a)
            traffic.await_progress(b)
        finally:
            traffic.stopping.set()

    db = Database(b, "postgres")
    traffic.check(db)
    poll(lambda: db.column("SELECT DISTINCT state FROM pulsar.status") == ["ok"])
    assert not db.warning()
    assert not db.warning("publish")
    assert Database(a, "postgres").worker() is None
