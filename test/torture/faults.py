"""The faults. Each is mended by the time that it returns."""

import json
import os
import random
import re
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psycopg

from kit.broker import rest_name
from kit.database import Database
from kit.host import ROOT
from kit.polling import poll
from torture.rig import SUBSCRIPTIONS, TOPICS, Rig

Fault = Callable[[Rig, random.Random], None]

CRASH_POINTS = [
    point
    for source in sorted(ROOT.glob("src/**/*.c"))
    if source.parent.name != "migrate"  # test_migrate.py crashes at those
    for point in re.findall(r'PULSAR_CRASH_POINT\("(\w+)"\)', source.read_text())
]
ONLY_EMBEDDED = {"appending", "appended"}
ONLY_BROKER = {"claiming", "claimed", "sending", "sent", "deleting", "deleted"}
AFTER_ATTACHING = {"locating", "located"}
AFTER_LOST_SENDS = {"marked", "searched"}


def crash_points(rig: Rig) -> list[str]:
    unreachable = ONLY_EMBEDDED if rig.brokers else ONLY_BROKER
    unreachable = unreachable | (set() if rig.proxy else AFTER_ATTACHING)
    unreachable |= set() if rig.proxy and rig.stock else AFTER_LOST_SENDS
    return [point for point in CRASH_POINTS if point not in unreachable]


def crash_at(point: str, how: str) -> Fault:
    """`how` is "kill" or "terminate". It fails unless a process gets to the point."""

    def fault(rig: Rig, chance: random.Random) -> None:
        def reach() -> None:
            file = rig.arm(how, point)
            if point in AFTER_ATTACHING | AFTER_LOST_SENDS:
                provoke(rig, chance, file)
            poll(lambda: not file.exists())

        if how == "kill":
            through_reset(rig, reach)
        else:
            reach()

    fault.__name__ = f"{how} at {point}"
    return fault


def crash_at_any_point(rig: Rig, chance: random.Random) -> None:
    crash_at(chance.choice(crash_points(rig)), chance.choice(["kill", "terminate"]))(rig, chance)


def provoke(rig: Rig, chance: random.Random, armed: Path) -> None:
    """Loses sends until a point is reached. The worker gets over each loss, or its search would
    only ever begin again."""
    unsent = "SELECT 1 FROM pulsar._outbox WHERE enqueued_at < %s LIMIT 1"

    def attempt() -> None:
        # Receipts make room for the sends that are to be lost.
        rig.proxy.hold("requests", only_producers=True)
        try:
            with suppress(TimeoutError):  # the publishers may be waiting for each other
                poll(lambda: rig.db.sql("SELECT 1 FROM pulsar._claims"), 2)
            time.sleep(chance.uniform(0.05, 0.2))
        finally:
            rig.proxy.cut()
            rig.proxy.release()
        now = rig.db.value("SELECT clock_timestamp()")
        poll(lambda: not armed.exists() or not rig.db.sql(unsent, now), 300)

    for _ in range(30):
        with suppress(psycopg.OperationalError):  # the server has been killed at the point
            if armed.exists():
                attempt()


def through_reset(rig: Rig, cause: Callable[[], object]) -> None:
    """Waits for the reset that follows a SIGKILL. A cause that returns False has killed nothing."""
    log = rig.cluster.log.path
    start = log.stat().st_size

    def reset() -> bool:
        with log.open("rb") as file:
            file.seek(start)
            return b"reinitializing" in file.read()

    if cause() is not False:
        poll(reset)
        rig.cluster.await_recovery()


def any_backend(rig: Rig, chance: random.Random) -> int:
    query = "SELECT pid FROM pg_stat_activity WHERE application_name = 'torture' ORDER BY pid"
    return chance.choice(poll(lambda: rig.cluster.admin.column(query)))


def kill(pid: int) -> bool:
    """Stops it first, since one that is exiting would take the signal and cause no reset."""
    with suppress(ProcessLookupError, FileNotFoundError):
        os.kill(pid, signal.SIGSTOP)
        poll(lambda: "State:\tT" in Path(f"/proc/{pid}/status").read_text())
        os.kill(pid, signal.SIGKILL)
        return True
    return False


def cancel_backend(rig: Rig, chance: random.Random) -> None:
    rig.cluster.admin.sql("SELECT pg_cancel_backend(%s)", any_backend(rig, chance))


def terminate_backend(rig: Rig, chance: random.Random) -> None:
    rig.cluster.admin.sql("SELECT pg_terminate_backend(%s)", any_backend(rig, chance))


def kill_backend(rig: Rig, chance: random.Random) -> None:
    through_reset(rig, lambda: kill(any_backend(rig, chance)))


def terminate_worker(rig: Rig, chance: random.Random) -> None:
    rig.db.kill_worker()


def kill_worker(rig: Rig, chance: random.Random) -> None:
    through_reset(rig, lambda: kill(poll(rig.db.worker)))


def crash_server(rig: Rig, chance: random.Random) -> None:
    rig.cluster.crash()
    rig.cluster.start()


def restart_server(rig: Rig, chance: random.Random) -> None:
    rig.cluster.restart()


