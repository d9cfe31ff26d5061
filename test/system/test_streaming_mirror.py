"""A table under load is mirrored through a broker into another server, and both servers crash."""

import pytest

from kit import churn
from kit.database import Database
from kit.polling import poll

ROWS = 100_000
DIGEST = "SELECT count(*), md5(string_agg(a::text, '' ORDER BY id)) FROM accounts a"


@pytest.mark.parametrize("envelope", ["none", "debezium"])
def test_the_mirror_ends_identical(new_cluster, broker, topic, envelope):
    source, copy = (Database.create(new_cluster(shared_preload_libraries="pulsar")) for _ in "ab")
    source.connect(broker.url, broker.admin_url)
    copy.connect(broker.url, broker.admin_url)
    source.create_topic(topic, partitions=3)
    churn.fill(source, ROWS)
    copy.sql(f"CREATE TABLE accounts ({churn.COLUMNS})")
    columns = "id bigint, version bigint, note text"
    copy.foreign_table("changes", columns, topic=topic, subscription="s", envelope=envelope)
    copy.sql("SELECT pulsar.create_pipe('mirror', 'changes', 'accounts', mode => 'mirror')")

    def copied():
        return copy.value("SELECT count(*) FROM accounts")

    # A locked row that pgbench never touches keeps the backfill from ending before the crash.
    source.sql("INSERT INTO accounts VALUES (0, 0, 'held')")
    source.sql("INSERT INTO accounts SELECT -g, 0, 'late' FROM generate_series(1, %s) g", ROWS // 2)
    source.session().sql("BEGIN; SELECT FROM accounts WHERE id = 0 FOR UPDATE")

    with churn.churning(source, ROWS):
        churn.await_changes(source, 100)
        publish = "SELECT pulsar.publish_table('accounts', %s, envelope => %s, backfill => true)"
        source.sql(publish, topic, envelope)
        poll(lambda: copied() > ROWS / 20)
        copy.cluster.crash()
        assert source.value("SELECT backfilling FROM pulsar.published_tables")
        source.cluster.crash()
    source.cluster.start()
    copy.cluster.start()

    with churn.churning(source, ROWS) as pgbench:
        source.kill_worker()
        before = copied()
        poll(lambda: copied() != before)
        copy.kill_worker()
        source.flush()
        churn.await_changes(source, 500)
        assert pgbench.poll() is None
    churn.await_quiet(source)

    source.flush()
    poll(lambda: broker.backlog(topic, "s") == 0, timeout=120)
    assert copy.sql(DIGEST) == source.sql(DIGEST)
    assert copy.sql("TABLE pulsar.dead_letters") == []
