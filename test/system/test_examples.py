"""Runs each file of examples/, but for the job queue: test_pipes.py has that."""

import sys

import pytest

from kit import java
from kit.database import Database
from kit.host import ROOT, run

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


# What both clients print.
BOUND = """\
stored as MESSAGE
job 7 from web: resize
job 8 from web: crop
invoiced 1: 9.50
invoiced 2: 20.00"""


def check_client(db, output):
    sent = db.value("SELECT max(message_id) FROM pulsar.read('jobs') WHERE key = '8'")
    assert output == BOUND.replace("MESSAGE", sent)
    assert db.sql("SELECT * FROM pulsar.read('jobs', 'workers')") == []
    assert db.sql("TABLE billing") == []
    assert db.column("SELECT id FROM invoices ORDER BY 1") == [1, 2]


def test_psycopg(db):
    check_client(db, run(sys.executable, ROOT / "examples/client.py", db.dsn))


def test_jdbc(new_cluster):
    db = Database.create(new_cluster(listen_addresses="127.0.0.1"))  # the driver has only TCP
    driver = run(ROOT / "scripts/unpack", "libpostgresql-jdbc-java") + "/usr/share/java/*"
    url = f"jdbc:postgresql://127.0.0.1:{db.cluster.port}/{db.name}?user=postgres"
    check_client(db, run(*java.launch(ROOT / "examples/Client.java", driver, url)))
