"""A table that pgbench keeps changing, in which every new version of a row has a higher number."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from kit.database import Database
from kit.polling import poll

COLUMNS = "id bigint PRIMARY KEY, version bigint NOT NULL, note text"

# A key is drawn from twice as many as there are rows, so about half are free. The advisory locks
# keep writers from each other's keys, so that none fails and versions are drawn in commit order.
SCRIPT = r"""
\set a random(1, 2 * :rows)
\set b random(1, 2 * :rows)
\set action random(1, 10)
BEGIN;
SELECT pg_advisory_xact_lock(least(:a, :b)), pg_advisory_xact_lock(greatest(:a, :b));
\if :action <= 2
INSERT INTO accounts VALUES (:a, nextval('versions'), 'inserted') ON CONFLICT DO NOTHING;
\elif :action <= 4
DELETE FROM accounts WHERE id = :a;
\elif :action <= 6
UPDATE accounts SET id = :b, version = nextval('versions')
  WHERE id = :a AND NOT EXISTS (SELECT FROM accounts WHERE id = :b);
\else
UPDATE accounts SET version = nextval('versions'), note = 'updated' WHERE id IN (:a, :b);
\endif
\if :action = 10
ROLLBACK;
\else
COMMIT;
\endif
"""


def fill(db: Database, rows: int) -> None:
    """Makes the table `accounts`, with the even keys."""
    db.sql(f"CREATE SEQUENCE versions; CREATE TABLE accounts ({COLUMNS})")
    db.sql("INSERT INTO accounts SELECT 2 * g, 0, md5(g::text) FROM generate_series(1, %s) g", rows)


@contextmanager
def churning(db: Database, rows: int) -> Iterator[subprocess.Popen[bytes]]:
    """Runs pgbench until the block ends or the server does."""
    script = db.cluster.directory.parent / f"{db.name}.pgbench"
    script.write_text(SCRIPT)
    command = [db.cluster.bindir / "pgbench", "-n", "-c3", "-T120", f"-Drows={rows}", "-f", script]
    with subprocess.Popen([*map(str, command), db.dsn], stdout=subprocess.DEVNULL) as pgbench:
        try:
            yield pgbench
        finally:
            pgbench.kill()


def await_changes(db: Database, count: int) -> None:
    drawn = "SELECT last_value FROM versions"
    until = db.value(drawn) + count
    poll(lambda: db.value(drawn) >= until)


def await_quiet(db: Database) -> None:
    """A backend can commit after its pgbench is gone."""
    poll(lambda: not db.sql("SELECT 1 FROM pg_stat_activity WHERE application_name = 'pgbench'"))
