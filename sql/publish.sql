-- pulsar.publish and pulsar.flush: the parts of a message, and bad input
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never
SET TimeZone = 'UTC';
SET DateStyle = ISO;

SELECT pulsar.create_subscription('publish', 'check');
CREATE FOREIGN TABLE published (
    _payload bytea, _key text, _key_bytes bytea, _properties jsonb, _event_time timestamptz,
    _ordering_key text)
  SERVER pulsar OPTIONS (topic 'publish', subscription 'check');

-- Bytes and text are sent as they are, and other types as JSON.
SELECT pulsar.publish('publish', '\x00ff'::bytea), pulsar.publish('publish', ''::bytea) \gset
SELECT _payload FROM pulsar.consume(NULL::published);
SELECT pulsar.publish('publish', 'a literal'), pulsar.publish('publish', U&'"\00E9"'::text),
       pulsar.publish('publish', '{ "a" :1 }'::json), pulsar.publish('publish', '{ "a" :1 }'::jsonb),
       pulsar.publish('publish', 42), pulsar.publish('publish', true),
       pulsar.publish('publish', ARRAY['a', NULL]), pulsar.publish('publish', r)
  FROM (SELECT 1 AS id, 'x' AS name) r \gset
SELECT encode(_payload, 'escape') FROM pulsar.consume(NULL::published);

-- NULL is a tombstone, which an empty body and a JSON null are not.
SELECT pulsar.publish('publish', NULL), pulsar.publish('publish', NULL::int),
       pulsar.publish('publish', ''), pulsar.publish('publish', 'null'::jsonb) \gset
SELECT encode(_payload, 'escape'), length(_payload) FROM pulsar.consume(NULL::published);

-- A key is its text, unless it is binary.  Its type is independent of the payload's.
SELECT pulsar.publish('publish', 1), pulsar.publish('publish', 1, NULL::int),
       pulsar.publish('publish', 1, ''), pulsar.publish('publish', 1, 'a "literal"'),
       pulsar.publish('publish', 'x'::text, 42), pulsar.publish('publish', 1, key => 9.50),
       pulsar.publish('publish', 1, timestamptz '2026-01-02 03:04:05+01'),
       pulsar.publish('publish', 1, '\x00fbff'::bytea) \gset
SELECT _key, _key_bytes FROM pulsar.consume(NULL::published);

-- Properties become strings.
SELECT pulsar.publish('publish', 1), pulsar.publish('publish', 1, properties => '{}'),
       pulsar.publish('publish', 1, properties => '{"s": "a\"b", "n": 1.50, "b": true, "gone": null, "": ""}') \gset
SELECT _properties FROM pulsar.consume(NULL::published);

-- Times are kept to the millisecond.
SELECT pulsar.publish('publish', 1),
       pulsar.publish('publish', 1, event_time => '2026-01-02 03:04:05.678321+01', ordering_key => 'o'),
       pulsar.publish('publish', 1, event_time => '1970-01-01 00:00:00.001Z', ordering_key => '') \gset
SELECT _event_time, _ordering_key FROM pulsar.consume(NULL::published);

-- A message with a time of delivery travels alone, and keeps its parts and its place.
SELECT pulsar.publish('publish', 'before'),
       pulsar.publish('publish', 'due', '\x01'::bytea, '{"p": "q"}', '2001-01-01Z', '2002-01-01Z', 'o'),
       pulsar.publish('publish', NULL, deliver_at => '2002-01-01Z'),
       pulsar.publish('publish', 'after') \gset
SELECT * FROM pulsar.consume(NULL::published);

-- The topic can change from row to row.
SELECT pulsar.create_subscription('publish_other', 'keep');
CREATE FOREIGN TABLE published_other (_payload text, _position numeric)
  SERVER pulsar OPTIONS (topic 'publish_other');
SELECT count(pulsar.publish(CASE WHEN n % 3 = 0 THEN 'publish_other' ELSE 'publish' END, n))
  FROM generate_series(1, 9) n;
SELECT string_agg(encode(_payload, 'escape'), ' ') FROM pulsar.consume(NULL::published);
SELECT string_agg(_payload, ' ' ORDER BY _position) FROM published_other;

-- Nothing shows before the commit, nor after a rollback or a failed statement.
BEGIN;
SELECT pulsar.publish('publish', 'rolled back') \gset
SELECT pulsar.flush() \gset
SELECT count(*) FROM published;
ROLLBACK;
SELECT pulsar.publish('publish', 1 / (3 - n)) FROM generate_series(1, 3) n;
SELECT count(*) FROM published;

-- Bad input
SELECT pulsar.publish(NULL, 1); \echo :SQLSTATE
SELECT pulsar.publish('', 1); \echo :SQLSTATE
SELECT pulsar.publish('publish', 1, server => 'publish_nowhere'); \echo :SQLSTATE
SELECT pulsar.publish('publish', 1, properties => '[1]'); \echo :SQLSTATE
SELECT pulsar.publish('publish', 1, properties => '"text"'); \echo :SQLSTATE
SELECT pulsar.publish('publish', 1, properties => '{"a": 1, "b": {"c": 1}}'); \echo :SQLSTATE
SELECT pulsar.publish('publish', 1, properties => '{"a": []}'); \echo :SQLSTATE
SELECT pulsar.publish('publish', 1, event_time => '1970-01-01Z'); \echo :SQLSTATE
SELECT pulsar.publish('publish', 1, event_time => '1969-12-31Z'); \echo :SQLSTATE
SELECT pulsar.publish('publish', 1, event_time => 'infinity'); \echo :SQLSTATE
SELECT pulsar.publish('publish', 1, deliver_at => '-infinity'); \echo :SQLSTATE
BEGIN READ ONLY;
SELECT pulsar.publish('publish', 1); \echo :SQLSTATE
ROLLBACK;
SELECT pulsar.flush(NULL); \echo :SQLSTATE
SELECT pulsar.flush('-1 s'); \echo :SQLSTATE
SELECT pulsar.flush(topic => 'a/b'); \echo :SQLSTATE
SELECT pulsar.flush(server => 'publish_nowhere'); \echo :SQLSTATE

-- The limit is 5 MB before compression, counting keys twice and 512 bytes of metadata.
\set VERBOSITY terse
\set room (5 * 1024 * 1024 - 512)
SELECT pulsar.publish('publish', repeat('x', :room + 1)); \echo :SQLSTATE
SELECT pulsar.publish('publish', repeat('x', :room - 1), 'k'); \echo :SQLSTATE
SELECT pulsar.publish('publish', repeat('x', :room), properties => '{"a": 1}'); \echo :SQLSTATE

-- The largest message arrives though it does not compress, and so do those around it.
CREATE TEMP TABLE largest AS
  SELECT substr(string_agg(sha512(int4send(n)), ''), 1, :room) AS body FROM generate_series(1, 82000) n;
SELECT pulsar.publish('publish', 'before'), pulsar.publish('publish', body),
       pulsar.publish('publish', 'after') FROM largest \gset
SELECT pulsar.flush(topic => 'publish') \gset
SELECT length(_payload), _payload = (SELECT body FROM largest) FROM pulsar.consume(NULL::published);

DROP FOREIGN TABLE published, published_other;
