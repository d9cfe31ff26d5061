-- Dead letters
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never

CREATE TEMP VIEW types AS SELECT unnest('{exclusive,failover,key_shared,shared}'::text[]) AS type;
CREATE TEMP VIEW letters AS SELECT * FROM pulsar.dead_letters WHERE topic LIKE '%/dead%';
CREATE TEMP TABLE done (type text, n int CONSTRAINT lucky CHECK (n <> 13));

-- On every type, a batch that fails is split until the one message at fault fails alone.
SELECT count(pulsar.create_subscription('dead', type, type, policies => '{"max_redeliveries": 2}')) FROM types;
SELECT count(pulsar.publish('dead', jsonb_build_object('n', n), n % 3)) FROM generate_series(1, 20) n;
DO $$
DECLARE
  type text;
BEGIN
  FOREACH type IN ARRAY ARRAY(TABLE types) LOOP
    EXECUTE format('CREATE FOREIGN TABLE dead_%s (n int, _redelivery_count int) SERVER pulsar
                    OPTIONS (topic ''dead'', subscription %1$L)', type);
    FOR attempt IN 1..30 LOOP
      BEGIN
        EXECUTE format('INSERT INTO done SELECT %L, n FROM pulsar.consume(NULL::dead_%1$s)', type);
      EXCEPTION WHEN check_violation THEN
      END;
      COMMIT;
    END LOOP;
  END LOOP;
END
$$;
SELECT type, string_agg(n::text, ' ') FROM done GROUP BY type ORDER BY type;
SELECT subscription, (message).value, (message).key, sqlstate, error FROM letters ORDER BY 1;
SELECT subscription, dead_letters FROM pulsar.status WHERE topic LIKE '%/dead' AND kind = 'subscription' ORDER BY 1;

-- A replay goes to its own subscription only, at commit, ahead of the backlog and with a fresh count.
SELECT pulsar.publish('dead', '{"n": 21}');
SELECT id FROM letters WHERE subscription = 'key_shared' \gset
BEGIN;
SELECT pulsar.replay_dead_letter(:id);
ROLLBACK;
TABLE dead_key_shared;
SELECT pulsar.replay_dead_letter(:id);
TABLE dead_key_shared;
TABLE dead_shared;
BEGIN;
SELECT * FROM pulsar.consume(NULL::dead_key_shared, 1);
TABLE dead_key_shared;
ROLLBACK;
-- Having failed alone, it comes alone.
SELECT * FROM pulsar.consume(NULL::dead_key_shared);
TABLE dead_key_shared;

-- It can die again, be deleted, or be discarded.
SELECT pulsar.replay_dead_letter(id) FROM letters WHERE subscription IN ('exclusive', 'failover');
SELECT value, pulsar.nack(receipt, reason => 'again', dead_letter => true) FROM pulsar.receive('dead', 'exclusive');
DELETE FROM dead_failover RETURNING n;
SELECT pulsar.discard_dead_letter(id) FROM letters WHERE subscription = 'shared';
SELECT subscription, (message).value, sqlstate, error FROM letters;
SELECT type, (SELECT jsonb_agg(value) FROM pulsar.read('dead', type)) FROM types;

-- Nacks and expired leases count as well.  The letter has every field, and so has its copy in the topic.
SELECT pulsar.create_subscription('dead_jobs', 'main', 'shared',
                                  policies => '{"max_redeliveries": 1, "backoff": 0, "dead_letter_topic": true}');
SELECT pulsar.publish('dead_jobs', 'first'::text, '\x00ff'::bytea, '{"a": "b"}', '2020-01-01 00:00+00', ordering_key => 'o'),
       pulsar.publish('dead_jobs', NULL::text);
SELECT redelivery_count, pulsar.nack(receipt) FROM pulsar.receive('dead_jobs', 'main');
SELECT redelivery_count, pulsar.nack(receipt, reason => 'no luck') FROM pulsar.receive('dead_jobs', 'main');
SELECT redelivery_count FROM pulsar.receive('dead_jobs', 'main', lease => '1 ms');
SELECT redelivery_count FROM pulsar.receive('dead_jobs', 'main', wait => '1 min', lease => '1 ms');
SELECT count(*) FROM pulsar.receive('dead_jobs-main-DLQ', 'main', wait => '1 min') WHERE pulsar.ack(receipt) IS NOT NULL;
SELECT count(*) FROM pulsar.read('dead_jobs-main-DLQ', 'main', wait => '1 min');
SELECT l.error, m.redelivery_count, m.payload, m.key_bytes, m.ordering_key, m.properties, m.event_time,
       (c.payload, c.key_bytes, c.ordering_key, c.event_time)
         IS NOT DISTINCT FROM (m.payload, m.key_bytes, m.ordering_key, m.event_time),
       c.properties - 'ORIGIN_MESSAGE_ID'
  FROM letters l, LATERAL (SELECT (l.message).*) m
  JOIN pulsar.read('dead_jobs-main-DLQ') c ON c.properties->>'ORIGIN_MESSAGE_ID' = m.message_id ORDER BY l.id;

-- A topic of one's own choice; and a message that cannot be decoded.
SELECT pulsar.set_policies('dead', '{"max_redeliveries": 0, "dead_letter_topic": "dead_end"}', 'failover');
SELECT pulsar.publish('dead', '{"n": "many"}');
\set VERBOSITY sqlstate
SELECT * FROM pulsar.consume(NULL::dead_failover);
\set VERBOSITY default
SELECT value FROM pulsar.read('dead_end', 'failover', wait => '1 min');
SELECT sqlstate FROM letters WHERE subscription = 'failover';

-- Bad input
SELECT pulsar.replay_dead_letter(-1); \echo :SQLSTATE
SELECT pulsar.discard_dead_letter(-1); \echo :SQLSTATE
SELECT pulsar.replay_dead_letter(NULL); \echo :SQLSTATE
SELECT pulsar.set_policies('dead', '{"dead_letter_topic": "a/b"}', 'shared'); \echo :SQLSTATE

-- A letter outlives its subscription, but then has nowhere to go back to.
SELECT pulsar.drop_subscription('dead', 'failover', force => true);
SELECT pulsar.replay_dead_letter(id) FROM letters WHERE subscription = 'failover'; \echo :SQLSTATE

DROP FOREIGN TABLE dead_exclusive, dead_failover, dead_key_shared, dead_shared;
