"""The manual agrees with the product."""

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


PUBLIC_OBJECTS = """
    SELECT o.name, obj_description(d.objid, d.classid::regclass::name)
    FROM pg_depend d, pg_identify_object_as_address(d.classid, d.objid, 0) a,
         LATERAL (SELECT a.object_names[cardinality(a.object_names)]) o (name)
    WHERE d.refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pulsar') AND d.deptype = 'e'
      AND a.type IN ('function', 'procedure', 'view', 'table') AND NOT starts_with(o.name, '_')"""


def test_every_public_object_has_a_comment(db):
    objects = db.sql(PUBLIC_OBJECTS)
    assert {"publish", "send", "status"} <= {name for name, _ in objects}
    assert [name for name, comment in objects if not comment] == []


def test_every_public_object_and_setting_is_in_the_manual(db):
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    db.sql("LOAD 'pulsar'")
    settings = db.column("SELECT name FROM pg_settings WHERE starts_with(name, 'pulsar.')")
    assert settings
    names = [name for name, _ in db.sql(PUBLIC_OBJECTS)] + settings
    assert [name for name in names if not re.search(rf"\b{name}[(`]", manual)] == []


def test_links_lead_to_files():
    pages = [ROOT / "README.md", ROOT / "bench/README.md", *(ROOT / "docs").glob("*.md")]
    links = [
        page.parent / target
        for page in pages
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    ]
    assert links
    assert [link for link in links if not link.exists()] == []
