-- Consuming a non-persistent topic
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never

\set topic non-persistent://public/default/fleeting
SELECT pulsar.create_subscription(:'topic', 'main', 'shared', policies => '{"max_redeliveries": 1}');
CREATE FOREIGN TABLE fleeting (_value jsonb, _redelivery_count int)
  SERVER pulsar OPTIONS (topic :'topic', subscription 'main');

-- Only a consumer that is attached gets a message, and the database attaches when it first consumes.
SELECT pulsar.publish(:'topic', 1);
SELECT pulsar.flush();
SELECT * FROM pulsar.consume(NULL::fleeting);
SELECT pulsar.publish(:'topic', 2);
SELECT * FROM pulsar.consume(NULL::fleeting, wait => '1 min');

-- What has arrived comes again after a rollback, and can become a dead letter.
SELECT pulsar.publish(:'topic', 3);
BEGIN;
SELECT * FROM pulsar.consume(NULL::fleeting, wait => '1 min');
ROLLBACK;
SELECT value, redelivery_count, pulsar.nack(receipt) FROM pulsar.receive(:'topic', 'main');
SELECT (message).value, pulsar.replay_dead_letter(id) FROM pulsar.dead_letters WHERE topic = :'topic';
SELECT * FROM pulsar.consume(NULL::fleeting);

-- Nothing is stored.
SELECT count(*) FROM pulsar.read(:'topic');
SELECT pulsar.seek(:'topic', 'main', '-infinity'); \echo :SQLSTATE
SELECT kind, guarantee FROM pulsar.status WHERE topic = :'topic' ORDER BY 1;

DROP FOREIGN TABLE fleeting;
