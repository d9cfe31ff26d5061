"""A database with the extension, and shorthand for the SQL that most tests need."""

import json
import uuid
from typing import ClassVar, Self

from kit.broker import Broker
from kit.cluster import Cluster
from kit.polling import poll
from kit.session import Session


class Database(Session):
    """Is itself a session; session() gives more."""

    # A broker that takes every database for a plain role, which cannot create a topic itself.
    administered_by: ClassVar[Broker | None] = None

    def __init__(self, cluster: Cluster, name: str) -> None:
        super().__init__(cluster.dsn(name))
        self.cluster = cluster
        self.name = name
        self._others: list[Session] = []
        cluster.adopt(self)

    @classmethod
    def create(
        cls,
        cluster: Cluster,
        extension: bool = True,
        template: str = "template0",
        encoding: str = "UTF8",
    ) -> Self:
        database = cls(cluster, f"db_{uuid.uuid4().hex[:8]}")
        cluster.admin.sql(
            f"CREATE DATABASE {database.name} TEMPLATE {template} ENCODING {encoding}"
        )
        if extension:
            database.sql("CREATE EXTENSION pulsar")
        return database

    def session(self) -> Session:
        self._others.append(self.cluster.adopt(Session(self.dsn)))
        return self._others[-1]

    def drop(self) -> None:
        for session in self, *self._others:
            session.close()
        self.cluster.admin.close()  # in case a test has changed its settings
        prepared = "SELECT gid FROM pg_prepared_xacts WHERE database = %s"
        for gid in self.cluster.admin.column(prepared, self.name):
            self.sql("ROLLBACK PREPARED %s", gid)
        self.close()
        self.cluster.admin.sql(f"DROP DATABASE IF EXISTS {self.name} (FORCE)")

    def restore_into(self, target: "Database", jobs: int = 1) -> None:
        """Dumps this database, and restores it into one made without the extension."""
        dump = self.cluster.directory.parent / f"{self.name}-{target.name}.dump"
        self.cluster.client("pg_dump", "-Fc", "-f", dump, self.dsn)
        target.cluster.client("pg_restore", "--exit-on-error", "-j", jobs, "-d", target.dsn, dump)

    def connect(self, url: str, admin_url: str | None = None, **options: object) -> None:
        """Calls pulsar.connect."""
        encoded = json.dumps(options, default=str) if options else None
        self.sql("SELECT pulsar.connect(%s, %s, %s)", url, admin_url, encoded)

    def shorten_timeouts(self) -> None:
        """Of the connected cluster. Call it after set-up, which a busy broker takes longer over."""
        self.sql("ALTER SERVER cluster OPTIONS (connect_timeout '2 s', request_timeout '3 s')")

    def create_topic(self, topic: str, partitions: int = 0, subscription: str = "s") -> None:
        """The subscription keeps the messages, whatever the retention."""
        if self.administered_by and self.sql(
            "SELECT 1 FROM pg_foreign_server WHERE srvname = 'cluster'"
        ):
            self.administered_by.create_topic(topic, partitions, subscription=None)
        else:
            self.sql("SELECT pulsar.create_topic(%s, partitions => %s)", topic, partitions)
        self.sql("SELECT pulsar.create_subscription(%s, %s)", topic, subscription)

    def set_policies(self, scope: str, **policies: object) -> None:
        self.sql("SELECT pulsar.set_policies(%s, %s)", scope, json.dumps(policies))

    def foreign_table(self, name: str, columns: str, **options: str) -> None:
        listed = ", ".join(f"{option} %s" for option in options)
        self.sql(
            f"CREATE FOREIGN TABLE {name} ({columns}) SERVER pulsar OPTIONS ({listed})",
            *options.values(),
        )

    def await_settled(self, timeout: float = 60) -> None:
        """Until the log has confirmed all that was consumed."""
        poll(lambda: self.value("SELECT bool_and(settled) FROM pulsar._cursors"), timeout)

    def flush(self) -> None:
        self.sql("SELECT pulsar.flush('90 s')")

    def last_error(self, kind: str = "publish") -> str:
        """Returns the errors that pulsar.status shows for what is not moving."""
        stuck = "SELECT last_error FROM pulsar.status WHERE kind = %s AND state <> 'ok'"
        return " ".join(filter(None, self.column(stuck, kind)))

    def warning(self, kind: str = "subscription") -> str:
        """Returns the warnings that pulsar.status shows."""
        shown = "SELECT warning FROM pulsar.status WHERE kind = %s"
        return " ".join(filter(None, self.column(shown, kind)))

    def table_bytes(self) -> int:
        """The size of the extension's own tables, with their indexes."""
        size = self.value(
            "SELECT sum(pg_total_relation_size(oid)) FROM pg_class"
            " WHERE relnamespace = 'pulsar'::regnamespace AND relkind = 'r'"
        )
        return int(size)

    def worker(self) -> int | None:
        """Returns the worker's pid, if it is running. Asking does not start it."""
        pid: int | None = self.cluster.admin.value(
            "SELECT max(pid) FROM pg_stat_activity"
            " WHERE backend_type = 'pulsar worker' AND datname = %s",
            self.name,
        )
        return pid

    def kill_worker(self) -> None:
        """Waits for there to be a worker, terminates it, and waits until it is gone."""
        pid = poll(self.worker)
        self.cluster.admin.sql("SELECT pg_terminate_backend(%s)", pid)
        poll(lambda: self.worker() != pid)
