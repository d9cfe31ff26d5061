"""Very many delayed messages, and attaching behind one message that is not consumed."""

import re
import sys
import time
from functools import partial
from pathlib import Path

import pulsar

from case import OURS, Case, Group, under
from kit.memory import MemoryWatch
from kit.outside import TIMEOUT_MS, Outside
from kit.polling import poll
from publishing import flush
from trial import Trial, expect, timed

BATCH = 50_000
BOUND = 1.0  # seconds, for a message that is due and for the lateness of a delayed one
BROKER_TICK = 1.0  # seconds between the times that a broker releases the messages it has delayed
WATCH = 5  # seconds
MEMORY = 100 << 20  # for any process
GROWTH = 1.5
NOISE = 0.02  # seconds, in starting a worker

TAKE = """SELECT count(*) FILTER (WHERE _deliver_at IS NULL), count(*),
                 extract(epoch FROM max(clock_timestamp() - _deliver_at))::float
          FROM pulsar.consume(NULL::backlog, %s, %s)"""


def subscribe(trial: Trial, on_broker: bool, kind: str) -> None:
    if on_broker:
        trial.use_broker()
    else:
        trial.db.sql("CREATE EXTENSION pulsar")
    trial.db.sql("SELECT pulsar.create_subscription('t', 's', %s)", kind)
    trial.db.foreign_table("backlog", "_deliver_at timestamptz", topic="t", subscription="s")


def publish(trial: Trial, count: int, deliver_at: str) -> None:
    trial.db.sql(f"""SELECT count(pulsar.publish('t', n, n::text, deliver_at => {deliver_at}))
                     FROM generate_series(1, {count}) n""")


def catch_up(trial: Trial) -> int:
    """Consumes all that is due, and returns how many that was."""
    total = 0
    while True:
        taken: int = trial.db.sql(TAKE, BATCH, "0")[0][1]
        total += taken
        if taken < BATCH:
            return total


def first_message(trial: Trial) -> tuple[float, int]:
    """What has fallen due while nobody consumed is a backlog like any other. Returns the time that
    its first message takes, and its size."""
    start = time.perf_counter()
    expect("messages", trial.db.sql(TAKE, 1, "1 min")[0][1], 1)
    return time.perf_counter() - start, 1 + catch_up(trial)


def one_message(trial: Trial) -> tuple[float, int]:
    """The time that a message with no delay takes, and how many delayed ones came meanwhile."""
    start = time.perf_counter()
    publish(trial, 1, "NULL")
    total = found = 0
    while not found:
        found, taken, _ = trial.db.sql(TAKE, 100, "1 min")[0]
        total += taken - found
    return time.perf_counter() - start, total


