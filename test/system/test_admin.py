"""The admin functions, as a broker's own REST interface sees their effects."""

import threading
import urllib.error

import psycopg
import pytest

from kit.answering import answering, http
from kit.broker import rest_name
from kit.polling import poll


def test_create_and_drop(broker, broker_db, topic):
    db, space = broker_db, f"{topic}/space"
    name = f"persistent://{space}/a b+c%?é"
    db.sql("SELECT pulsar.create_tenant(%s), pulsar.create_namespace(%s)", topic, space)
    db.sql("SELECT pulsar.create_topic(%s, 2)", name)
    db.sql("SELECT pulsar.create_subscription(%s, s) FROM unnest('{x+y,x y,z%%}'::text[]) s", name)
    db.sql("SELECT pulsar.set_partitions(%s, 3)", name)
    assert topic in broker.rest("GET", "tenants")
    assert broker.rest("GET", f"namespaces/{topic}") == [space]
    assert broker.rest("GET", f"persistent/{space}/partitioned") == [name]
    assert broker.rest("GET", f"{rest_name(name)}/partitions")["partitions"] == 3
    owners = db.column("SELECT DISTINCT broker FROM pulsar.partitions(%s)", name)
    assert owners == [f"pulsar://127.0.0.1:{broker.port}"]  # and not a proxy

    db.sql("SELECT pulsar.drop_subscription(%s, s) FROM unnest('{x+y,z%%}'::text[]) s", name)
    assert broker.rest("GET", f"{rest_name(name)}/subscriptions") == ["x y"]
    db.sql("SELECT pulsar.drop_topic(%s)", name)
    assert broker.rest("GET", f"persistent/{space}/partitioned") == []
    db.sql("SELECT pulsar.drop_namespace(%s)", space)
    assert broker.rest("GET", f"namespaces/{topic}") == []
    db.sql("SELECT pulsar.drop_tenant(%s)", topic)
    assert topic not in broker.rest("GET", "tenants")


@pytest.mark.parametrize("level", ["namespace", "topic"])
def test_policies(broker, broker_db, topic, level):
    db, space = broker_db, f"public/{topic}"
    db.sql("SELECT pulsar.create_namespace(%s), pulsar.create_topic(%s, 2)", space, f"{space}/t")
    scope, path = (
        (space, f"namespaces/{space}")
        if level == "namespace"
        else (f"{space}/t", f"persistent/{space}/t")
    )
    policies = {
        "retention_time": "2 h",
        "retention_size": "1 GB",
        "message_ttl": "5 min",
        "deduplication": False,
        "backlog_quota": "10 MB",
        "backlog_quota_policy": "consumer_backlog_eviction",
        "compaction_threshold": "3 MB",
        "delete_when_inactive": True,
        "permissions": {"a b": ["consume", "produce"]},
    }
    deduplication = "deduplication" if level == "namespace" else "deduplicationEnabled"
    routes = [
        "retention",
        "messageTTL",
        deduplication,
        "backlogQuotaMap",
        "compactionThreshold",
        "inactiveTopicPolicies",
        "permissions",
    ]

    def own():
        return dict(
            db.sql("SELECT policy, value FROM pulsar.policies(%s) WHERE NOT inherited", scope)
        )

    db.set_policies(scope, **policies)
    retention, ttl, deduplicating, quota, threshold, inactive, permissions = (
        broker.rest("GET", f"{path}/{route}") for route in routes
    )
    assert retention == {"retentionTimeInMinutes": 120, "retentionSizeInMB": 1024}
    assert (ttl, deduplicating, threshold) == (300, False, 3 << 20)
    assert quota["destination_storage"]["limitSize"] == 10 << 20
    assert quota["destination_storage"]["policy"] == "consumer_backlog_eviction"
    assert inactive["deleteWhileInactive"] is True
    assert sorted(permissions["a b"]) == ["consume", "produce"]
    assert own() == policies

    db.set_policies(scope, **dict.fromkeys(policies))
    assert not any(broker.rest("GET", f"{path}/{route}") for route in routes)
    assert own() == {}


def test_refused_policy_leaves_no_topic(broker_db, topic):
    create = """SELECT pulsar.create_topic(
                  %s, 0, jsonb_build_object('retention_size', '1 MB', 'backlog_quota', %s))"""
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=f"(?s){topic}.*quota"):
        broker_db.sql(create, topic, "1 GB")
    assert broker_db.value(create, topic, "1 kB")


def test_outside_clients_need_force(broker, broker_db, outside, topic):
    broker_db.create_topic(topic)
    client = outside.client()
    try:
        client.subscribe(topic, "s")
        assert broker_db.sql("SELECT * FROM pulsar.subscriptions(%s)", topic) == [
            ("s", "exclusive", 0, 1)
        ]
        with pytest.raises(psycopg.errors.ObjectInUse, match=topic):
            broker_db.sql("SELECT pulsar.drop_topic(%s)", topic)
        assert broker_db.value("SELECT pulsar.drop_subscription(%s, 's', force => true)", topic)
    finally:
        client.close()
    assert broker_db.value("SELECT pulsar.drop_topic(%s, force => true)", topic)


