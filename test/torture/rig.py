"""What is under torture: a server with the library that has injection points, and any brokers."""

import shutil
import uuid
from pathlib import Path

from kit.broker import PLAIN_ROLE, Broker
from kit.cluster import Cluster
from kit.database import Database
from kit.proxy import Proxy

TOPICS = {"whole": 0, "split": 3}  # and their partitions
TYPES = ["exclusive", "failover", "shared", "key_shared"]  # each names a subscription too
PIPED = "piped"  # a key_shared subscription, which two pipes share
SUBSCRIPTIONS = [(topic, kind) for topic in TOPICS for kind in TYPES]
LANES = 8

SETTINGS = {
    "shared_preload_libraries": "pulsar",
    "max_worker_processes": 16,
    "fsync": "off",
    "max_prepared_transactions": 20,
    "statement_timeout": "60s",
    "deadlock_timeout": "100ms",
    "log_min_error_statement": "panic",
    "shared_buffers": "32MB",
    "wal_keep_size": "256MB",
}

# One fills a table. The other calls a function that fails on some messages.
PIPES = """
    CREATE TABLE {topic}_target (topic text DEFAULT '{topic}', subscription text DEFAULT '{piped}')
      INHERITS (consumed);
    CREATE FUNCTION {topic}_handler(batch {topic}_{piped}[]) RETURNS void LANGUAGE sql AS
      'INSERT INTO public.{topic}_target (id)
       SELECT id FROM unnest(batch) WHERE 1 / ((id + 1) % 499) >= 0';
    SELECT pulsar.create_pipe('{topic}_1', '{topic}_{piped}', '{topic}_target', batch_size => 20),
           pulsar.create_pipe('{topic}_2', '{topic}_{piped}', handler => '{topic}_handler')"""


class Rig:
    """`cluster` and `db` are the primary's, so a promotion changes them."""

    def __init__(self, bindir: Path, scratch: Path, results: Path) -> None:
        self._places = bindir, scratch, results
        self.clusters: list[Cluster] = []
        self.brokers: list[Broker] = []
        self.proxy: Proxy | None = None
        self.stock = False  # whether the topics lack deduplication, and the server an admin_url
        self.heavy = False  # whether clients also move thousands of messages at a time
        self.suffix = uuid.uuid4().hex[:8]  # a broker can outlive a rig

    def open(
        self, brokers: list[Broker], proxy: Proxy | None, stock: bool = False, **settings: object
    ) -> None:
        self.brokers, self.proxy, self.stock = brokers, proxy, stock or bool(brokers and PLAIN_ROLE)
        self.cluster = self.new_cluster()
        self.cluster.initialize()
        self.cluster.configure(**(SETTINGS | settings))
        self.cluster.start()
        self.arm("plant", "stage_often")  # as under a higher rate of commits than ours
        self.db = Database.create(self.cluster)
        if brokers:
            url = (proxy or brokers[0]).url
            self.db.connect(url, None if self.stock else brokers[0].admin_url)
        self.fill()
        if brokers:
            self.db.sql(
                "ALTER SERVER cluster OPTIONS (connect_timeout '2 s', request_timeout '5 s')"
            )

    def fill(self) -> None:
        """Creates the tables and topics."""
        self.db.sql(Path(__file__).with_name("schema.sql").read_text())
        self.db.sql("INSERT INTO lanes SELECT generate_series(0, %s - 1)", LANES)
        for topic, partitions in TOPICS.items():
            self._create(topic, partitions)

    def close(self) -> None:
        for cluster in self.clusters:
            cluster.crash()
            shutil.rmtree(cluster.directory, ignore_errors=True)

    def name(self, topic: str) -> str:
        return f"{topic}-{self.suffix}"

    def partitions(self) -> list[str]:
        return [each for topic in TOPICS for each in self.brokers[0].partitions(self.name(topic))]

    def new_cluster(self) -> Cluster:
        bindir, scratch, results = self._places
        name = f"server-{self.suffix}-{len(self.clusters)}"
        self.clusters.append(Cluster(bindir, scratch / name, results / f"{name}.log"))
        self.clusters[-1].log.allow("was terminated by signal 9")
        return self.clusters[-1]

    def arm(self, kind: str, name: str) -> Path:
        """Returns the file that injection.c looks for."""
        file = self.cluster.directory / f"injection.{kind}.{name}"
        file.touch()
        return file

    def _create(self, topic: str, partitions: int) -> None:
        name = self.name(topic)
        (self.brokers[0] if self.stock else self.db).create_topic(name, partitions, "keep")
        self.db.foreign_table(topic, "id bigint, _partition int, _position numeric", topic=name)
        for kind in *TYPES, PIPED:
            self.db.sql(
                "SELECT pulsar.create_subscription(%s, %s, type => %s, policies => %s)",
                name,
                kind,
                "key_shared" if kind == PIPED else kind,
                '{"backoff": "10 ms", "max_backoff": "50 ms"}',
            )
            self.db.foreign_table(f"{topic}_{kind}", "id bigint", topic=name, subscription=kind)
        self.db.sql(PIPES.format(topic=topic, piped=PIPED))
