"""The manual's limits that only a cluster has."""

from contextlib import suppress

import psycopg

from kit.answering import answering, http
from kit.broker import rest_name
from kit.polling import poll
from limit import Limit, Step, Subject, group
from limits import TOO_LARGE
from trial import HANG, expect

MESSAGES = 100
TOPIC = b'"persistent://public/default/topic-partition-12345",'


def partitions(s: Subject) -> Step:
    """Of a topic that it creates by a policy, the broker makes only the partitions that are used.
    The topic is left in a namespace of its own, since deleting it would take minutes."""
    broker, namespace = s.trial.broker, f"public/{s.db.name}-{s.name}"
    topic = f"persistent://{namespace}/t"
    broker.rest("PUT", f"namespaces/{namespace}")
    policy = {
        "allowAutoTopicCreation": True,
        "topicType": "partitioned",
        "defaultNumPartitions": s.size,
    }
    broker.rest("POST", f"namespaces/{namespace}/autoTopicCreation", policy)
    created = broker.rest("GET", f"{rest_name(topic)}/partitions?checkAllowAutoCreation=true")
    expect("partitions", created["partitions"], s.size)
    broker.rest("DELETE", f"namespaces/{namespace}/autoTopicCreation")  # before its system topic
    s.db.connect(broker.url, broker.admin_url)
    send = "SELECT count(pulsar.publish(%s, n, n::text)) FROM generate_series(1, %s) n"

    def flush() -> bool:
        """A flush gives the reason for a stall only at its timeout."""
        with suppress(psycopg.errors.ConnectionFailure):
            return bool(s.db.sql("SELECT pulsar.flush('1 s')"))
        return False

    def step() -> None:
        expect("messages", s.session.value(send, topic, MESSAGES), MESSAGES)
        poll(flush, HANG)

    return step


def answer(s: Subject) -> Step:
    """A list of topics, which is padded to the size."""
    count = (s.size - 4) // len(TOPIC)
    body = (b"[" + TOPIC * count + b'""]').ljust(s.size)
    s.trial.enter(answering(s.db, http(body), name=s.name))
    request = "pulsar.admin_request('GET', 'persistent/public/default', server => '@')"
    return s.query(f"SELECT jsonb_array_length({request})", count + 1)


GROUPS = [
    group(
        "cluster",
        [
            Limit("answer", answer, 32_000_000, "08", 3, 300),
            Limit("partitions", partitions, 65_536, TOO_LARGE, 3),
        ],
    )
]
