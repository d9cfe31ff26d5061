"""The manual's limits that only a cluster has."""

from kit.answering import answering, http
from kit.broker import rest_name
from limit import Limit, Step, Subject, group
from limits import TOO_LARGE
from trial import expect

MESSAGES = 100
TOPIC = b'"persistent://public/default/topic-partition-12345",'


def partitions(s: Subject) -> Step:
    """The broker loads only the partitions that get a message. The topic has a namespace of its
    own, and is left there, since deleting it would take minutes."""
    broker, namespace = s.trial.broker, f"public/{s.db.name}-{s.name}"
    topic = f"persistent://{namespace}/t"
    broker.rest("PUT", f"namespaces/{namespace}")
    broker.rest("PUT", f"{rest_name(topic)}/partitions", s.size)
    s.db.connect(broker.url, broker.admin_url)
    send = "SELECT count(pulsar.publish(%s, n, n::text)) FROM generate_series(1, %s) n"

    def step() -> None:
        expect("messages", s.session.value(send, topic, MESSAGES), MESSAGES)
        s.flush()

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
