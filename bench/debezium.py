"""Checks the envelope "debezium" against Debezium: what it writes must read back as the table."""

import argparse
import os
import sys
from contextlib import ExitStack
from pathlib import Path

from kit.cluster import forget_other_servers
from kit.host import ROOT, run, unwind_on_signals
from kit.polling import poll
from rig import Rig
from trial import Trial

# Each type, with a value for each of four rows.
SAMPLES: dict[str, tuple[str | None, ...]] = {
    "boolean": ("t", "f", None, "t"),
    "smallint": ("1", "-32768", None, "0"),
    "bigint": ("9223372036854775807", "-1", None, "0"),
    "real": ("1.5", "-1e30", None, "NaN"),
    "float8": ("0.1", "1e-300", None, "-Infinity"),
    "numeric(12,2)": ("9.50", "-1234567890.12", None, "0"),
    "numeric(30,0)": ("123456789012345678901234567890", "-129", None, "128"),
    "numeric": ("1.23", "-0.000000000000000000001", None, "100000"),
    "money": ("12.34", "-0.01", None, "0"),
    "text": ('é😀"\\\n', "", None, "1234"),
    "char(3)": ("a", "abc", None, ""),
    "bytea": ("\\x00ff", "", None, "abc"),
    "uuid": ("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", None, None, None),
    "json": ('{"a": [1, 2]}', '"text"', None, "1"),
    "jsonb": ('{"a": "é"}', '"{}"', None, "[]"),
    "date": ("2026-01-02", "1969-12-31", "-infinity", "infinity"),
    "time(3)": ("01:02:03.456", "00:00", None, "23:59:59.999"),
    "time": ("01:02:03.456789", "00:00", None, "23:59:59.999999"),
    "timetz": ("01:02:03.5+00", "23:00+00", None, None),
    "timestamp(0)": ("2026-01-02 03:04:05", "1970-01-01 00:00:01", None, "infinity"),
    "timestamp": ("2026-01-02 03:04:05.678901", "1901-01-01 00:00:00.000001", None, "-infinity"),
    "timestamptz": ("2026-01-02 03:04:05.678901+02", "1969-07-20 20:17+00", None, "infinity"),
    "interval": ("26:03:04.5", "-00:00:01", None, "0"),
    "inet": ("10.0.0.1/8", "::1", None, None),
    "int4range": ("[1,5)", "empty", None, None),
    "int[]": ("{1,NULL,3}", "{}", None, None),
    "text[]": ('{a,"b c"}', "{}", None, None),
    "numeric(5,2)[]": ("{1.50,-2.25}", "{}", None, None),
    "date[]": ("{2026-01-02}", "{}", None, None),
    "timestamp[]": ('{"2026-01-02 03:04:05.678901"}', "{}", None, None),
    "jsonb[]": ('{"{\\"a\\": 1}"}', "{}", None, None),
}
NAMES = [f"c{i}" for i in range(len(SAMPLES))]
COLUMNS = ", ".join(f"{name} {type}" for name, type in zip(NAMES, SAMPLES, strict=True))
ROW = f"ROW({', '.join(NAMES)})::text"

VARIANTS = {
    "schema": ["converter.schemas.enable=true"],
    "bare": ["converter.schemas.enable=false"],
    "schema-strings": [
        "converter.schemas.enable=true",
        "decimal.handling.mode=string",
        "interval.handling.mode=string",
        "time.precision.mode=isostring",
    ],
    "schema-nanoseconds": ["converter.schemas.enable=true", "time.precision.mode=nanoseconds"],
}


def check(trial: Trial, settings: list[str], show: bool) -> bool:
    """The rows are read once by Debezium's snapshot, and once more as they are inserted."""
    db = trial.db
    db.sql(f"CREATE EXTENSION pulsar; CREATE TABLE samples (id int PRIMARY KEY, {COLUMNS})")
    rows = list(zip(*SAMPLES.values(), strict=True))
    for number, row in enumerate(rows):
        db.sql(f"INSERT INTO samples VALUES (%s{', %s' * len(row)})", number, *row)

    home = os.environ.get("JAVA_HOME")
    engine = trial.spawn(
        Path(home, "bin/java") if home else "java",
        *("-XX:TieredStopAtLevel=1", "-cp", f"{trial.rig.peers['debezium']}/jars/*"),
        ROOT / "bench/Capture.java",
        f"database.port={trial.rig.cluster.port}",
        f"database.dbname={db.name}",
        "table.include.list=public.samples",
        *settings,
        quiet=True,
    )
    poll(trial.is_replicating, timeout=120)
    db.sql(f"INSERT INTO samples SELECT id + 10, {', '.join(NAMES)} FROM samples")
    db.sql("UPDATE samples SET c0 = NOT c0 WHERE id = 10")
    expected = db.sql(f"""
        SELECT 'r', id, {ROW} FROM samples WHERE id < 10 UNION ALL
        SELECT 'c', id + 10, {ROW} FROM samples WHERE id < 10 UNION ALL
        SELECT 'u', id, {ROW} FROM samples WHERE id = 10""")
    db.sql("DELETE FROM samples WHERE id = 11")
    expected += [("d", 11, f"({',' * (len(NAMES) - 1)})")] * 2  # the second is a tombstone

    db.create_topic("changes")
    assert engine.stdout
    for _ in expected:
        parts = engine.stdout.readline().split()
        key, value = (None if part == "-" else bytes.fromhex(part).decode() for part in parts)
        if show:
            print(key, value)
        db.sql("SELECT pulsar.publish('changes', %s::text, %s::text)", value, key)

    db.foreign_table(
        "changes", f"_op text, id int, {COLUMNS}", topic="changes", envelope="debezium"
    )
    differences = set(db.sql(f"SELECT _op, id, {ROW} FROM changes")) ^ set(expected)
    for difference in sorted(differences):
        print(*difference)
    return not differences


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--show", action="store_true", help="print Debezium's messages")
    parser.add_argument("only", nargs="*", help=f"some of {', '.join(VARIANTS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.only) - set(VARIANTS):
        parser.error(f"unknown variant {unknown.pop()}")
    forget_other_servers()
    unwind_on_signals()

    failed = False
    with ExitStack() as stack:
        rig = Rig(stack, 1, {"debezium": Path(run(ROOT / "bench/prepare", "debezium"))})
        for name in arguments.only or VARIANTS:
            with ExitStack() as ending:
                same = check(Trial(ending, rig), VARIANTS[name], arguments.show)
            print(f"{name}: {'the same' if same else 'DIFFERENT'}")
            failed |= not same
    sys.exit(failed)


if __name__ == "__main__":
    main()