def test_dropping_ends_a_wait_and_creates_nothing(engine, engine_db, request, topic):
    db, waiter, errors = engine_db, engine_db.session(), []
    db.create_topic(topic)

    def wait():
        try:
            waiter.sql("SELECT pulsar.receive(%s, 's', wait => '1 min')", topic)
        except psycopg.Error as error:
            errors.append(error.sqlstate)

    thread = threading.Thread(target=wait)
    thread.start()
    poll(lambda: db.value("SELECT consumers FROM pulsar.subscriptions(%s)", topic))
    db.sql("SELECT pulsar.drop_topic(%s)", topic)
    thread.join()

    assert errors == ["42704"]
    assert not db.sql("SELECT 1 FROM pulsar.topics() WHERE topic LIKE %s", f"%{topic}")
    if engine == "broker":
        with pytest.raises(urllib.error.HTTPError, match="404"):
            request.getfixturevalue("broker").stats(topic)


def test_admin_request(broker, broker_db, topic):
    def ask(method, path, body=None):
        return broker_db.value("SELECT pulsar.admin_request(%s, %s, %s)", method, path, body)

    assert ask("put", f"persistent/public/default/{topic}/partitions", "2") is None
    assert ask("GET", f"/admin/v2/persistent/public/default/{topic}/partitions")["partitions"] == 2
    assert ask("GET", "admin/v2/brokers/version") == broker.rest("GET", "brokers/version")
    with pytest.raises(psycopg.errors.UndefinedObject, match="missing"):
        ask("GET", "tenants/missing")
    for path in [
        "",
        "../x",
        "a/%2E%2e/b",
        "//127.0.0.1:1/x",
        "http://127.0.0.1:1/",
        "a b",
        "a#b",
        "a\r\nX: y",
    ]:
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="invalid path"):
            ask("GET", path)


@pytest.mark.slow
def test_requests_follow_a_topic_between_brokers(db, new_broker, topic):
    first = new_broker("--cluster")
    second = new_broker(join=first)
    db.connect(first.url, first.admin_url)
    db.create_topic(topic)
    first.move(topic, second)

    db.set_policies(topic, message_ttl="1 h")
    db.sql("SELECT pulsar.publish(%s, 1)", topic)
    assert db.value("SELECT broker FROM pulsar.partitions(%s)", topic) == second.url
    assert db.value("SELECT backlog FROM pulsar.subscriptions(%s)", topic) == 1
    assert second.rest("GET", f"{rest_name(topic)}/messageTTL") == 3600
    assert db.value("SELECT pulsar.drop_subscription(%s, 's')", topic)
    assert db.value("SELECT pulsar.drop_topic(%s)", topic)
    assert not [name for name in second.rest("GET", "persistent/public/default") if topic in name]


REPLIES = {
    "html": lambda: http(b"<html><body>Sign in</body></html>"),
    "html error": lambda: http(b"<html>\xff\x00</html>", 502),
    "empty": lambda: http(b""),
    "no answer": lambda: b"",
    "text": lambda: http(b"ok"),
    "huge": lambda: http(b"[" + b'"x",' * 9_000_000 + b"1]"),
    "deep": lambda: http(b"[" * 100_000 + b"]" * 100_000),
    "cut short": lambda: http(b'["public", ', length=100),
    "cut JSON": lambda: http(b'["public", '),
    "NUL": lambda: http(b"[]\x00x"),
    "bad UTF-8": lambda: http(b'["\xff"]'),
}


@pytest.mark.parametrize("kind", REPLIES)
def test_odd_reply_is_an_error(db, kind):
    with answering(db, REPLIES[kind]()):
        for call in "tenants(", "topics(", "stats('t', ", "policies('public/default', ":
            with pytest.raises(psycopg.OperationalError, match="could not") as raised:
                db.sql(f"SELECT pulsar.{call}server => 'odd')")
            assert raised.value.sqlstate in ("08006", "08P01")


def test_answer_past_the_limit_says_so(db):
    ask = "SELECT pulsar.admin_request('GET', 'tenants', server => 'odd')"
    with answering(db, http(b"[1]".ljust(32_000_000)), http(b"[1]".ljust(32_000_001))):
        assert db.value(ask) == [1]
        with pytest.raises(psycopg.OperationalError, match="longer than 32 MB"):
            db.sql(ask)


def test_topic_between_brokers_is_asked_for_again(db):
    """A real broker answers so only for a moment, as it unloads the topic."""
    unowned = http(b'{"reason": "Can\'t find owner for topic t"}', 412)
    ask = "SELECT pulsar.admin_request('GET', 'persistent/public/default/t/stats', server => 'odd')"
    with answering(db, unowned, unowned, http(b"[1]"), unowned):
        assert db.value(ask) == [1]
        db.sql("ALTER SERVER odd OPTIONS (connect_timeout '100 ms')")
        with pytest.raises(psycopg.errors.ConnectionFailure, match="find owner"):
            db.sql(ask)


@pytest.mark.parametrize(
    ("body", "sqlstate"),
    [
        (b'{"reason": "Client is not authorized to perform operation"}', "42501"),
        (b'{"message": "Authentication required", "status": "401"}', "28000"),
        (b"<html>Unauthorized to see this page</html>", "28000"),
    ],
)
def test_401_is_judged_by_its_form_and_not_its_words(db, body, sqlstate):
    with answering(db, http(body, 401)), pytest.raises(psycopg.Error) as raised:
        db.sql("SELECT pulsar.tenants('odd')")
    assert raised.value.sqlstate == sqlstate


def test_request_times_out_and_can_be_cancelled(db):
    with answering(db, None):
        with pytest.raises(psycopg.errors.QueryCanceled):
            db.sql("SET LOCAL statement_timeout = '100 ms'; SELECT pulsar.tenants('odd')")
        db.sql("ALTER SERVER odd OPTIONS (request_timeout '100 ms')")
        with pytest.raises(psycopg.errors.ConnectionFailure, match="timed out"):
            db.sql("SELECT pulsar.tenants('odd')")
