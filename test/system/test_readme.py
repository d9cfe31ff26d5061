"""The README's quick start, on a stock server."""

import re
from decimal import Decimal

from kit.database import Database
from kit.host import ROOT


def test_quick_start(cluster, tmp_path):
    [block] = re.findall(r"```sql\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "start.sql").write_text(block)
    db = Database.create(cluster, extension=False)

    output = cluster.client("psql", "-Xv", "ON_ERROR_STOP=1", "-f", tmp_path / "start.sql", db.dsn)

    assert "29.50" in output
    assert db.sql("TABLE invoices ORDER BY 1") == [(1, Decimal("9.5")), (2, 20)]
    assert db.sql("TABLE billing") == []
    db.drop()
