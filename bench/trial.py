"""One run of one case, in a database and on a topic of its own."""

import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property

from kit.broker import Broker
from kit.database import Database
from kit.polling import poll
from rig import Rig

Process = subprocess.Popen[str]

HANG = 900  # seconds after which a program is taken to be stuck


def timed(*steps: Callable[[], object]) -> float:
    start = time.perf_counter()
    for step in steps:
        step()
    return time.perf_counter() - start


def expect(what: str, found: int, wanted: int) -> None:
    if found != wanted:
        raise RuntimeError(f"{what}: {found}, where there should be {wanted}")


def finish(process: Process) -> str:
    """Waits for the process to succeed, and returns the rest of its output."""
    output, _ = process.communicate(timeout=HANG)
    expect(f"exit status of {process.args!r}", process.returncode, 0)
    return output


class Trial:
    """Whatever it makes or starts ends with `stack`."""

    def __init__(self, stack: ExitStack, rig: Rig, has_workload: bool = True) -> None:
        self.rig = rig
        self.n = rig.n
        self.probes = max(100, min(2000, rig.n // 500))
        self.messages = rig.files / "messages"  # a copy of that table
        self.partitions = 0
        self.tls: bool | None = None  # once set, the broker is one that has TLS and wants a token
        self._stack = stack
        template = rig.template.name if has_workload else "template0"
        self.db = Database.create(rig.cluster, extension=False, template=template)
        stack.callback(self._drop_database)
        self.db.sql("CHECKPOINT")

    @property
    def broker(self) -> Broker:
        return self.rig.broker if self.tls is None else self.rig.secure_broker

    @cached_property
    def topic(self) -> str:
        """Made on first use, with a subscription "s" that keeps what is published."""
        name = self.db.name
        self.broker.create_topic(name, self.partitions)
        return name

    def use_broker(self) -> None:
        """Creates the extension, and connects it to the broker."""
        self.db.sql("CREATE EXTENSION pulsar")
        broker, token = self.broker, self.broker.admin_token
        if self.tls:
            ca_file = shutil.copy(broker.ca_file, self.rig.scratch)
            self.db.connect(broker.tls_url, broker.https_url, token=token, tls_ca_file=ca_file)
        else:
            self.db.connect(broker.url, broker.admin_url, token=token)

    def take_messages(self, take: str, count: int) -> None:
        """Repeats `take`, which returns how many messages it took, until it has had `count`."""
        total = 0
        while total < count and (taken := self.db.value(take)):
            total += taken
        expect("messages taken", total, count)

    def new_database(self) -> Database:
        """An empty one, without the extension."""
        database = Database.create(self.rig.cluster, extension=False)
        self.at_end(database.drop)
        return database

    def at_end(self, step: Callable[[], object]) -> None:
        self._stack.callback(step)

    def enter(self, context: AbstractContextManager[None]) -> None:
        self._stack.enter_context(context)

    def restart_with(self, preloaded: bool) -> None:
        def restart(libraries: str) -> None:
            self.rig.cluster.configure(shared_preload_libraries=libraries)
            self.rig.cluster.restart()

        self._stack.callback(restart, "pulsar")
        restart("pulsar" if preloaded else "")

    def expect_stored(self, count: int) -> None:
        expect("messages stored", self.broker.received(self.topic), count)

    def spawn(self, *command: object, quiet: bool = False) -> Process:
        errors = subprocess.DEVNULL if quiet else None
        process = subprocess.Popen(
            list(map(str, command)), text=True, stdout=subprocess.PIPE, stderr=errors
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def glue(self, job: str, *arguments: object) -> Process:
        """Starts a job of glue.cc on the topic. Relay and watch are ready on return."""
        program = self.rig.peers["glue"] / "glue"
        process = self.spawn(program, job, self.broker.url, self.topic, *arguments)
        assert process.stdout
        if job in ("relay", "watch") and process.stdout.readline() != "ready\n":
            raise RuntimeError(f"glue {job} did not start")
        return process

    def pgbench(self, script: str, *options: object) -> Process:
        file = self.rig.scratch / "pgbench.sql"
        file.write_text(script)
        program = self.rig.cluster.bindir / "pgbench"
        return self.spawn(program, "-nMprepared", "-f", file, *options, self.db.dsn)

    def is_replicating(self) -> bool:
        return bool(self.rig.cluster.admin.sql("SELECT 1 FROM pg_replication_slots WHERE active"))

    def _drop_database(self) -> None:
        poll(lambda: not self.is_replicating())
        self.db.drop()
        self.rig.cluster.log.check()
        for broker in self.rig.brokers:
            broker.delete_topics()
