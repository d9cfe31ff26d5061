-- Which partition a message goes to
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never

SELECT pulsar.create_topic('routing', 3), pulsar.create_subscription('routing', 'check');
CREATE FOREIGN TABLE routed (_key text, _payload text, _partition int, _topic text, _position numeric)
  SERVER pulsar OPTIONS (topic 'routing', subscription 'check');

-- The hashes are the Java client's.
CREATE TEMP TABLE java (n serial, key text, hash int);
INSERT INTO java (key, hash) VALUES
  ('', 0), ('hello', 99162322), ('customer-42', 375372493), (U&'h\00E9llo', 103094734),
  (U&'\65E5\672C', 835047), (U&'k\+01F600', 1875726),
  (U&'\+01F469\200D\+01F469\200D\+01F467', 1226182698), ('1234567890', 93320859),
  ('polygenelubricants', 0);
SELECT count(pulsar.publish('routing', '', key)) FROM java;
SELECT n, hash % 3, _partition, _topic FROM java FULL JOIN pulsar.consume(NULL::routed) ON _key = key ORDER BY n;

-- String.hashCode(), which runs over UTF-16 code units, less its sign
CREATE FUNCTION pg_temp.java_hash(key text) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
  hash bigint := 0;
  code int;
BEGIN
  FOR code IN SELECT ascii(c) FROM string_to_table(key, NULL) c LOOP
    IF code > 65535 THEN
      hash := hash * 31 + x'd800'::int + (code - 65536) / 1024;
      code := x'dc00'::int + code % 1024;
    END IF;
    hash := (hash * 31 + code) % 2147483648;
  END LOOP;
  RETURN hash;
END
$$;
SELECT bool_and(pg_temp.java_hash(key) = hash) FROM java;

-- 1,000 keys with characters of each width, then binary keys, which are hashed as their base64
SELECT count(pulsar.publish('routing', '', n || chr(128 + n) || chr(20000 + n) || chr(128000 + n)))
  FROM generate_series(1, 1000) n;
SELECT count(pulsar.publish('routing', '', sha224(int4send(n)))) FROM generate_series(1, 100) n;
SELECT count(*), count(DISTINCT _partition), bool_and(_partition = pg_temp.java_hash(_key) % 3)
  FROM pulsar.consume(NULL::routed, 2000);

-- A number is hashed as its text, and an ordering key not at all.
SELECT count(pulsar.publish('routing', '', 1234567890, ordering_key => n::text)) FROM generate_series(1, 9) n;
SELECT _partition, count(*) FROM pulsar.consume(NULL::routed) GROUP BY 1;

-- Messages with no key rotate: within a transaction, and from one to the next.
SELECT count(pulsar.publish('routing', n)) FROM generate_series(1, 300) n;
SELECT _partition, count(*) FROM pulsar.consume(NULL::routed, 2000) GROUP BY 1 ORDER BY 1;
DO $$
BEGIN
  FOR n IN 1..6 LOOP
    PERFORM pulsar.publish('routing', n);
    COMMIT;
    PERFORM pulsar.flush(topic => 'routing');
  END LOOP;
END
$$;
SELECT _partition, count(*) FROM pulsar.consume(NULL::routed) GROUP BY 1 ORDER BY 1;

-- Each partition keeps the order of publishing, across batches and transactions.
DO $$
BEGIN
  FOR part IN 0..3 LOOP
    PERFORM pulsar.publish('routing', n, n % 17) FROM generate_series(part * 5000 + 1, part * 5000 + 5000) n;
    COMMIT;
  END LOOP;
END
$$;
SELECT count(*), bool_and(n > previous)
  FROM (SELECT _payload::int AS n, lag(_payload::int) OVER (PARTITION BY _partition ORDER BY _position) AS previous
        FROM routed) pairs;

-- One partition is not the same as none.
SELECT pulsar.create_topic('routing_' || n, n), pulsar.create_subscription('routing_' || n, 'check'),
       pulsar.publish('routing_' || n, '', 'hello') FROM generate_series(0, 1) n;
ALTER FOREIGN TABLE routed OPTIONS (SET topic 'routing_0');
SELECT _partition, _topic FROM routed;
ALTER FOREIGN TABLE routed OPTIONS (SET topic 'routing_1');
SELECT _partition, _topic FROM routed;

DROP FOREIGN TABLE routed;
