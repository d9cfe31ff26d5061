-- pulsar.publish_row as a statement's trigger, with transition tables
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never

SELECT pulsar.create_subscription('statement', 'check');
CREATE FOREIGN TABLE statement_messages (_op text, _key text, _payload text)
  SERVER pulsar OPTIONS (topic 'statement', subscription 'check');
CREATE TEMP VIEW changes AS SELECT * FROM pulsar.consume(NULL::statement_messages, 100000);

-- The partitions differ in the order of their columns, and the messages do not.
CREATE TABLE statement_rows (id int PRIMARY KEY, name text) PARTITION BY RANGE (id);
CREATE TABLE statement_low PARTITION OF statement_rows FOR VALUES FROM (MINVALUE) TO (10);
CREATE TABLE statement_high (name text, id int NOT NULL);
ALTER TABLE statement_rows ATTACH PARTITION statement_high DEFAULT;
CREATE TRIGGER inserted AFTER INSERT ON statement_rows REFERENCING NEW TABLE AS n
  EXECUTE FUNCTION pulsar.publish_row('statement');
CREATE TRIGGER updated AFTER UPDATE ON statement_rows REFERENCING OLD TABLE AS o NEW TABLE AS n
  EXECUTE FUNCTION pulsar.publish_row('statement');
CREATE TRIGGER deleted AFTER DELETE ON statement_rows REFERENCING OLD TABLE AS o
  EXECUTE FUNCTION pulsar.publish_row('statement');

INSERT INTO statement_rows VALUES (1, 'a'), (2, 'b'), (11, 'c');
UPDATE statement_rows SET name = upper(name), id = CASE id WHEN 1 THEN 12 ELSE id END;
UPDATE statement_rows SET name = 'nobody' WHERE false;
INSERT INTO statement_rows VALUES (2, 'again'), (3, 'd') ON CONFLICT (id) DO UPDATE SET name = excluded.name;
DELETE FROM statement_rows WHERE id > 10;
TABLE changes;

-- A row is lost on its way to another partition, so the old and new rows cannot be paired.
CREATE FUNCTION statement_discard() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER discard BEFORE INSERT ON statement_high FOR EACH ROW EXECUTE FUNCTION statement_discard();
UPDATE statement_rows SET id = CASE id WHEN 2 THEN 20 ELSE id END;
TABLE changes;
DROP TRIGGER discard ON statement_high;

-- Two triggers each read the whole of a table that has spilled to disk.
CREATE TRIGGER inserted_too AFTER INSERT ON statement_rows REFERENCING NEW TABLE AS n
  EXECUTE FUNCTION pulsar.publish_row('statement', 'key=name');
SET work_mem = '64kB';
INSERT INTO statement_rows SELECT g, 'row ' || g FROM generate_series(101, 5100) g;
RESET work_mem;
SELECT count(*), count(DISTINCT _key), count(DISTINCT _payload) FROM changes;

CREATE TRIGGER bad AFTER UPDATE ON statement_rows REFERENCING NEW TABLE AS n
  EXECUTE FUNCTION pulsar.publish_row('statement'); \echo :SQLSTATE
CREATE TRIGGER bad AFTER TRUNCATE ON statement_rows EXECUTE FUNCTION pulsar.publish_row('statement'); \echo :SQLSTATE

DROP VIEW changes;
DROP FOREIGN TABLE statement_messages;
DROP TABLE statement_rows;
DROP FUNCTION statement_discard;
