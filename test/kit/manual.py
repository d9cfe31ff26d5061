"""Running the SQL of the manual."""

import re
import tempfile
from decimal import Decimal
from pathlib import Path

from kit.cluster import Cluster
from kit.database import Database


def run_page(db: Database, page: Path) -> str:
    """Runs the page's SQL blocks in psql, and returns what they print."""
    with tempfile.NamedTemporaryFile("w") as script:
        script.writelines(re.findall(r"```sql\n(.*?)```", page.read_text(), re.S))
        script.flush()
        return db.cluster.client("psql", "-Xv", "ON_ERROR_STOP=1", "-f", script.name, db.dsn)


def check_quick_start(cluster: Cluster, directory: Path) -> None:
    """Runs the directory's README.md in a new database."""
    db = Database.create(cluster, extension=False)

    output = run_page(db, directory / "README.md")

    assert "29.50" in output
    assert db.sql("TABLE invoices ORDER BY 1") == [(1, Decimal("9.5")), (2, 20)]
    assert db.sql("TABLE billing") == []
    db.drop()
