"""How long after an official client's our traffic is back, once a fault is mended."""

import random
import time
from contextlib import suppress
from typing import Self

import pulsar

from kit.outside import Outside
from kit.polling import poll
from torture.faults import Fault
from torture.rig import PIPED, TOPICS, Rig

MOVING = """
    SELECT count(*) FROM pulsar.status
    WHERE last_progress_at > %s AND (kind = 'publish' OR subscription = %s AND pipe LIKE '%%1')"""


class Recovery:
    """The official client stays connected throughout, by the same way as ours."""

    def __init__(self, rig: Rig) -> None:
        self.delays: list[tuple[float, str]] = []  # and the fault's name
        self._rig = rig
        self._client = self._producer = None

    def __enter__(self) -> Self:
        if self._rig.brokers:
            self._client = Outside(self._rig.brokers[0], self._rig.proxy.url).client()
            self._producer = self._client.create_producer(
                self._rig.name("witness"), send_timeout_millis=90_000
            )
        return self

    def __exit__(self, *_: object) -> None:
        if self._client:
            with suppress(pulsar.PulsarException):
                self._client.close()

    def timing(self, fault: Fault) -> Fault:
        """Traffic is back when every topic has been shipped to, and its pipes have consumed."""

        def timed(rig: Rig, chance: random.Random) -> None:
            fault(rig, chance)
            mended = rig.db.value("SELECT clock_timestamp()")
            if self._producer:
                self._producer.send(b"")
            start = time.monotonic()
            poll(lambda: rig.db.value(MOVING, mended, PIPED) == 2 * len(TOPICS))
            self.delays.append((round(time.monotonic() - start, 1), fault.__name__))

        timed.__name__ = fault.__name__
        return timed