def promote_standby(rig: Rig, chance: random.Random) -> None:
    """The standby is down for the primary's last second, whose commits must leave no trace."""
    primary, standby = rig.cluster, rig.new_cluster()
    standby.follow(primary)
    standby.start()
    primary.admin.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
    primary.admin.sql("SELECT pg_reload_conf()")
    synchronous = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync' AND flush_lsn >= %s"
    poll(lambda: primary.admin.sql(synchronous, "0/0"))
    time.sleep(chance.uniform(0.5, 1))
    position = primary.admin.value("SELECT pg_current_wal_lsn()")
    poll(lambda: primary.admin.sql(synchronous, position))

    standby.stop()
    for _ in range(10):
        cancel_backend(rig, chance)  # which ends a commit's wait for the standby
        time.sleep(0.1)
    primary.crash()
    standby.start()
    standby.admin.sql("SELECT pg_promote()")
    rig.cluster, rig.db = standby, Database(standby, rig.db.name)


def rewrite_tables(rig: Rig, chance: random.Random) -> None:
    """A prepared transaction can keep one of them locked."""
    for table in "_outbox", "_outbox_staging", "_claims", "_cursors", "_entries", "_dead_letters":
        rig.db.sql("SET lock_timeout = 300")
        with suppress(psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
            rig.db.sql(f"VACUUM FULL pulsar.{table}")
        rig.db.sql("RESET lock_timeout")


def pause(rig: Rig, chance: random.Random) -> None:
    topic, kind = chance.choice(SUBSCRIPTIONS)
    what = rig.name(topic), chance.choice([kind, None])
    rig.db.sql("SELECT pulsar.pause(%s, %s)", *what)
    time.sleep(chance.uniform(0.1, 0.5))
    rig.db.sql("SELECT pulsar.resume(%s, %s)", *what)


def change_policies(rig: Rig, chance: random.Random) -> None:
    for topic in TOPICS:
        rig.db.set_policies(
            rig.name(topic),
            compression=chance.choice(["lz4", "zstd", "none"]),
            batch_max_messages=chance.choice([4, 30, 1000]),
            max_pending_messages=chance.choice([-1, 50]),
        )
    for topic, kind in chance.sample(SUBSCRIPTIONS, 4):
        policies = {
            "max_redeliveries": chance.choice([-1, 3]),
            "receiver_queue_size": chance.choice([-1, 20]),
            "consumer_name": chance.choice(["one", "another"]),
        }
        set_policies = "SELECT pulsar.set_policies(%s, %s, %s)"
        rig.db.sql(set_policies, rig.name(topic), json.dumps(policies), kind)


def cut_connections(rig: Rig, chance: random.Random) -> None:
    rig.proxy.cut()


def lose_receipts(rig: Rig, chance: random.Random) -> None:
    rig.proxy.hold("replies")
    time.sleep(chance.uniform(0.1, 0.3))
    rig.proxy.cut()
    rig.proxy.release()


def lose_sends(rig: Rig, chance: random.Random) -> None:
    """First some receipts are lost, so that only a part of what is in flight is missing."""
    rig.proxy.hold("replies")
    time.sleep(chance.uniform(0, 0.05))
    rig.proxy.stall()
    time.sleep(chance.uniform(0.1, 0.3))
    rig.proxy.cut()
    rig.proxy.release()


def half_close_connections(rig: Rig, chance: random.Random) -> None:
    rig.proxy.half_close()


def strand_connections(rig: Rig, chance: random.Random) -> None:
    """The broker goes on delivering to consumers that are gone, beside their successors."""
    rig.proxy.strand()
    time.sleep(chance.uniform(2, 4))
    rig.proxy.release()


def stall_connections(rig: Rig, chance: random.Random) -> None:
    rig.proxy.hold(*chance.choice([["requests"], ["replies"], ["requests", "replies"]]))
    time.sleep(chance.uniform(0.2, 1.5))
    chance.choice([rig.proxy.cut, rig.db.kill_worker, rig.proxy.release])()
    rig.proxy.release()


def unload_topic(rig: Rig, chance: random.Random) -> None:
    rig.brokers[0].rest("PUT", f"{rest_name(chance.choice(rig.partitions()))}/unload")


def move_topic(rig: Rig, chance: random.Random) -> None:
    rig.brokers[0].move(chance.choice(rig.partitions()), chance.choice(rig.brokers))


def freeze_broker(rig: Rig, chance: random.Random) -> None:
    broker = chance.choice(rig.brokers)
    broker.freeze()
    time.sleep(chance.uniform(0.5, 2))
    broker.thaw()


def kill_broker(rig: Rig, chance: random.Random) -> None:
    """The first of two has the only bookie, so it is spared."""
    rig.brokers[-1].kill()
    rig.brokers[-1].start()


def restart_broker(rig: Rig, chance: random.Random) -> None:
    rig.brokers[-1].stop()
    rig.brokers[-1].start()


SERVER: list[Fault] = [
    cancel_backend,
    terminate_backend,
    kill_backend,
    terminate_worker,
    kill_worker,
    crash_server,
    restart_server,
    promote_standby,
]
OPERATOR: list[Fault] = [rewrite_tables, pause, change_policies]
NETWORK: list[Fault] = [
    cut_connections,
    lose_receipts,
    lose_sends,
    half_close_connections,
    stall_connections,
]
BROKER: list[Fault] = [unload_topic, freeze_broker]
BROKER_RESTARTS: list[Fault] = [kill_broker, restart_broker]
