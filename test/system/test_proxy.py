"""Pulsar's own proxy, in front of a broker with authorization, a low size limit and a filter."""

import os
import zipfile
from contextlib import closing
from pathlib import Path

import pulsar
import pytest
from psycopg import errors

from kit.broker import rest_name
from kit.host import ROOT, run
from kit.polling import poll
from kit.proxy import Proxy

pytestmark = [pytest.mark.slow, pytest.mark.clusters]

LIMIT = 1 << 20
PUBLISH = "SELECT pulsar.publish(%s, %s::bytea)"
READ = "SELECT payload FROM pulsar.read(%s)"


def build_filter(directory, classpath):
    """Packs RejectMarked.java as the archive that a broker loads."""
    home = os.environ.get("JAVA_HOME")
    javac = Path(home, "bin/javac") if home else "javac"
    source = ROOT / "test/system/RejectMarked.java"
    run(javac, "-proc:none", "-cp", classpath, "-d", directory, source)
    with zipfile.ZipFile(directory / "reject.nar", "w") as archive:
        archive.mkdir("META-INF/bundled-dependencies")
        archive.mkdir("META-INF/services")
        archive.write(directory / "RejectMarked.class", "RejectMarked.class")
        archive.writestr(
            "META-INF/services/entry_filter.yml", "name: reject\nentryFilterClass: RejectMarked\n"
        )


@pytest.fixture(scope="module")
def broker(running_broker, scratch):
    filters = scratch / "filters"
    filters.mkdir()
    build_filter(filters, run(ROOT / "test/broker/broker", "classpath", filters))
    settings = {
        "maxMessageSize": LIMIT,
        "entryFilterNames": "reject",
        "entryFiltersDirectory": filters,
        "narExtractionDirectory": filters,
    }
    options = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    with running_broker("--proxy", "--secure", *options) as broker:
        broker.grant("app", "produce", "consume")
        yield broker


@pytest.fixture
def connect(db, broker):
    return lambda **options: db.connect(
        broker.tls_url, broker.https_url, tls_ca_file=broker.ca_file, **options
    )


def test_new_topic_ships(db, broker, connect, topic):
    connect(user="app", password=broker.password_file.read_text().strip())
    db.sql(PUBLISH, topic, b"hello")
    assert db.column(READ, topic) == [b"hello"]


def test_refusals_keep_their_meaning(db, broker, connect, topic):
    with pytest.raises(errors.InvalidAuthorizationSpecification):
        connect(token=broker.admin_token[:-4])

    connect(token=broker.admin_token)
    for name in topic, f"public/missing/{topic}", f"missing/default/{topic}":
        with pytest.raises(errors.UndefinedObject, match="does not exist"):
            db.sql(READ, name)

    broker.create_topic(topic)
    connect(token=broker.token("nobody"))
    with pytest.raises(errors.InsufficientPrivilege, match="denied permission") as caught:
        db.sql(READ, topic)
    assert "reqId" not in str(caught.value)
    with pytest.raises(errors.InsufficientPrivilege):
        db.sql("SELECT pulsar.create_tenant('forbidden')")
    db.sql(PUBLISH, topic, b"waits")
    poll(lambda: "denied permission" in db.last_error())


def test_size_limit_is_the_brokers(db, broker, connect, topic):
    large = os.urandom(2 * LIMIT + 200_000)
    connect(token=broker.admin_token)
    db.create_topic(topic)
    with pytest.raises(errors.ProgramLimitExceeded):
        db.sql(PUBLISH, topic, large)
    db.set_policies(topic, chunking=True)
    db.sql(PUBLISH, topic, large)
    assert db.column(READ, topic) == [large]


def test_message_committed_before_the_limit_was_known_ships(db, broker, connect, topic):
    large = os.urandom(2 * LIMIT)
    connect(token=broker.token("newcomer"))
    db.sql(PUBLISH, topic, large)
    broker.grant("newcomer", "produce", "consume")
    poll(lambda: not db.sql("TABLE pulsar.outbox"))
    assert db.column(READ, topic) == [large]


@pytest.mark.parametrize("keys", ["aar", "raa", "rr", "rarrar"])
def test_read_ends_whatever_a_filter_rejects(db, broker, connect, topic, keys):
    connect(token=broker.admin_token)
    db.create_topic(topic)
    for n, key in enumerate(keys):
        marked = "reject" if key == "r" else "accept"
        db.sql("SELECT pulsar.publish(%s, %s::bytea, key => %s)", topic, b"%d" % n, marked)
        db.flush()
    accepted = [b"%d" % n for n, key in enumerate(keys) if key == "a"]
    assert db.column(READ, topic) == accepted
    assert db.column("SELECT payload FROM pulsar.receive(%s, 's', 10)", topic) == accepted


@pytest.mark.parametrize("has_admin_url", [True, False], ids=["admin_url", "no admin_url"])
@pytest.mark.parametrize("key", ["reject", "accept"])
def test_resending_past_a_filter(db, broker, topic, key, has_admin_url):
    """One entry is stored with no receipt, and one is lost. Another client's is hidden too."""

    def publish(key):
        db.sql("SELECT pulsar.publish(%s, 'x', key => %s)", topic, key)

    broker.create_topic(topic)
    with closing(Proxy(broker.port)) as faulty:
        faulty.open()
        admin_url = broker.admin_url if has_admin_url else None
        db.connect(faulty.url, admin_url, token=broker.token("app"))
        publish("accept")
        db.flush()
        faulty.hold_receipts()
        publish(key)
        poll(lambda: broker.received(topic) == 2)
        faulty.hold_sends()
        publish("accept")
        poll(lambda: db.value("SELECT count(*) FROM pulsar._claims") == 2)
        token = pulsar.AuthenticationToken(broker.admin_token)
        with closing(pulsar.Client(broker.url, authentication=token)) as client:
            client.create_producer(topic).send(b"x", partition_key="reject")
        faulty.cut()
        faulty.release()
        db.flush()

    twice = key == "reject" and not has_admin_url
    entries = broker.rest("GET", f"{rest_name(topic)}/internalStats")["numberOfEntries"]
    assert entries == 5 + twice  # with the marker
    guarantee = db.value("SELECT guarantee FROM pulsar.status WHERE kind = 'publish'")
    assert guarantee == ("at least once" if twice else "exactly once")


def test_broker_that_is_down_behind_the_proxy(db, broker, connect, topic):
    connect(token=broker.admin_token)
    db.create_topic(topic)
    db.sql("ALTER SERVER cluster OPTIONS (connect_timeout '3 s')")
    broker.stop()
    db.sql(PUBLISH, topic, b"waited")
    with pytest.raises(errors.ConnectionFailure):
        db.sql(READ, f"{topic}-other")
    poll(
        lambda: db.column("SELECT state FROM pulsar.status WHERE kind = 'publish'") == ["retrying"]
    )
    broker.start()
    db.flush()
    assert db.column(READ, topic) == [b"waited"]
