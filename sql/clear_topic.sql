-- pulsar.clear_topic
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never

SELECT pulsar.create_topic('clear_a', 2, '{"batch_max_messages": 2}'), pulsar.create_subscription('clear_a', 'jobs', 'shared'),
       pulsar.create_subscription('clear_b', 'jobs'), pulsar.create_subscription('~clear_.', 'all'),
       pulsar.create_subscription('clear_kept', 'jobs') \gset
CREATE FUNCTION pg_temp.contents(name text, OUT stored jsonb, OUT backlog bigint, OUT dead bigint, OUT unsent bigint, OUT leased bigint)
BEGIN ATOMIC
  SELECT (SELECT jsonb_agg(value ORDER BY value) FROM pulsar.read(name)), (SELECT sum(backlog) FROM pulsar.subscriptions(name)),
         (SELECT count(*) FROM pulsar.dead_letters WHERE topic ~ name), (SELECT count(*) FROM pulsar.outbox WHERE topic ~ name),
         (SELECT count(*) FROM pulsar.leases WHERE topic ~ name);
END;

-- A message in each state: consumed, dead, replayed, leased, in back-off, free, delayed, unsent and pending.
SELECT count(pulsar.publish('clear_a', n, key => n)) FROM generate_series(1, 8) n;
SELECT pulsar.publish('clear_a', 9, deliver_at => now() + '1 h'), pulsar.publish('clear_b', 1), pulsar.publish('clear_kept', 1) \gset
SELECT pulsar.flush() \gset
SELECT pulsar.ack(receipt) FROM pulsar.receive('clear_a', 'jobs') \gset
SELECT count(pulsar.nack(receipt, dead_letter => true)) FROM pulsar.receive('clear_a', 'jobs', 2);
SELECT receipt FROM pulsar.receive('clear_a', 'jobs', lease => '1 h') \gset
SELECT pulsar.nack(receipt, '1 h') FROM pulsar.receive('clear_a', 'jobs') \gset
SELECT pulsar.replay_dead_letter(min(id)) FROM pulsar.dead_letters WHERE topic ~ 'clear_a' \gset
SELECT stored, backlog > 0, dead, leased FROM pg_temp.contents('clear_a');
CREATE TEMP TABLE old_ids AS SELECT message_id FROM pulsar.read('clear_a');
SELECT pulsar.pause('clear_a') \gset
SELECT pulsar.publish('clear_a', 10) \gset
BEGIN;
SELECT pulsar.publish('clear_a', 11) \gset
SELECT pulsar.clear_topic('clear_a');
SELECT count(*) FROM pulsar.pending;
COMMIT;
SELECT * FROM pg_temp.contents('clear_a');
SELECT pulsar.ack(:'receipt'); \echo :SQLSTATE
SELECT count(*) FROM pulsar.receive('clear_a', 'jobs', 99);
SELECT * FROM pg_temp.contents('clear_b');

-- The topic keeps its partitions, policies, subscriptions and pause, and goes on with new ids and no warning.
SELECT state FROM pulsar.status WHERE topic ~ 'clear_a' AND kind = 'publish';
SELECT count(*) FROM pulsar.partitions('clear_a');
SELECT value FROM pulsar.policies('clear_a') WHERE policy = 'batch_max_messages';
SELECT pulsar.resume('clear_a') \gset
SELECT count(pulsar.publish('clear_a', n, key => n)) FROM generate_series(21, 24) n;
SELECT jsonb_agg(value ORDER BY value), max(redelivery_count), count(pulsar.ack(receipt)), bool_or(message_id IN (TABLE old_ids))
  FROM pulsar.receive('clear_a', 'jobs', 99);
SELECT jsonb_agg(value ORDER BY value) FROM pulsar.receive('~clear_.', 'all', 99);
SELECT subscription, state, warning FROM pulsar.status WHERE topic ~ 'clear_a' AND kind = 'subscription' ORDER BY 1;
SELECT pulsar.seek('clear_a', 'jobs', '-infinity');
SELECT count(*) FROM pulsar.receive('clear_a', 'jobs', 99);

-- A pattern, with a topic that only this transaction's message would create
BEGIN;
SELECT pulsar.publish('clear_c', 1) \gset
SELECT pulsar.clear_topic('~clear_.');
SELECT pulsar.publish('clear_b', 2) \gset
COMMIT;
SELECT pulsar.flush() \gset
SELECT * FROM pg_temp.contents('clear_a');
SELECT * FROM pg_temp.contents('clear_b');
SELECT * FROM pg_temp.contents('clear_kept');
SELECT count(*) FROM pulsar.topics() WHERE topic ~ 'clear_c';
SELECT pulsar.clear_topic('~clear_nothing.*');

-- A published table's topic need not exist yet.  A non-persistent topic has only an outbox.
CREATE TABLE clear_rows (id int PRIMARY KEY);
SELECT pulsar.publish_table('clear_rows', 'clear_rows') \gset
SELECT pulsar.clear_topic('clear_rows, non-persistent://public/default/clear_fleeting');
DROP TABLE clear_rows;

-- What is refused changes nothing.
SELECT pulsar.clear_topic('clear_kept, clear_missing'); \echo :SQLSTATE
SELECT pulsar.clear_topic('clear_a-partition-0'); \echo :SQLSTATE
SELECT pulsar.clear_topic(NULL); \echo :SQLSTATE
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT pulsar.clear_topic('clear_kept'); \echo :SQLSTATE
ROLLBACK;
BEGIN READ ONLY;
SELECT pulsar.clear_topic('clear_kept'); \echo :SQLSTATE
ROLLBACK;
BEGIN;
SELECT pulsar.ack(receipt) FROM pulsar.receive('clear_kept', 'jobs');
SELECT pulsar.clear_topic('clear_b, clear_kept'); \echo :SQLSTATE
ROLLBACK;
SELECT stored, backlog FROM pg_temp.contents('clear_b');
SELECT stored, backlog FROM pg_temp.contents('clear_kept');
