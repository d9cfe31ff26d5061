-- Publishing in prepared transactions.  prepared_1.out is for a server that allows too few.
SELECT current_setting('max_prepared_transactions')::int < 2 AS skip \gset
\if :skip
\quit
\endif
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never

SELECT pulsar.create_subscription('prepared', 'check');
CREATE FOREIGN TABLE prepared (_key text) SERVER pulsar OPTIONS (topic 'prepared', subscription 'check');

BEGIN;
SELECT pulsar.publish('prepared', '', 'first') \gset
SAVEPOINT s;
SELECT pulsar.publish('prepared', '', 'LOST') \gset
ROLLBACK TO s;
SELECT pulsar.publish('prepared', repeat('x', 1100000), 'spilled'), pulsar.publish('prepared', '', 'last') \gset
PREPARE TRANSACTION 'pulsar_kept';

BEGIN;
SELECT pulsar.publish('prepared', '', 'LOST') \gset
PREPARE TRANSACTION 'pulsar_undone';

-- They are not published yet, and hold up neither later messages nor flush.
SELECT pulsar.publish('prepared', '', 'overtakes') \gset
SELECT pulsar.flush() \gset
SELECT * FROM pulsar.consume(NULL::prepared);

ROLLBACK PREPARED 'pulsar_undone';
SELECT count(*) FROM prepared;

-- What is published after the commit follows it.
COMMIT PREPARED 'pulsar_kept';
SELECT pulsar.publish('prepared', '', 'follows') \gset
SELECT * FROM pulsar.consume(NULL::prepared);

-- A commit with nothing after it is shipped too.
BEGIN;
SELECT pulsar.publish('prepared', '', 'alone') \gset
PREPARE TRANSACTION 'pulsar_kept';
COMMIT PREPARED 'pulsar_kept';
SELECT * FROM prepared;

DROP FOREIGN TABLE prepared;
