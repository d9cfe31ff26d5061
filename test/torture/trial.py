"""One run: clients under faults, then calm in which to finish, then the checker's verdict."""

import json
import random
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

import psycopg

from kit.outside import Outside
from kit.polling import poll
from torture.checker import Anomaly, Consumption, History, Message, check
from torture.client import EXPECTED, Client, record
from torture.faults import Fault
from torture.rig import PIPED, TOPICS, TYPES, Rig

CLIENTS = 8
SUBSCRIPTIONS = [(topic, kind) for topic in TOPICS for kind in [*TYPES, PIPED]]


def shuffled(faults: list[Fault], seed: int, seconds: float) -> Iterator[Fault]:
    """Each fault once, in a random order, and so again until the time is up."""
    chance = random.Random(seed)
    deadline = time.monotonic() + seconds
    yield from chance.sample(faults, len(faults))
    while True:
        for fault in chance.sample(faults, len(faults)):
            if time.monotonic() > deadline:
                return
            yield fault


def torture(
    rig: Rig, seed: int, faults: Iterable[Fault], calm: float = 1, timeout: float = 60
) -> list[Anomaly]:
    """Faults are about `calm` seconds apart. What does not move for `timeout` is stuck."""
    chance = random.Random(seed)
    stop = threading.Event()
    clients = [Client(rig, seed, number, stop) for number in range(CLIENTS)]
    for client in clients:
        client.start()
    try:
        for fault in faults:
            time.sleep(chance.uniform(0.5, 1.5) * calm)
            print(time.strftime("%T"), fault.__name__)
            fault(rig, chance)
        time.sleep(calm)
    finally:
        stop.set()
    poll(lambda: not any(client.is_alive() for client in clients), 120)

    anomalies = [anomaly for client in clients for anomaly in client.anomalies]
    anomalies += finish(rig, timeout)
    rig.db.sql("ANALYZE published, consumed, replayed")
    histories = [read_history(rig, topic) for topic in TOPICS]
    done = sum((client.done for client in clients), Counter())
    messages = sum(len(history.published) for history in histories)
    print(f"seed {seed}: {messages} messages; {dict(sorted(done.items()))}")
    assert messages, "nothing was published, so nothing is shown"
    return anomalies + [anomaly for history in histories for anomaly in check(history)]


def finish(rig: Rig, timeout: float) -> list[Anomaly]:
    """Consumes what is left, and waits for the broker to hear of it."""
    db = rig.db
    for gid in db.column("SELECT gid FROM pg_prepared_xacts"):
        db.sql("COMMIT PREPARED %s", gid)
    poll(lambda: not db.sql("SELECT 1 FROM published WHERE due > now()"))

    def unfinished(topic: str, kind: str) -> bool:
        take = record(f"pulsar.consume(NULL::{topic}_{kind}, 100000)") + " RETURNING 1"
        try:
            # What has failed together comes in small batches. A planted bug may repeat for ever.
            for _ in range(0 if kind == PIPED else 1000):
                if not db.sql(take, topic, kind):
                    break
            return db.value(f"SELECT EXISTS (TABLE {topic}_{kind})")
        except psycopg.Error as error:
            if not (error.sqlstate or "").startswith(EXPECTED):
                raise
            return True

    def settled() -> bool:
        nonlocal consumed, deadline, waiting
        waiting = [each for each in waiting if unfinished(*each)]
        if consumed != (consumed := db.value("SELECT count(*) FROM consumed")):
            deadline = time.monotonic() + timeout
        return not waiting or time.monotonic() > deadline

    def untold() -> list[tuple[str, str]]:
        broker = rig.brokers[0]
        return [(t, kind) for t, kind in SUBSCRIPTIONS if broker.backlog(rig.name(t), kind)]

    def unwell() -> list:
        return [
            *db.sql("SELECT DISTINCT 'outbox', topic FROM pulsar.outbox"),
            *db.sql("SELECT 'status', s::text FROM pulsar.status s WHERE state <> 'ok'"),
            *(("unacknowledged", each) for each in (untold() if rig.brokers else [])),
        ]

    consumed, deadline, waiting = -1, 0.0, SUBSCRIPTIONS
    poll(settled, 10 * timeout + 60)
    with suppress(TimeoutError):
        poll(lambda: not unwell(), timeout)
    return [Anomaly("stuck", f"{where}: {what}") for where, what in unwell()]


def read_history(rig: Rig, topic: str) -> History:
    """On a broker the witness is the official client, so that our reader cannot hide a fault."""
    db = rig.db
    rows = db.sql("SELECT id, lane, key, rank FROM published WHERE topic = %s", topic)
    if rig.brokers:
        stored = Outside(rig.brokers[0]).read_partitions(rig.name(topic))
        partitions = [[json.loads(message.data())["id"] for message in each] for each in stored]
    else:
        partitions = db.column(
            f"SELECT array_agg(id ORDER BY _position) FROM {topic} GROUP BY _partition"
        )
    subscriptions = {kind: read_consumption(rig, topic, kind) for kind in [*TYPES, PIPED]}
    return History(topic, {id_: Message(*rest) for id_, *rest in rows}, partitions, subscriptions)


def read_consumption(rig: Rig, topic: str, kind: str) -> Consumption:
    def ids(table: str, order: str = "id") -> list[int]:
        where = "topic = %s AND subscription = %s"
        return rig.db.column(f"SELECT id FROM {table} WHERE {where} ORDER BY {order}", topic, kind)

    ordered = ids("orderly", "arrival")
    unordered = Counter(ids("consumed") + ids("dead_lettered")) - Counter(ordered)
    backlog = rig.db.column(f"TABLE {topic}_{kind}")
    return Consumption(ordered, list(unordered.elements()), backlog, ids("blind"))
