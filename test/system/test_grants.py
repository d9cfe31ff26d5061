"""Grants across a dump, and what a server's owner can do."""

import psycopg
import pytest

from kit.database import Database


def test_grants_survive_a_dump_but_not_their_role(db, new_cluster):
    kept, dropped = f"{db.name}_kept", f"{db.name}_dropped"
    db.sql(f"CREATE ROLE {kept}; CREATE ROLE {dropped}")
    db.sql(
        "SELECT pulsar.grant_access('publish', 'a*', %s), pulsar.grant_access('read', 'a', %s)",
        kept,
        dropped,
    )
    gone = db.value("SELECT %s::regrole::oid", dropped)
    db.sql(f"DROP ROLE {dropped}")

    restored = Database.create(new_cluster(), extension=False)
    restored.sql(f"CREATE ROLE {kept}")
    db.restore_into(restored)

    assert restored.column("SELECT grantee::text FROM pulsar._grants") == [kept]
    assert restored.value("SELECT %s::regrole::oid", kept) not in (
        gone,
        db.value("SELECT %s::regrole::oid", kept),
    )
    restored.sql(f"SET ROLE {kept}; SELECT pulsar.publish('ab', 1)")


def test_owner_runs_everything_on_its_server(broker, db, topic):
    db.sql(f"CREATE ROLE {db.name}; GRANT USAGE ON FOREIGN DATA WRAPPER pulsar TO {db.name}")
    db.sql(f"GRANT CREATE ON SCHEMA public TO {db.name}; SET ROLE {db.name}")
    db.sql(
        """SELECT pulsar.connect(%s, %s, '{"default": false}', 'mine')""",
        broker.url,
        broker.admin_url,
    )
    db.sql("SELECT pulsar.create_subscription(%s, 's', server => 'mine')", topic)
    db.sql("SELECT pulsar.publish(%s, 1, server => 'mine')", topic)
    db.sql(
        "CREATE FOREIGN TABLE t (_value jsonb) SERVER mine OPTIONS (topic %s, subscription 's')",
        topic,
    )

    assert db.column("SELECT * FROM pulsar.consume(NULL::t)") == [1]
    assert db.column("SELECT DISTINCT server FROM pulsar.status") == ["mine"]
    assert db.sql("SELECT server, owner::text FROM pulsar.servers") == [("mine", db.name)]
    assert db.value("SELECT pulsar.admin_request('GET', 'clusters', server => 'mine')")
    assert db.value("SELECT pulsar.drop_topic(%s, server => 'mine')", topic)
    assert not db.value("SELECT pulsar.has_access('read', %s)", topic)
    db.sql("RESET ROLE")


@pytest.fixture
def tenant_db(db):
    """`db`, as a role that may do anything with the topics that begin with "own-"."""
    db.sql(f"CREATE ROLE {db.name}; SELECT pulsar.create_topic('owner')")
    db.sql(
        "SELECT pulsar.grant_access(p, 'own-*', %s) FROM unnest('{manage,read,publish}'::text[]) p",
        db.name,
    )
    db.sql(f"SET ROLE {db.name}")
    return db


def test_subscriptions_name_cannot_make_a_list_of_dead_letter_topics(tenant_db):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="comma"):
        tenant_db.sql(
            "SELECT pulsar.create_subscription('own-1', 'a,owner,b', policies => %s)",
            '{"dead_letter_topic": true}',
        )


def test_comment_in_a_pattern_hides_no_quantifier(tenant_db):
    assert tenant_db.value("SELECT pulsar.create_subscription('~own-(.*)', 's')")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        tenant_db.sql("SELECT pulsar.create_subscription('~own-(?#)?.*', 's')")


def test_grants_go_with_a_server_that_goes_with_its_owner(db):
    create = "CREATE SERVER far FOREIGN DATA WRAPPER pulsar OPTIONS (url 'pulsar://127.0.0.1:1')"
    db.sql(f"CREATE ROLE {db.name}; {create}; ALTER SERVER far OWNER TO {db.name}")
    db.sql("SELECT pulsar.grant_access('read', '*', %s, server => 'far')", db.name)
    db.sql(f"DROP OWNED BY {db.name}; {create}")
    assert db.sql("TABLE pulsar.grants") == []


def test_refused_change_of_the_default_holds_up_nobody(db):
    db.sql("CREATE SERVER far FOREIGN DATA WRAPPER pulsar OPTIONS (url 'pulsar://127.0.0.1:1')")
    db.sql(f"CREATE ROLE {db.name}; ALTER SERVER far OWNER TO {db.name}")
    db.session().sql("BEGIN; SELECT pulsar.publish('t', 1)")
    db.sql(f"SET ROLE {db.name}; SET lock_timeout = '1 s'")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        db.sql("SELECT pulsar.set_default_server('far')")
