-- Random values: the encoder agrees with to_json, the decoder agrees with the input functions,
-- and what one writes the other reads.  Each query lists the differences, so shows no rows.
SET TimeZone = 'UTC';
SET DateStyle = ISO;
SET IntervalStyle = iso_8601;
SELECT setseed(0.42) \gset

CREATE FUNCTION pg_temp.pick(low int, high int) RETURNS int
  RETURN low + floor(random() * (high::float8 - low + 1));
CREATE FUNCTION pg_temp.one_of(VARIADIC choices text[]) RETURNS text
  RETURN choices[pg_temp.pick(1, cardinality(choices))];
-- Up to "most" of the choices, joined
CREATE FUNCTION pg_temp.some_of(most int, VARIADIC choices text[]) RETURNS text
  RETURN (SELECT coalesce(string_agg(pg_temp.one_of(VARIADIC choices), ''), '')
          FROM generate_series(1, pg_temp.pick(0, most)));
-- Rich in zeros, which numeric does not store
CREATE FUNCTION pg_temp.digits(most int) RETURNS text
  RETURN pg_temp.pick(0, 9) || pg_temp.some_of(most - 1, '0', '0', '0', '1', '5', '9');
CREATE FUNCTION pg_temp.number(whole int, fraction int) RETURNS text
  RETURN pg_temp.one_of('', '-') || pg_temp.digits(whole)
         || pg_temp.one_of('', '.' || pg_temp.digits(fraction));
CREATE FUNCTION pg_temp.string() RETURNS text
  RETURN pg_temp.some_of(12, 'a', 'plain text', ' ', '!', '#', '"', '\', ']', E'\n', E'\x01',
                         E'\x1f', E'\x7f', U&'\00E9', U&'\20AC', U&'\+01F600');
CREATE FUNCTION pg_temp.moment(first_year int, last_year int) RETURNS timestamp
  RETURN make_date(first_year, 1, 1) + pg_temp.pick(0, (last_year - first_year) * 365)
         + round(random()::numeric * 86400, pg_temp.pick(0, 6)) * interval '1 s';

SELECT count(pulsar.create_topic(t)) FROM unnest('{json_roundtrip,json_roundtrip_text}'::text[]) t \gset
SELECT pulsar.create_subscription('json_roundtrip', 'keep') \gset
SELECT pulsar.create_subscription('json_roundtrip_text', 'keep') \gset

-- Values, there and back
CREATE TYPE json_inner AS (at timestamptz, tags text[]);
CREATE FOREIGN TABLE json_rows (
    id int, b bool, i2 int2, i8 int8, f4 float4, f8 float8, n numeric, wide numeric,
    price numeric(12,2), t text, d date, tm time, ts timestamp, tz timestamptz, far timestamptz,
    span interval, u uuid, jb jsonb, grid numeric[], nested json_inner[], r tstzrange,
    tmz timetz, bytes bytea)
  SERVER pulsar OPTIONS (topic 'json_roundtrip');
CREATE FOREIGN TABLE json_bodies (id int, _payload text)
  SERVER pulsar OPTIONS (topic 'json_roundtrip');

CREATE TEMP TABLE sent (LIKE json_rows);
INSERT INTO sent SELECT id, nullif(id % 3, 2)::bool, pg_temp.pick(-32768, 32767),
    (pg_temp.pick(-2147483648, 2147483647)::int8 * 4294967296 + id) >> pg_temp.pick(0, 63),
    (random() - 0.5) * 10 ^ pg_temp.pick(-30, 30), (random() - 0.5) * 10 ^ pg_temp.pick(-300, 300),
    pg_temp.number(12, 12)::numeric,
    (pg_temp.number(8, 8) || 'e' || pg_temp.pick(-80, 280))::numeric,
    pg_temp.number(9, 2)::numeric, pg_temp.string(), pg_temp.moment(-4000, 12000),
    pg_temp.moment(2000, 2000), pg_temp.moment(1, 9999), pg_temp.moment(1960, 2040),
    pg_temp.moment(-4700, pg_temp.one_of('100', '290000')::int),
    make_interval(months => pg_temp.pick(-30, 30), days => pg_temp.pick(-2, 2),
                  secs => pg_temp.number(9, 6)::float8),
    md5(id::text)::uuid,
    jsonb_build_object(pg_temp.string(), jsonb_build_array(pg_temp.number(9, 9)::numeric, NULL)),
    ARRAY[[pg_temp.number(5, 5)::numeric], [NULL::numeric]],
    ARRAY[(pg_temp.moment(1900, 2100), ARRAY[pg_temp.string()])::json_inner, NULL],
    tstzrange(pg_temp.moment(1900, 2100), NULL),
    (pg_temp.moment(2000, 2000)::time || pg_temp.one_of('Z', '+05:45', '-15:59:59'))::timetz,
    substr(sha256(id::text::bytea), pg_temp.pick(1, 33))
  FROM generate_series(1, 1000) id;
SELECT count(pulsar.publish('json_roundtrip', sent)) FROM sent;

SELECT sent::text FROM sent EXCEPT SELECT json_rows::text FROM json_rows;

-- Byte for byte, but for the last two columns, where we differ on purpose
SELECT _payload FROM json_bodies FULL JOIN sent s USING (id)
  WHERE split_part(_payload, ',"tmz":', 1) IS DISTINCT FROM
        split_part(to_json(s)::text, ',"tmz":', 1);

-- Text that the encoder would not write, against the input functions
CREATE FOREIGN TABLE json_parsed (
    i int8, n numeric, price numeric(12,2), round numeric(9,-2), tiny numeric(3,5), tz timestamptz,
    ms timestamptz(3), t varchar(130), jb jsonb)
  SERVER pulsar OPTIONS (topic 'json_roundtrip_text');

CREATE FUNCTION pg_temp.iso_time() RETURNS text
  RETURN to_char(pg_temp.moment(1, 9999), 'YYYY-MM-DD"T"HH24:MI:SS')
         || pg_temp.one_of('', '.' || pg_temp.digits(9))
         || pg_temp.one_of('', 'Z', '+00:00', '-08', '+0545', '-03:30', '+15:59:59');
CREATE TEMP TABLE written AS SELECT
    pg_temp.number(14, 1)::numeric || 'e' || pg_temp.pick(1, 4) AS i, pg_temp.number(70, 70) AS n,
    pg_temp.number(9, 4) AS price, pg_temp.number(9, 2) AS round, '0.00' || pg_temp.digits(3) AS tiny,
    pg_temp.iso_time() AS tz, pg_temp.iso_time() AS ms, pg_temp.string() AS t,
    ('"' || pg_temp.some_of(9, 'plain', '\/', '\b', '\u00e9', '\u20AC', '\ud83d\uDE00') || '"')::json AS jb
  FROM generate_series(1, 1000);
SELECT count(pulsar.publish('json_roundtrip_text', to_json(written))) FROM written;

-- Record images are equal only if the stored bytes are.
SELECT w.* FROM written w, LATERAL (
    SELECT (i::numeric, n, price, round, tiny, tz, ms, t, jb)::json_parsed AS expected) e
  WHERE NOT EXISTS (SELECT FROM json_parsed p WHERE p *= expected);

DROP TABLE sent, written;
DROP FOREIGN TABLE json_rows, json_bodies, json_parsed;
DROP TYPE json_inner;