def lateness(trial: Trial) -> tuple[float, int]:
    """Of the messages that fall due while a consumer waits for them, and their number."""
    worst, total = 0.0, catch_up(trial)
    end = time.monotonic() + WATCH
    while time.monotonic() < end:
        _, taken, late = trial.db.sql(TAKE, 1, "100 ms")[0]
        if taken:  # one at a time would not keep up, and a call for many may wait for them
            _, more, later = trial.db.sql(TAKE, max(trial.n // 10_000, 1), "0")[0]
            worst, total = max(worst, late, later or 0), total + taken + more
    return worst, total


def check_shared_memory(trial: Trial) -> None:
    maps = Path(f"/proc/{poll(trial.db.worker)}/maps").read_text()
    segments = set(re.findall(r"/dev/shm/PostgreSQL\.\d+$", maps, re.MULTILINE))
    used = sum(Path(segment).stat().st_size for segment in segments)
    if used > trial.db.value("SELECT pg_size_bytes(current_setting('pulsar.buffer_size'))"):
        raise RuntimeError(f"dynamic shared memory grew to {used >> 20} MB")


def delayed(on_broker: bool, kind: str, trial: Trial) -> float:
    """The broker delays a shared subscription's messages itself, so their lateness is counted from
    its next tick. It finds them anew when a consumer comes back. It reads each one as it falls due,
    and on two cores cannot keep up with ten times n an hour."""
    subscribe(trial, on_broker, kind)
    count, consumed, times = trial.n * (1 if kind == "shared" else 10), 0, {}
    steps = {
        "the first message": first_message,
        "a due message": one_message,
        "a delayed message": lateness,
    }
    for when in ("", " after a restart")[: 1 if kind == "shared" else 2]:
        if when:
            trial.rig.cluster.restart()
        with MemoryWatch(trial.rig.cluster) as memory:
            for first in range(0, 0 if when else count, BATCH):
                publish(trial, min(BATCH, count - first), "now() + random() * interval '1 h'")
                flush(trial)
                consumed += catch_up(trial)
            for what, step in steps.items():
                times[what + when], taken = step(trial)
                consumed += taken
        if memory.peak > MEMORY:
            raise RuntimeError(f"a process of the server grew to {memory.peak >> 20} MB")
        check_shared_memory(trial)

    if kind != "shared":  # there it is an estimate
        backlog = trial.db.value("SELECT backlog FROM pulsar.status WHERE subscription = 's'")
        expect("messages in the backlog", backlog, count - consumed)
    else:
        times["a delayed message"] -= BROKER_TICK
    if slow := {what: round(seconds, 2) for what, seconds in times.items() if seconds >= BOUND}:
        raise RuntimeError(f"seconds taken by {slow}")
    print(", ".join(f"{what}: {seconds:.3f} s" for what, seconds in times.items()), file=sys.stderr)
    return max(times.values())


def attach_by_client(trial: Trial, kind: str) -> float:
    """The broker's own time: it steps over each acknowledged entry, though it delivers none."""
    trial.db.await_settled()  # or the worker would attach again, to acknowledge
    trial.rig.cluster.restart()  # which detaches us
    client = Outside(trial.broker).client()
    trial.at_end(client.close)
    producer = client.create_producer("t")

    def once() -> float:
        producer.send(b"")
        start = time.perf_counter()
        consumer = client.subscribe("t", "s", getattr(pulsar.ConsumerType, kind.title()))
        new = [consumer.receive(TIMEOUT_MS) for _ in ("the head", "the new message")][-1]
        seconds = time.perf_counter() - start
        consumer.acknowledge(new)
        consumer.close()
        return seconds

    return min(once() for _ in range(5))


def attach(on_broker: bool, held: bool, best: dict[int, float], tenths: int, trial: Trial) -> float:
    """Each message is an entry. `best` has the latest time, by size."""
    kind = "shared" if held else "exclusive"
    subscribe(trial, on_broker, kind)
    trial.db.set_policies("t", batching="off")
    publish(trial, 1, "NULL" if held else "now() + '1 day'")
    if held:
        trial.db.sql(
            "SELECT pulsar.nack(receipt, '1 day') FROM pulsar.receive('t', 's', 1, '1 min')"
        )
    count = trial.n * tenths // 10
    publish(trial, count, "NULL")
    flush(trial)
    while count > 0:
        count -= catch_up(trial)
    trial.db.await_settled()

    def once() -> float:
        trial.rig.cluster.restart()
        trial.db.sql("SELECT 1")
        return timed(partial(one_message, trial))

    seconds = best[tenths] = min(once() for _ in range(5))
    brokers = attach_by_client(trial, kind) if on_broker else 0
    if brokers:
        print(f"the official client attaches in {brokers:.3f} s", file=sys.stderr)
    if seconds > GROWTH * best.get(1, seconds) + brokers + NOISE:
        raise RuntimeError(f"attaching took {seconds:.3f} s, and {best[1]:.3f} s at a tenth")
    return seconds


def suffix(on_broker: bool) -> str:
    return "" if on_broker else "-embedded"


def delay_group(on_broker: bool, kind: str) -> Group:
    name = f"delayed{'-shared' if kind == 'shared' else ''}{suffix(on_broker)}"
    return Group(name, [Case(OURS, partial(delayed, on_broker, kind))], (under(1000 * BOUND),))


def attach_group(on_broker: bool, held: bool) -> Group:
    measure = partial(attach, on_broker, held, {})
    return Group(
        f"attach-{'held' if held else 'delayed'}{suffix(on_broker)}",
        [Case("at a tenth of the size", partial(measure, 1)), Case(OURS, partial(measure, 10))],
    )


GROUPS = [
    delay_group(False, "exclusive"),
    delay_group(True, "exclusive"),
    delay_group(True, "shared"),
    *(attach_group(on_broker, held) for held in (False, True) for on_broker in (False, True)),
]
