-- What may be published of messages that are larger than one entry
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never

SELECT pulsar.create_topic('producer_size'), pulsar.create_subscription('producer_size', 'check');
CREATE FOREIGN TABLE sized (_key text, _payload text)
  SERVER pulsar OPTIONS (topic 'producer_size', subscription 'check');
PREPARE publish (text, int) AS SELECT pulsar.publish('producer_size', repeat('x', $2), $1);

-- Without the policy it is refused in the caller, whose other messages go on.
BEGIN;
EXECUTE publish('before', 1) \gset
SAVEPOINT large;
EXECUTE publish('refused', 6 * 1024 * 1024); \echo :SQLSTATE
ROLLBACK TO large;
EXECUTE publish('after', 1) \gset
COMMIT;
CALL pulsar.send('producer_size', repeat('x', 6 * 1024 * 1024)); \echo :SQLSTATE
SELECT _key, length(_payload) FROM pulsar.consume(NULL::sized);

-- With it, a large message keeps its place, and follows savepoints as any does.
SELECT pulsar.set_policies('producer_size', '{"chunking": true}') \gset
BEGIN;
EXECUTE publish('before', 1) \gset
SAVEPOINT large;
EXECUTE publish('undone', 6 * 1024 * 1024) \gset
ROLLBACK TO large;
EXECUTE publish('large', 9 * 1024 * 1024) \gset
EXECUTE publish('after', 1) \gset
COMMIT;
SELECT _key, length(_payload) FROM pulsar.consume(NULL::sized);

-- What was accepted is sent, even if the policy is gone by then.
BEGIN;
EXECUTE publish('accepted', 6 * 1024 * 1024) \gset
SELECT pulsar.set_policies('producer_size', '{"chunking": false}') \gset
COMMIT;
SELECT _key, length(_payload) FROM pulsar.consume(NULL::sized);

-- The limits that remain
SELECT pulsar.set_policies('producer_size', '{"chunking": true}') \gset
EXECUTE publish('', 128 * 1024 * 1024 + 1); \echo :SQLSTATE
EXECUTE publish(repeat('k', 200000), 6 * 1024 * 1024); \echo :SQLSTATE
SELECT pulsar.publish('non-persistent://public/default/producer_size', repeat('x', 6 * 1024 * 1024));
\echo :SQLSTATE
SELECT count(*) FROM sized;

DROP FOREIGN TABLE sized;
