-- What a lease, a back-off and a delay hold up on each type of subscription
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never

CREATE TEMP VIEW types AS SELECT unnest('{exclusive,failover,key_shared,shared}'::text[]) AS type;
CREATE TEMP TABLE held (type text, value jsonb, receipt text);
CREATE FUNCTION pg_temp.hold(type text, most int) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  result jsonb;
BEGIN
  WITH new AS (INSERT INTO held SELECT type, value, receipt FROM pulsar.receive('types', type, most) RETURNING value)
  SELECT jsonb_agg(value) INTO result FROM new;
  RETURN result;
EXCEPTION WHEN object_in_use THEN
  RETURN SQLSTATE;
END $$;

SELECT count(pulsar.create_subscription('types', type, type, policies => '{"backoff": "1 day"}')) FROM types;
SELECT count(pulsar.publish('types', n, key, ordering_key => ordering_key))
  FROM (VALUES (1, 'a', NULL), (2, 'b', NULL), (3, 'a', NULL), (4, NULL, NULL), (5, 'b', 'a'), (6, 'a', 'c'),
               (7, NULL, NULL)) messages (n, key, ordering_key);

-- Beside the holder of message 1.  An ordering key outranks a key, and a message with neither is never held up.
SELECT type, pg_temp.hold(type, 1), pg_temp.hold(type, 2), pg_temp.hold(type, 9) FROM types;

-- Where there is order, a message that waits out its back-off holds up those behind it.
WITH ended AS (DELETE FROM held RETURNING *)
SELECT count(pulsar.nack(receipt, CASE WHEN value <> '1' THEN interval '0' END)) FROM ended;
SELECT type, pg_temp.hold(type, 9) FROM types;
WITH ended AS (DELETE FROM held RETURNING *) SELECT count(pulsar.ack(receipt)) FROM ended;

-- Until it is deleted.
CREATE FOREIGN TABLE types_backlog (_value jsonb) SERVER pulsar OPTIONS (topic 'types', subscription 'exclusive');
DELETE FROM types_backlog WHERE _value = '1' RETURNING *;
ALTER FOREIGN TABLE types_backlog OPTIONS (SET subscription 'key_shared');
DELETE FROM types_backlog WHERE _value = '1' RETURNING *;
SELECT type, pg_temp.hold(type, 9) FROM types;

-- The type is a policy, and leases outlive a change of it.
SELECT pulsar.publish('types', 8, 'a');
SELECT pg_temp.hold('exclusive', 9);
SELECT pulsar.set_policies('types', '{"type": "shared"}', 'exclusive');
SELECT pg_temp.hold('exclusive', 9);
WITH ended AS (DELETE FROM held RETURNING *) SELECT count(pulsar.ack(receipt)) FROM ended;

-- On every type a delayed message holds up no other, and does not come early.
SELECT count(pulsar.create_subscription('types_delay', type, type)) FROM types;
SELECT now() + '499 ms' AS due, pulsar.publish('types_delay', 1, 'a', deliver_at => now() + '1 day'),
       pulsar.publish('types_delay', 2, 'a', deliver_at => now() - interval '1 day'),
       pulsar.publish('types_delay', 3, 'a', deliver_at => now() + '500 ms') \gset
CREATE FUNCTION pg_temp.next(type text, due timestamptz) RETURNS text
  RETURN (SELECT concat(value, CASE WHEN value = '3' AND clock_timestamp() < due THEN ' early' END, pulsar.ack(receipt))
          FROM pulsar.receive('types_delay', type, wait => '1 min'));
SELECT type, least(first, second), greatest(first, second)
  FROM types, pg_temp.next(type, :'due') first, pg_temp.next(type || left(first, 0), :'due') second;
SELECT type, (SELECT count(*) FROM pulsar.read('types_delay', type)) FROM types;

-- Failover has a holder for each partition.
SELECT pulsar.create_topic('types_split', 2), pulsar.create_subscription('types_split', 'main', 'failover');
SELECT count(pulsar.publish('types_split', n, n % 2)) FROM generate_series(1, 6) n;
SELECT value FROM (SELECT value FROM pulsar.receive('types_split', 'main')
                   UNION ALL SELECT value FROM pulsar.receive('types_split', 'main')
                   UNION ALL SELECT value FROM pulsar.receive('types_split', 'main')) three ORDER BY 1;

-- The initial position; and a small receiver queue, which limits no call.
SELECT pulsar.create_subscription('types', 'late', 'shared', 'latest', '{"receiver_queue_size": 1}');
SELECT count(pulsar.publish('types', n, deliver_at => now() - interval '1 day')) FROM generate_series(11, 15) n;
SELECT pg_temp.hold('late', 9);

-- Bad input
SELECT pulsar.create_subscription('types', 'bad', 'sharde'); \echo :SQLSTATE
SELECT pulsar.create_subscription('types', 'bad', 'shared', policies => '{"type": "failover"}'); \echo :SQLSTATE
SELECT pulsar.set_policies('types', '{"max_redeliveries": -2}', 'shared'); \echo :SQLSTATE
SELECT pulsar.set_policies('types', '{"receiver_queue_size": 0}', 'shared'); \echo :SQLSTATE
SELECT pulsar.set_policies('types', '{"compression": "lz4"}', 'shared'); \echo :SQLSTATE
SELECT pulsar.set_policies('types', '{"backoff": 0}', 'missing'); \echo :SQLSTATE

DROP FOREIGN TABLE types_backlog;
