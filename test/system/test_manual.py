"""The manual agrees with the product."""

import re
from decimal import Decimal

from kit.database import Database
from kit.host import ROOT
from kit.polling import poll


def run_page(db, page, directory):
    """Runs the page's SQL blocks in psql, and returns what they print."""
    script = directory / "page.sql"
    script.write_text("".join(re.findall(r"```sql\n(.*?)```", (ROOT / page).read_text(), re.S)))
    return db.cluster.client("psql", "-Xv", "ON_ERROR_STOP=1", "-f", script, db.dsn)


def test_quick_start(cluster, tmp_path):
    db = Database.create(cluster, extension=False)

    output = run_page(db, "README.md", tmp_path)

    assert "29.50" in output
    assert db.sql("TABLE invoices ORDER BY 1") == [(1, Decimal("9.5")), (2, 20)]
    assert db.sql("TABLE billing") == []
    db.drop()


def test_guide(cluster, tmp_path):
    db = Database.create(cluster, extension=False)

    run_page(db, "docs/guide.md", tmp_path)

    streamed = (
        "SELECT DISTINCT (value #>> '{after,id}')::int FROM pulsar.read('invoices') ORDER BY 1"
    )
    poll(lambda: db.column(streamed) == [1, 2, 4, 5])
    assert db.sql("SELECT * FROM pulsar.read('jobs', 'workers')") == []
    db.drop()


def test_guide_moves_to_a_cluster(broker, db, topic):
    """Its last section, which the page cannot run without a broker's address."""
    db.create_topic(topic)
    db.foreign_table("billing", "id int", topic=topic, subscription="s")
    db.sql(f"""CREATE TABLE orders (id int); CREATE TABLE invoices (id int);
               CREATE TRIGGER t AFTER INSERT ON orders
                 FOR EACH ROW EXECUTE FUNCTION pulsar.publish_row('{topic}')""")
    db.sql("SELECT pulsar.create_pipe('bill', 'billing', target => 'invoices')")
    db.sql("INSERT INTO orders VALUES (1)")
    db.sql("""SELECT pulsar.connect(%s, %s, '{"default": false}')""", broker.url, broker.admin_url)
    db.sql("SELECT pulsar.create_subscription(%s, 's', server => 'cluster')", topic)
    poll(lambda: db.column("TABLE invoices") == [1])
    poll(lambda: not db.value("SELECT sum(backlog) FROM pulsar.status"))

    db.sql("SELECT pulsar.set_default_server('cluster')")
    db.sql("INSERT INTO orders VALUES (2)")

    poll(lambda: db.column("TABLE invoices ORDER BY 1") == [1, 2])
    assert broker.received(topic) == 1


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
