-- The view pulsar.status
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never

SELECT pulsar.create_topic('status', 2), pulsar.create_subscription('status', 'main');
CREATE FOREIGN TABLE status_main (_payload text) SERVER pulsar OPTIONS (topic 'status', subscription 'main');
CREATE TEMP VIEW own AS SELECT * FROM pulsar.status WHERE topic = 'persistent://public/default/status';

-- A subscription has a row from the start, and a topic once it is published to.
SELECT kind, subscription, state, guarantee, leased, total_messages, last_progress_at, last_error FROM own;
SELECT count(pulsar.publish('status', n)) FROM generate_series(1, 10) n;
SELECT pulsar.flush(topic => 'status') \gset
SELECT subscription, state, guarantee, backlog, oldest_age, leased, total_messages,
       last_progress_at <= clock_timestamp(), last_error, last_error_at, warning
  FROM own WHERE kind = 'publish';

-- So has their server.
SELECT topic, subscription, state, last_progress_at IS NOT NULL
  FROM pulsar.status WHERE kind = 'server' AND server IN (SELECT server FROM own);

-- Messages are leased until the transaction ends, and count as consumed only if it commits.
CREATE TEMP VIEW progress AS
  SELECT state, leased, total_messages, last_progress_at IS NOT NULL FROM own WHERE subscription = 'main';
BEGIN;
SELECT count(*) FROM pulsar.consume(NULL::status_main, 3);
SAVEPOINT s;
DELETE FROM status_main;
TABLE progress;
ROLLBACK TO s;
TABLE progress;
ROLLBACK;
TABLE progress;
SELECT count(*) FROM pulsar.consume(NULL::status_main, 4);
TABLE progress;

-- A message for a missing namespace is kept, and the reason shows.
CREATE TEMP VIEW stuck AS SELECT * FROM pulsar.status WHERE topic = 'persistent://public/status/stuck';
SELECT count(pulsar.publish('public/status/stuck', n)) FROM generate_series(1, 3) n;
DO $$
BEGIN
  FOR attempt IN 1..600 LOOP
    BEGIN
      PERFORM pulsar.flush('100 ms', 'public/status/stuck');
    EXCEPTION
      WHEN connection_failure THEN NULL;  -- the worker has yet to find out
      WHEN OTHERS THEN RAISE NOTICE '% %', SQLSTATE, SQLERRM; EXIT;
    END;
  END LOOP;
END
$$;
SELECT kind, state, backlog, oldest_age > '0', total_messages, last_error ~ 'namespace',
       last_error_at <= clock_timestamp()
  FROM stuck;
SELECT s.state, s.backlog, s.last_error = stuck.last_error
  FROM pulsar.status s JOIN stuck USING (server) WHERE s.kind = 'server';

-- It holds up no other topic.
SELECT pulsar.publish('status', 11) \gset
SELECT pulsar.flush(topic => 'status') \gset
SELECT state, backlog, total_messages FROM own WHERE kind = 'publish';

-- It moves once the cause is gone, and the error stays on show.
SELECT pulsar.create_namespace('public/status');
SELECT pulsar.flush(topic => 'public/status/stuck') \gset
SELECT state, backlog, oldest_age, total_messages, last_error ~ 'namespace' FROM stuck;

DROP VIEW own, progress, stuck;
DROP FOREIGN TABLE status_main;
