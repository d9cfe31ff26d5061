"""Runs each file of examples/ on both engines, but for the job queue: test_pipes.py has that."""

import pytest

from kit.host import ROOT

EXAMPLES = {path.stem for path in ROOT.glob("examples/*.sql")} - {"job_queue"}

# Lines that each must print, one after another.
SHOWN = {
    "demo": ["1|ada|9.50", "2|bob|20.00", "3|ada|4.25", "4|cyd|13.00", "0"],
    "mirror": ["1|ada|70", "20|bob|50"],
    "outbox": ['17|Placed|{"total": 9.50}', '17|Paid|{"method": "card"}'],
}


@pytest.mark.parametrize("name", sorted(EXAMPLES))
def test_example(engine, engine_db, topic, name):
    db = engine_db
    if engine == "broker":  # where other tests could have used the same names
        db.sql("SELECT pulsar.create_namespace(%s)", f"public/{topic}")
        db.sql("ALTER SERVER cluster OPTIONS (ADD namespace %s)", f"public/{topic}")
    file = ROOT / f"examples/{name}.sql"
    output = db.cluster.client("psql", "-XAtq", "-vON_ERROR_STOP=1", "-f", file, db.dsn)
    assert "\n".join(SHOWN[name]) in output
