"""The rows that every case moves: orders of about 162 bytes as JSON."""

from pathlib import Path

from kit.session import Session

COLUMNS = """id bigint, customer_id int, status text, total numeric(12,2), placed_at timestamptz,
             note text"""

INSERT_ONE = """INSERT INTO orders
    VALUES (1, (random() * 10000)::int, 'new', 9.5, now(),
            md5(random()::text) || ' left at the door')"""

# The payload of a latency probe: the time just before its commit.
NOW = "extract(epoch FROM clock_timestamp())::text"
PROBES_A_SECOND = 200


def insert(table: str, n: int) -> str:
    return f"""INSERT INTO {table}
        SELECT g, (g * 7919::bigint % 10000)::int, (ARRAY['new', 'paid', 'shipped'])[g % 3 + 1],
               g % 100000 / 100.0, timestamptz '2026-01-01 00:00+00' + g * interval '1 s',
               md5(g::text) || ' left at the door'
        FROM generate_series(1, {n}) g"""


def create(template: Session, files: Path, n: int) -> None:
    """Makes `orders`, empty; and `source` and `messages`, as tables and as files for COPY."""
    template.sql(f"""
        CREATE TABLE orders ({COLUMNS});
        CREATE TABLE source ({COLUMNS});
        {insert("source", n)};
        CREATE TABLE messages AS
          SELECT customer_id::text AS key, row_to_json(s)::text AS payload FROM source s;
        COPY source TO '{files}/source';
        COPY messages TO '{files}/messages'""")
    template.sql("VACUUM (FREEZE, ANALYZE)")
