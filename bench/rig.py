"""The server and the broker of a run, set up alike for every case."""

import os
import shutil
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import workload
from kit.broker import Broker
from kit.cluster import Cluster, stage
from kit.database import Database
from kit.host import scratch_directory

SETTINGS = {
    "shared_preload_libraries": "pulsar",
    "shared_buffers": "1GB",
    "max_wal_size": "8GB",
    "wal_level": "logical",
    "fsync": "on",
}
JAVA_OPTIONS = "-XX:TieredStopAtLevel=4 -Xmx2g -XX:MaxDirectMemorySize=2g"


class Rig:
    """Whatever it starts ends with `stack`. `peers` gives the directory of each built peer."""

    def __init__(self, stack: ExitStack, n: int, peers: dict[str, Path]) -> None:
        self.n = n
        self.peers = peers
        self.brokers: list[Broker] = []  # those that have been started
        self._stack = stack
        self.scratch = stack.enter_context(scratch_directory())

        installation = self.scratch / "install"
        bindir = stage(installation)
        if "pgq" in peers:
            shutil.copytree(peers["pgq"] / "usr", installation / "usr", dirs_exist_ok=True)

        # Debezium can only use TCP, so everyone does.
        self.cluster = Cluster(bindir, self.scratch / "data", self.scratch / "log", tcp=True)
        stack.callback(self.cluster.crash)
        self.cluster.initialize()
        self.cluster.configure(**SETTINGS)
        self.cluster.start()

        self.files = self.cluster.directory

    @cached_property
    def template(self) -> Database:
        template = Database.create(self.cluster, extension=False)
        workload.create(template, self.files, self.n)
        template.close()
        return template

    @cached_property
    def broker(self) -> Broker:
        return self._start_broker("broker")

    @cached_property
    def secure_broker(self) -> Broker:
        return self._start_broker("secure", "--secure")

    def _start_broker(self, name: str, *options: str) -> Broker:
        """It deduplicates for every producer, ours or not."""
        os.environ.setdefault("BROKER_JAVA_OPTS", JAVA_OPTIONS)
        broker = Broker(self.scratch / name, *options, "--set", "brokerDeduplicationEnabled=true")
        self._stack.callback(broker.kill)
        broker.start()
        self.brokers.append(broker)
        return broker
