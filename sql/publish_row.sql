-- The trigger pulsar.publish_row
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never

SELECT pulsar.create_subscription('publish_row', 'check');
CREATE FOREIGN TABLE row_messages (_op text, _key text, _payload text)
  SERVER pulsar OPTIONS (topic 'publish_row', subscription 'check');
CREATE TEMP VIEW changes AS SELECT * FROM pulsar.consume(NULL::row_messages);

-- The key is the primary key.
CREATE TABLE row_orders (id int PRIMARY KEY, customer text, total numeric);
CREATE TRIGGER publish AFTER INSERT OR UPDATE OR DELETE ON row_orders
  FOR EACH ROW EXECUTE FUNCTION pulsar.publish_row('publish_row');
INSERT INTO row_orders VALUES (1, 'ann', 9.50), (2, NULL, NULL);
UPDATE row_orders SET total = 10 WHERE id = 1;
DELETE FROM row_orders WHERE id = 2;
TABLE changes;

-- A changed key ends the old one and begins the new.  Assigning the same key does not.
UPDATE row_orders SET id = 3;
UPDATE row_orders SET id = 3;
TABLE changes;

-- COPY, ON CONFLICT and MERGE
COPY row_orders FROM stdin;
4	bob	1
\.
INSERT INTO row_orders VALUES (4, 'bob', 2), (5, 'cy', 3) ON CONFLICT (id) DO UPDATE SET total = excluded.total;
INSERT INTO row_orders VALUES (4, 'ignored', 0) ON CONFLICT DO NOTHING;
MERGE INTO row_orders USING (VALUES (5)) gone (id) ON row_orders.id = gone.id WHEN MATCHED THEN DELETE;
TABLE changes;

-- A statement that fails publishes none of its rows.
INSERT INTO row_orders VALUES (6, 'dee', 1), (4, 'twice', 1);
TABLE changes;

-- The row is as it was stored, in the table's present shape.
ALTER TABLE row_orders DROP total, ADD "Doubled" int GENERATED ALWAYS AS (id * 2) STORED, ADD note text DEFAULT 'old';
UPDATE row_orders SET customer = 'rob' WHERE id = 4;
TABLE changes;

-- A toasted value is there though the update did not touch it.
ALTER TABLE row_orders ALTER note SET STORAGE EXTERNAL;
INSERT INTO row_orders (id, note) VALUES (7, repeat('x', 100000));
UPDATE row_orders SET customer = 'eve' WHERE id = 7;
SELECT _op, length(_payload::json->>'note') FROM changes;

-- A chosen key, which can be null
CREATE TABLE row_keys (a int, "B b" text, c bytea);
CREATE TRIGGER publish AFTER INSERT OR UPDATE OR DELETE ON row_keys
  FOR EACH ROW EXECUTE FUNCTION pulsar.publish_row('publish_row', 'key="B b"');
INSERT INTO row_keys VALUES (1, NULL, '\x00ff');
UPDATE row_keys SET "B b" = '';
UPDATE row_keys SET "B b" = 'x';
TABLE changes;

-- Several columns, in the order given
CREATE OR REPLACE TRIGGER publish AFTER UPDATE ON row_keys
  FOR EACH ROW EXECUTE FUNCTION pulsar.publish_row('publish_row', 'key="B b", A');
UPDATE row_keys SET a = NULL;
TABLE changes;

-- A binary key
CREATE OR REPLACE TRIGGER publish AFTER UPDATE ON row_keys
  FOR EACH ROW EXECUTE FUNCTION pulsar.publish_row('publish_row', 'key=c');
UPDATE row_keys SET c = '\x00fe';
TABLE changes;

-- No key: for want of a primary key, or by choice
CREATE OR REPLACE TRIGGER publish AFTER UPDATE ON row_keys
  FOR EACH ROW EXECUTE FUNCTION pulsar.publish_row('publish_row');
UPDATE row_keys SET a = 1;
ALTER TABLE row_keys ADD PRIMARY KEY ("B b", a) INCLUDE (c) DEFERRABLE;
CREATE OR REPLACE TRIGGER publish AFTER UPDATE ON row_keys
  FOR EACH ROW EXECUTE FUNCTION pulsar.publish_row('publish_row', 'key=');
UPDATE row_keys SET a = 2;
TABLE changes;

-- A deferrable primary key counts, and its included columns do not.  The trigger can be deferred too.
DROP TRIGGER publish ON row_keys;
CREATE CONSTRAINT TRIGGER publish AFTER DELETE ON row_keys INITIALLY DEFERRED
  FOR EACH ROW EXECUTE FUNCTION pulsar.publish_row('publish_row');
BEGIN;
DELETE FROM row_keys;
SELECT pulsar.publish('publish_row', 'before the commit') \gset
COMMIT;
TABLE changes;

-- A row that moves between the partitions of a table
CREATE TABLE row_parts (id int PRIMARY KEY, name text) PARTITION BY LIST (id);
CREATE TABLE row_part_1 PARTITION OF row_parts FOR VALUES IN (1);
CREATE TABLE row_part_2 (name text, id int NOT NULL);
ALTER TABLE row_parts ATTACH PARTITION row_part_2 FOR VALUES IN (2);
CREATE TRIGGER publish AFTER INSERT OR UPDATE OR DELETE ON row_parts
  FOR EACH ROW EXECUTE FUNCTION pulsar.publish_row('publish_row');
INSERT INTO row_parts VALUES (1, 'moves');
UPDATE row_parts SET id = 2;
SELECT _op, _key, _payload::jsonb FROM changes;

-- A bad trigger is refused when it is created.
\set trigger 'CREATE TRIGGER bad AFTER INSERT ON row_orders FOR EACH ROW EXECUTE FUNCTION pulsar.publish_row'
:trigger(); \echo :SQLSTATE
:trigger('a/b'); \echo :SQLSTATE
:trigger('publish_row', 'id'); \echo :SQLSTATE
:trigger('publish_row', 'kye=id'); \echo :SQLSTATE
:trigger('publish_row', 'key=id', 'key=id'); \echo :SQLSTATE
:trigger('publish_row', 'key=total'); \echo :SQLSTATE
:trigger('publish_row', 'key=id,'); \echo :SQLSTATE
CREATE TRIGGER bad BEFORE INSERT ON row_orders
  FOR EACH ROW EXECUTE FUNCTION pulsar.publish_row('publish_row'); \echo :SQLSTATE
CREATE TRIGGER bad AFTER INSERT ON row_orders
  EXECUTE FUNCTION pulsar.publish_row('publish_row'); \echo :SQLSTATE
SELECT pulsar.publish_row(); \echo :SQLSTATE

-- A server need not exist until the write.
CREATE OR REPLACE TRIGGER publish AFTER INSERT ON row_orders
  FOR EACH ROW EXECUTE FUNCTION pulsar.publish_row('publish_row', 'server=row_nowhere');
INSERT INTO row_orders VALUES (8); \echo :SQLSTATE
TABLE changes;

DROP VIEW changes;
DROP FOREIGN TABLE row_messages;
DROP TABLE row_orders, row_keys, row_parts;
