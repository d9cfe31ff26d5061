"""The official Python client, as the producer and consumer outside the database."""

from collections.abc import Iterable
from typing import Any

import pulsar

from kit.broker import Broker

TIMEOUT_MS = 30_000


class Outside:
    def __init__(self, broker: Broker, url: str | None = None) -> None:
        self.broker = broker
        self.url = url or broker.url

    def client(self) -> Any:
        """Returns a new client, for the caller to close. An old one could be backing off."""
        return pulsar.Client(self.url, logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))

    def produce(self, topic: str, messages: Iterable[dict[str, Any]], **options: Any) -> None:
        """Each message is the arguments of a send(); the options are create_producer()'s."""
        results: list[Any] = []
        client = self.client()
        try:
            producer = client.create_producer(topic, block_if_queue_full=True, **options)
            for message in messages:
                producer.send_async(callback=lambda result, _: results.append(result), **message)
            producer.flush()
        finally:
            client.close()
        assert set(results) == {pulsar.Result.Ok}

    def read_partitions(self, topic: str) -> list[list[Any]]:
        """Returns all that each partition holds now, and acknowledges nothing."""
        client = self.client()
        try:
            return [read_to_end(client, name) for name in self.broker.partitions(topic)]
        finally:
            client.close()

    def read(self, topic: str) -> list[Any]:
        return [message for partition in self.read_partitions(topic) for message in partition]


def read_to_end(client: Any, partition: str) -> list[Any]:
    reader = client.create_reader(partition, pulsar.MessageId.earliest)
    messages = []
    while reader.has_message_available():
        messages.append(reader.read_next(TIMEOUT_MS))
    reader.close()
    return messages
