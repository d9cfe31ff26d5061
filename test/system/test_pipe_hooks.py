"""A pipe's statements do what they would if they were typed, whatever else is loaded."""

import shutil
from pathlib import Path

import pytest

from kit.database import Database
from kit.host import ROOT, run
from kit.pipes import await_exactly, await_state, count, make_pipe, make_source, publish
from kit.polling import poll


@pytest.fixture
def hooked_db(scratch, new_cluster):
    run(ROOT / "scripts/build", "build/hooks.so")
    module = shutil.copy(ROOT / "build/hooks.so", scratch)
    Path(module).chmod(0o755)
    return Database.create(new_cluster(shared_preload_libraries=f"pg_stat_statements, {module}"))


def test_other_extensions_see_every_statement(hooked_db, topic):
    db = hooked_db
    db.sql("""
        CREATE EXTENSION pg_stat_statements;
        CREATE TABLE hyper (n int PRIMARY KEY);
        CREATE TABLE chunk (PRIMARY KEY (n)) INHERITS (hyper);
        CREATE TABLE guarded (n int)""")

    make_source(db, f"{topic}-h", "hyper_source")
    publish(db, f"{topic}-h", 1, 1000)
    db.sql("SELECT pulsar.create_pipe('h', 'hyper_source', 'hyper')")
    await_exactly(db, 1000, "hyper")
    assert count(db, "ONLY hyper") == 0

    db.sql("SELECT pulsar.drop_pipe('h')")
    db.sql("SELECT pulsar.create_pipe('h', 'hyper_source', 'hyper', mode => 'mirror')")
    db.sql("SELECT pulsar.publish(%s, NULL::text, key => '1000')", f"{topic}-h")
    poll(lambda: count(db, "hyper") == 999)

    make_source(db, f"{topic}-g", "guarded_source")
    publish(db, f"{topic}-g", 1, 20)
    db.sql("SELECT pulsar.create_pipe('g', 'guarded_source', 'guarded')")
    await_state(db, "blocked", "is guarded", pipe="g")
    assert count(db, "guarded") == count(db, "pulsar.dead_letters") == 0

    # Hooks that only observe see the rows, which are still written a page at a time.
    db.sql(f"ALTER DATABASE {db.name} SET pg_stat_statements.track = 'all'")
    db.sql("SELECT pulsar.drop_pipe('g'), pulsar.drop_pipe('h')")
    db.kill_worker()
    db.sql("SELECT pg_stat_statements_reset()")  # PostgreSQL 18 tells tables apart by alias
    make_pipe(db, topic)
    publish(db, topic, 1, 5000)
    await_exactly(db, 5000)
    ((rows, records),) = db.sql(
        "SELECT sum(rows), sum(wal_records) FROM pg_stat_statements"
        " WHERE query ~ '^INSERT INTO public.target'"
    )
    assert rows == 5000
    assert records < 500


def test_a_volatile_check_sees_the_earlier_rows(db, topic):
    make_pipe(db, topic)
    db.sql("""
        CREATE FUNCTION follows(int) RETURNS boolean LANGUAGE plpgsql
          AS 'BEGIN PERFORM nextval(''checks''); RETURN $1 = count(*) + 1 FROM target; END';
        CREATE SEQUENCE checks;
        ALTER TABLE target ADD CHECK (follows(n))""")
    publish(db, topic, 1, 20)
    await_exactly(db, 20)
    assert db.value("SELECT last_value FROM checks") == 20


def test_the_prepared_insert_follows_the_target(db, topic):
    make_pipe(db, topic)
    changes = [
        "ALTER TABLE target ADD note text DEFAULT 'old'",
        "ALTER TABLE target ALTER note SET DEFAULT 'new'",
        "ALTER TABLE target ALTER n TYPE numeric",
        "ALTER FOREIGN TABLE source ADD note text",
    ]
    for n, change in enumerate(changes, 1):
        db.sql(change)
        publish(db, topic, n, n)
        await_exactly(db, n)
    assert db.column("SELECT note FROM target ORDER BY n") == ["old", "new", "new", None]


def test_a_mirror_leaves_inheritance_children_alone(db, topic):
    make_source(db, topic)
    db.sql("""
        CREATE TABLE target (n int PRIMARY KEY);
        CREATE TABLE child () INHERITS (target);
        INSERT INTO target VALUES (1);
        INSERT INTO child VALUES (1);
        SELECT pulsar.create_pipe('p', 'source', 'target', mode => 'mirror')""")
    db.sql("SELECT pulsar.publish(%s, NULL::text, key => '1')", topic)
    poll(lambda: count(db, "ONLY target") == 0)
    assert count(db, "child") == 1
