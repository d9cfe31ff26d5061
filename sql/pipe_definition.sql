-- Making and dropping pipes, and what they depend on
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never

SELECT pulsar.create_subscription('pipe_def', 's');
CREATE SCHEMA pipe_def;
SET search_path = pipe_def;
CREATE FOREIGN TABLE source (id int, note text, _key text)
  SERVER pulsar OPTIONS (topic 'pipe_def', subscription 's');
CREATE TABLE target (id int PRIMARY KEY, note text);
CREATE FUNCTION handler(source[]) RETURNS int RETURN 1;
CREATE VIEW listed AS
  SELECT name, source, target, handler, mode, batch_size, owner = quote_ident(user)::regrole
  FROM pulsar.pipes WHERE name LIKE 'def%';

SELECT pulsar.create_pipe('def', 'source', 'target', mode => 'Upsert', batch_size => 5);
SELECT pulsar.create_pipe('def "two"', 'source', handler => 'handler');
TABLE listed;
SELECT kind, topic, subscription, pipe, state FROM pulsar.status WHERE pipe LIKE 'def%' ORDER BY pipe;
SELECT pulsar.create_pipe('def', 'source', 'target');
SELECT pulsar.create_pipe('def', 'source', 'target', if_not_exists => true);

-- A rename is followed, and a drop is refused.
ALTER TABLE target RENAME TO renamed;
ALTER FOREIGN TABLE source RENAME TO input;
ALTER FUNCTION handler RENAME TO handle;
TABLE listed;
DROP TABLE renamed;
DROP FUNCTION handle;
DROP FUNCTION handle CASCADE;
DROP FOREIGN TABLE input;
SELECT name FROM listed;
ALTER TABLE renamed RENAME TO target;
ALTER FOREIGN TABLE input RENAME TO source;

-- The name is free again after a cascade, and a rollback undoes both functions.
BEGIN;
SELECT pulsar.create_pipe('def "two"', 'source', 'target'), pulsar.drop_pipe('def');
SELECT name FROM listed;
ROLLBACK;
SELECT name FROM listed;
SELECT pulsar.drop_pipe('def');
SELECT pulsar.drop_pipe('def');
SELECT pulsar.drop_pipe('def', if_exists => true);
SELECT count(*) FROM source;

-- Bad arguments
SELECT pulsar.create_pipe(NULL, 'source', 'target');
SELECT pulsar.create_pipe('', 'source', 'target');
SELECT pulsar.create_pipe(repeat('x', 58), 'source', 'target');
SELECT pulsar.create_pipe('def', NULL, 'target');
SELECT pulsar.create_pipe('def', 'source');
SELECT pulsar.create_pipe('def', 'source', 'target', 'now');
SELECT pulsar.create_pipe('def', 'source', 'target', mode => 'miror');
SELECT pulsar.create_pipe('def', 'source', handler => 'now', mode => 'upsert');
SELECT pulsar.create_pipe('def', 'source', 'target', batch_size => 0);
SELECT pulsar.create_pipe('def', 'source', 'target', batch_size => 1000001);
BEGIN READ ONLY;
SELECT pulsar.create_pipe('def', 'source', 'target');
ROLLBACK;

-- Unfit sources, handlers and targets
CREATE FOREIGN TABLE whole_topic (id int) SERVER pulsar OPTIONS (topic 'pipe_def');
CREATE FOREIGN TABLE missing (id int) SERVER pulsar OPTIONS (topic 'pipe_def', subscription 'none');
CREATE FUNCTION pg_temp.fleeting(source[]) RETURNS int RETURN 1;
CREATE TEMP TABLE fleeting (id int);
CREATE TABLE unrelated (other int);
CREATE TABLE mistyped (id date, note text);
CREATE TABLE unkeyed (id int, note text);
CREATE TABLE otherwise_keyed (n serial PRIMARY KEY, id int, note text);
SELECT pulsar.create_pipe('def', 'target', 'target');
SELECT pulsar.create_pipe('def', 'whole_topic', 'target');
SELECT pulsar.create_pipe('def', 'missing', 'target');
SELECT pulsar.create_pipe('def', 'source', handler => 'now');
SELECT pulsar.create_pipe('def', 'source', handler => 'pg_temp.fleeting');
SELECT pulsar.create_pipe('def', 'source', handler => 1);
SELECT pulsar.create_pipe('def', 'source', 1);
SELECT pulsar.create_pipe('def', 'source', 'fleeting');
SELECT pulsar.create_pipe('def', 'source', 'otherwise_keyed_n_seq');
SELECT pulsar.create_pipe('def', 'source', 'unrelated');
SELECT pulsar.create_pipe('def', 'source', 'mistyped');
SELECT pulsar.create_pipe('def', 'source', 'unkeyed', mode => 'upsert');
SELECT pulsar.create_pipe('def', 'source', 'otherwise_keyed', mode => 'mirror');

-- A field that the target lacks is left out aloud.
ALTER TABLE unkeyed DROP note;
SELECT pulsar.create_pipe('def', 'source', 'unkeyed');
SELECT pulsar.drop_pipe('def');
