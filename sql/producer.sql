-- The producer's policies
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never

SELECT pulsar.create_topic('producer'), pulsar.create_subscription('producer', 'check');
CREATE FOREIGN TABLE produced (_key text, _payload text, _ordering_key text, _message_id text,
                               _producer_name text, _sequence_id bigint, _partition int)
  SERVER pulsar OPTIONS (topic 'producer', subscription 'check');

-- Consumes everything, and shows the payloads with a bar between entries.
CREATE FUNCTION pg_temp.entries() RETURNS text LANGUAGE sql AS $$
  SELECT string_agg(entry, ' | ' ORDER BY first)
  FROM (SELECT string_agg(rtrim(_payload), ' ' ORDER BY _sequence_id) AS entry, min(_sequence_id) AS first
        FROM pulsar.consume(NULL::produced) GROUP BY substring(_message_id FROM '^\d+:\d+')) entries
$$;
PREPARE nine (int) AS
  SELECT count(pulsar.publish('producer', rpad(n::text, $1), 'k' || n % 3)) FROM generate_series(1, 9) n;

-- By default a transaction's messages share an entry, whatever their keys.
EXECUTE nine(1) \gset
SELECT pg_temp.entries();

-- A batch ends at a number of messages or bytes, and never holds more than may be pending.
SELECT pulsar.set_policies('producer', '{"batch_max_messages": 4}') \gset
EXECUTE nine(1) \gset
SELECT pg_temp.entries();
SELECT pulsar.set_policies('producer', '{"max_pending_messages": 2}') \gset
EXECUTE nine(1) \gset
SELECT pg_temp.entries();
SELECT pulsar.set_policies('producer',
  '{"batch_max_messages": null, "max_pending_messages": -1, "batch_max_bytes": "1kB"}') \gset
EXECUTE nine(300) \gset
SELECT pg_temp.entries();
EXECUTE nine(2000) \gset
SELECT pg_temp.entries();

-- By key, each key keeps its order, and no message shows its bucket.
SELECT pulsar.set_policies('producer', '{"batch_max_bytes": null, "batching": "by_key"}') \gset
EXECUTE nine(1) \gset
SELECT count(*), count(_ordering_key) FROM produced;
SELECT pg_temp.entries();

-- An ordering key outranks the key, and messages with neither share a batch.
SELECT count(pulsar.publish('producer', n, key, ordering_key => ordering_key))
  FROM (VALUES (1, NULL, NULL), (2, 'a', 'b'), (3, 'a', NULL), (4, 'b', NULL), (5, NULL, NULL), (6, NULL, 'a'))
       v (n, key, ordering_key) \gset
SELECT pg_temp.entries();

-- Without batching there is no index within an entry.
SELECT pulsar.set_policies('producer', '{"batching": "off"}') \gset
EXECUTE nine(1) \gset
SELECT DISTINCT split_part(_message_id, ':', 4) FROM produced;
SELECT pg_temp.entries();

-- Every codec reads back under every rule, and NULL stays apart from empty.
CREATE TEMP TABLE samples AS
  VALUES ('null', NULL), ('empty', ''), ('short', 'x'), ('long', repeat(U&'n\00E9', 5000));
DO $$
DECLARE
  policies record;
BEGIN
  FOR policies IN SELECT * FROM unnest('{none,lz4,zlib,zstd,snappy}'::text[]) compression,
                                unnest('{ordered,by_key,off}'::text[]) batching LOOP
    PERFORM pulsar.set_policies('producer', to_jsonb(policies));
    PERFORM pulsar.publish('producer', column2, column1) FROM samples;
    COMMIT;
    PERFORM pulsar.flush(topic => 'producer');
  END LOOP;
END
$$;
SELECT _key, count(*), bool_and(_payload IS NOT DISTINCT FROM column2)
  FROM pulsar.consume(NULL::produced) JOIN samples ON _key = column1 GROUP BY 1 ORDER BY 1;

-- Whatever waits for a message ends its batch's delay.
SELECT pulsar.set_policies('producer', '{"batching": null, "batch_max_delay": "1 min"}') \gset
SET statement_timeout = '45 s';
SELECT pulsar.publish('producer', 'flushed') \gset
SELECT pulsar.flush(topic => 'producer') \gset
SELECT pulsar.publish('producer', 'selected') \gset
SELECT count(*) FROM produced;
CALL pulsar.send('producer', 'sent') \gset
SELECT pulsar.publish('producer', 'consumed') \gset
SELECT pg_temp.entries();
RESET statement_timeout;

-- The name is a prefix.
SELECT pulsar.publish('producer', '') \gset
SELECT regexp_replace(_producer_name, '[0-9a-f]{16}$', '...') FROM pulsar.consume(NULL::produced);
SELECT pulsar.set_policies('producer', '{"producer_name": "shop"}') \gset
SELECT pulsar.publish('producer', '') \gset
SELECT regexp_replace(_producer_name, '[0-9a-f]{16}$', '...') FROM pulsar.consume(NULL::produced);

-- The hashes are the Java client's Murmur3_32Hash.
SELECT pulsar.create_topic('producer_hashed', 7, '{"hashing": "murmur3"}'),
       pulsar.create_subscription('producer_hashed', 'check');
ALTER FOREIGN TABLE produced OPTIONS (SET topic 'producer_hashed');
SELECT count(pulsar.publish('producer_hashed', hash, key))
  FROM (VALUES ('', 0), ('hello', 613153351), ('customer-42', 220234549), (U&'h\00E9llo', 1017094248),
               (U&'\65E5\672C', 1155135810), (U&'k\+01F600', 1566111102)) v (key, hash);
SELECT count(*), bool_and(_partition = _payload::int % 7) FROM pulsar.consume(NULL::produced);

-- Bad values
SELECT pulsar.set_policies('producer', '{"compression": "gzip"}'); \echo :SQLSTATE
SELECT pulsar.set_policies('producer', '{"batching": "by_kye"}'); \echo :SQLSTATE
SELECT pulsar.set_policies('producer', '{"hashing": "md5"}'); \echo :SQLSTATE
SELECT pulsar.set_policies('producer', '{"batch_max_messages": 0}'); \echo :SQLSTATE
SELECT pulsar.set_policies('producer', '{"batch_max_bytes": "1GB"}'); \echo :SQLSTATE
SELECT pulsar.set_policies('producer', '{"batch_max_delay": "1 hour"}'); \echo :SQLSTATE
SELECT pulsar.set_policies('producer', '{"max_pending_messages": 0}'); \echo :SQLSTATE
SELECT pulsar.set_policies('producer', '{"send_timeout": 0}'); \echo :SQLSTATE
SELECT pulsar.set_policies('producer', '{"producer_name": "two words"}'); \echo :SQLSTATE
SELECT pulsar.set_policies('producer', '{"chunking": "perhaps"}'); \echo :SQLSTATE

DROP FOREIGN TABLE produced;
