-- IMPORT FOREIGN SCHEMA
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never
SET TimeZone = 'UTC';
SET DateStyle = ISO;

SELECT pulsar.create_tenant('import'), pulsar.create_namespace('import/a'), pulsar.create_namespace('import/empty');
SELECT pulsar.create_topic('import/a/orders', 2), pulsar.create_topic('import/a/Raw-events'), pulsar.create_topic('import/a/counts');
SELECT count(pulsar.create_subscription(topic, 'keep')) FROM pulsar.topics('import/a');
SELECT pulsar.create_schema('import/a/counts', 'int32'), pulsar.create_schema('import/a/orders', 'avro', '
  {"type": "record", "name": "Order", "fields": [
    {"name": "orderId", "type": "long"}, {"name": "_key", "type": ["null", "string"]},
    {"name": "total", "type": {"type": "bytes", "logicalType": "decimal", "precision": 8, "scale": 2}},
    {"name": "select", "type": {"type": "array", "items": {"type": "int", "logicalType": "date"}}},
    {"name": "counts", "type": {"type": "map", "values": "int"}}]}');
SELECT pulsar.publish('import/a/Raw-events', '{"a": 1}', key => 'k');

CREATE SCHEMA imported;
CREATE TEMP VIEW tables AS
SELECT relname, ftoptions, (SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod) || coalesce(attfdwoptions::text, ''),
                                              ', ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0)
FROM pg_class c JOIN pg_foreign_table ON ftrelid = c.oid JOIN pg_namespace n ON n.oid = relnamespace
WHERE nspname = 'imported' ORDER BY relname;

BEGIN;
IMPORT FOREIGN SCHEMA "import/a" FROM SERVER pulsar INTO imported;
TABLE tables;
INSERT INTO imported.orders VALUES (1, 'own', 9.5, '{1969-12-31}', '{"a": 1}', 'k');
INSERT INTO imported.counts VALUES (7);
COMMIT;
SELECT "orderId", key, total, "select", counts, _key FROM imported.orders;
SELECT value FROM imported.counts;
SELECT _value, _key FROM imported."Raw-events";
SELECT count(*) FROM pulsar.schemas('import/a/orders');
DROP FOREIGN TABLE imported.orders, imported.counts, imported."Raw-events";

BEGIN;
IMPORT FOREIGN SCHEMA "import/a" LIMIT TO (counts) FROM SERVER pulsar INTO imported OPTIONS (on_error 'null');
TABLE tables;
IMPORT FOREIGN SCHEMA "import/a" EXCEPT (counts, "Raw-events", missing) FROM SERVER pulsar INTO imported;
SELECT relname FROM tables;
ROLLBACK;

IMPORT FOREIGN SCHEMA "import/empty" FROM SERVER pulsar INTO imported;
IMPORT FOREIGN SCHEMA "import/a" LIMIT TO (missing) FROM SERVER pulsar INTO imported;
IMPORT FOREIGN SCHEMA import FROM SERVER pulsar INTO imported;
IMPORT FOREIGN SCHEMA "import/a" FROM SERVER pulsar INTO imported OPTIONS (on_eror 'null');

-- What the importer may not read is left out; and is refused if it is named, whether or not it exists.
CREATE ROLE regress_importer;
GRANT ALL ON SCHEMA imported TO regress_importer;
SELECT pulsar.grant_access('read', 'import/a/counts', 'regress_importer'),
       pulsar.grant_access('publish', 'import/a/orders', 'regress_importer');
SET ROLE regress_importer;
IMPORT FOREIGN SCHEMA "import/a" LIMIT TO (orders) FROM SERVER pulsar INTO imported;
IMPORT FOREIGN SCHEMA "import/a" LIMIT TO (missing) FROM SERVER pulsar INTO imported;
IMPORT FOREIGN SCHEMA "import/a" FROM SERVER pulsar INTO imported;
RESET ROLE;
SELECT relname FROM tables;

DROP OWNED BY regress_importer;
DROP ROLE regress_importer;
SELECT count(pulsar.drop_topic(topic, force => true)) FROM pulsar.topics('import/a');
SELECT pulsar.drop_namespace('import/a'), pulsar.drop_namespace('import/empty'), pulsar.drop_tenant('import');
