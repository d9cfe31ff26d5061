-- The arguments of pulsar.publish_row, and changes to the columns that they name
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never

SELECT pulsar.create_subscription('args-' || kind, 'check') FROM unnest('{order,user}'::text[]) kind;
CREATE FOREIGN TABLE args_messages (_topic text, _key text, _payload text, _properties jsonb, _event_time timestamptz)
  SERVER pulsar OPTIONS (topic 'args-order,args-user', subscription 'check');
CREATE TEMP VIEW changes AS
SELECT split_part(_topic, '/', 5), _key, _payload, _properties, extract(epoch FROM _event_time)::bigint
FROM pulsar.consume(NULL::args_messages) WITH ORDINALITY ORDER BY _topic, ordinality;

-- An existing outbox table needs only a trigger.  A row that is deleted at once is still published.
CREATE TABLE args_outbox (
  id int PRIMARY KEY, "Kind" text, entity int, body json, headers jsonb, type text, at timestamptz);
CREATE TRIGGER publish AFTER INSERT ON args_outbox FOR EACH ROW EXECUTE FUNCTION
  pulsar.publish_row('args-{"Kind"}', 'key=entity', 'payload=body', 'properties=headers, type', 'event_time=at');
BEGIN;
INSERT INTO args_outbox VALUES
  (1, 'order', 7, '{"kept":  "as it is"}', '{"trace": "t1", "try": 2}', 'placed', to_timestamp(1000)),
  (2, 'user', 8, NULL, NULL, NULL, NULL),
  (3, 'order', 7, '[]', '{"op": "its own"}', NULL, NULL);
DELETE FROM args_outbox;
COMMIT;
TABLE changes;

-- A row that makes no message fails its statement.
INSERT INTO args_outbox (id) VALUES (4); \echo :SQLSTATE
INSERT INTO args_outbox (id, "Kind") VALUES (4, 'x/elsewhere/y'); \echo :SQLSTATE
INSERT INTO args_outbox (id, "Kind") VALUES (4, 'a,b'); \echo :SQLSTATE
INSERT INTO args_outbox (id, "Kind", headers) VALUES (4, 'user', '[]'); \echo :SQLSTATE
INSERT INTO args_outbox (id, "Kind", at) VALUES (4, 'user', 'infinity'); \echo :SQLSTATE

-- A column can be the whole name.  A row whose topic changes leaves the old one.
CREATE TABLE args_rows (id int PRIMARY KEY, topic text, secret text, extra json, at timestamp, raw bytea);
CREATE TRIGGER publish AFTER INSERT OR UPDATE OR DELETE ON args_rows FOR EACH ROW EXECUTE FUNCTION
  pulsar.publish_row('{topic}', 'columns=at, id', 'properties=extra', 'event_time=at', 'format=JSON', 'envelope=none');
INSERT INTO args_rows VALUES (1, 'public/default/args-order', 'hidden', '{"a": true}', '1970-01-02');
UPDATE args_rows SET topic = 'args-user';
DELETE FROM args_rows;
TABLE changes;

-- A column that is named cannot be renamed, dropped or given a type that will not do.  Others can.
ALTER TABLE args_rows RENAME topic TO subject; \echo :SQLSTATE
ALTER TABLE args_rows DROP extra; \echo :SQLSTATE
ALTER TABLE args_rows ALTER at TYPE date; \echo :SQLSTATE
ALTER TABLE args_rows RENAME secret TO private;
ALTER TABLE args_rows DROP private;
ALTER TABLE args_rows DROP extra, ADD extra jsonb;
ALTER TABLE args_rows RENAME TO args_renamed;
INSERT INTO args_renamed (id, topic, extra) VALUES (2, 'args-user', '{"b": 1}');
TABLE changes;

-- Nor can that be done by way of a type or a parent.
CREATE DOMAIN args_name AS text;
CREATE TYPE args_shape AS (name args_name);
CREATE TABLE args_typed OF args_shape;
CREATE TABLE args_parent (name text);
CREATE TABLE args_child () INHERITS (args_parent);
CREATE TRIGGER publish AFTER INSERT ON args_typed FOR EACH ROW EXECUTE FUNCTION pulsar.publish_row('t', 'key=name');
CREATE TRIGGER publish AFTER INSERT ON args_child FOR EACH ROW EXECUTE FUNCTION pulsar.publish_row('t', 'key=name');
\set VERBOSITY terse
DROP DOMAIN args_name CASCADE;
ALTER TYPE args_shape RENAME ATTRIBUTE name TO label CASCADE;
ALTER TYPE args_shape DROP ATTRIBUTE name CASCADE;
ALTER TABLE args_parent RENAME name TO label;
ALTER TABLE args_parent DROP name;
\set VERBOSITY default

-- Bad arguments
\set trigger 'CREATE TRIGGER bad AFTER INSERT ON args_renamed FOR EACH ROW EXECUTE FUNCTION pulsar.publish_row'
:trigger('t-{nothing}'); \echo :SQLSTATE
:trigger('t-{}'); \echo :SQLSTATE
:trigger('t-{id'); \echo :SQLSTATE
:trigger('t-}'); \echo :SQLSTATE
:trigger('t-{{id}}'); \echo :SQLSTATE
:trigger('a/{id}'); \echo :SQLSTATE
:trigger('{raw}'); \echo :SQLSTATE
:trigger('t', 'columns='); \echo :SQLSTATE
:trigger('t', 'payload=id,topic'); \echo :SQLSTATE
:trigger('t', 'payload=id', 'columns=id'); \echo :SQLSTATE
:trigger('t', 'payload=id', 'envelope=debezium'); \echo :SQLSTATE
:trigger('t', 'properties=raw'); \echo :SQLSTATE
:trigger('t', 'event_time=id'); \echo :SQLSTATE
:trigger('t', 'format=xml'); \echo :SQLSTATE
:trigger('t', 'envelope=debesium'); \echo :SQLSTATE

DROP VIEW changes;
DROP FOREIGN TABLE args_messages;
DROP TABLE args_outbox, args_renamed, args_typed, args_child, args_parent;
DROP TYPE args_shape, args_name;
