"""Running the SQL of the manual."""

import re
import tempfile
from decimal import Decimal
from itertools import takewhile
from pathlib import Path

from kit.broker import Broker
from kit.cluster import Cluster
from kit.database import Database

BROKER_URL, ADMIN_URL = "pulsar://broker:6650", "http://broker:8080"  # as the pages have them


def sql_blocks(page: Path) -> tuple[list[str], list[str]]:
    """Returns those before the first that names a broker, and the rest."""
    blocks = re.findall(r"```sql\n(.*?)```", page.read_text(), re.S)
    embedded = list(takewhile(lambda block: BROKER_URL not in block, blocks))
    return embedded, blocks[len(embedded) :]


def run_blocks(db: Database, blocks: list[str], broker: Broker | None = None) -> str:
    """Runs them in psql, and returns what they print."""
    text = "".join(blocks)
    if broker:
        text = text.replace(BROKER_URL, broker.url).replace(ADMIN_URL, broker.admin_url)
    assert "://broker" not in text
    with tempfile.NamedTemporaryFile("w") as script:
        script.write(text)
        script.flush()
        return db.cluster.client("psql", "-Xv", "ON_ERROR_STOP=1", "-f", script.name, db.dsn)


def run_page(db: Database, page: Path) -> str:
    """Runs the part that needs no broker."""
    return run_blocks(db, sql_blocks(page)[0])


def check_quick_start(cluster: Cluster, directory: Path) -> None:
    """Runs the directory's README.md in a new database."""
    db = Database.create(cluster, extension=False)

    output = run_page(db, directory / "README.md")

    assert "29.50" in output
    assert db.sql("TABLE invoices ORDER BY 1") == [(1, Decimal("9.5")), (2, 20)]
    assert db.sql("TABLE billing") == []
    db.drop()
