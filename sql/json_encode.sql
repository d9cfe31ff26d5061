-- The JSON that each type is published as
\pset format unaligned
\pset tuples_only on
SELECT pulsar.create_topic('json_encode') \gset
SELECT pulsar.create_subscription('json_encode', 'keep') \gset
CREATE FOREIGN TABLE json_encode (_payload text, _position numeric)
  SERVER pulsar OPTIONS (topic 'json_encode');

CREATE TYPE json_mood AS ENUM ('fine', 'so "so"');
CREATE DOMAIN json_count AS int CHECK (VALUE >= 0);
CREATE TYPE json_pair AS (n json_count, gone int, "a ""b""" text[]);
ALTER TYPE json_pair DROP ATTRIBUTE gone;

-- None of these may show.
SET DateStyle = 'SQL, DMY';
SET IntervalStyle = sql_standard;
SET TimeZone = 'Asia/Kathmandu';
SET extra_float_digits = -5;
SET bytea_output = escape;

DO $$
BEGIN
  -- Numbers
  PERFORM pulsar.publish('json_encode',
    ROW(true, false, NULL::int, (-32768)::int2, 2147483647, (-9223372036854775808)::int8));
  PERFORM pulsar.publish('json_encode',
    ARRAY[0.1::float8 + 0.2::float8, '-0', 1e300, 'NaN', 'Infinity', '-Infinity']);
  PERFORM pulsar.publish('json_encode', ARRAY[1.1, 3.4028235e38, 'NaN']::float4[]);
  PERFORM pulsar.publish('json_encode',
    ARRAY[0, 0.00, -0.00005, 10000, 9.50, 1e-70, 'NaN', '-Infinity']);

  -- Strings and bytes
  PERFORM pulsar.publish('json_encode',
    ROW(E'"\\/\b\f\n\r\t\x01\x1f'::text, 'v'::varchar(3), 'c'::char(3), 'n'::name, ''::text));
  PERFORM pulsar.publish('json_encode', ARRAY['', '\x00', '\xfbff', '\x010203']::bytea[]);
  PERFORM pulsar.publish('json_encode', ROW('{"a" :1}'::json, '{"b":[null]}'::jsonb));

  -- Times
  PERFORM pulsar.publish('json_encode', ARRAY['2026-01-01 05:45:01', '1999-12-31 23:59:59.12Z',
    '0044-03-15 12:00Z BC', '12345-01-01Z', 'infinity', '-infinity']::timestamptz[]);
  PERFORM pulsar.publish('json_encode',
    ROW(timestamp '2026-02-03 04:05:06.000007', date '2026-02-03', date '0001-01-01 BC',
        time '24:00', timetz '01:02:03.4+05', timetz '01:02:03-00:30:15'));
  PERFORM pulsar.publish('json_encode',
    ARRAY['0', '1 year 2 months -3 days +04:05:06.7', '-0.5 seconds']::interval[]);

  -- Arrays, composites, domains and enums
  PERFORM pulsar.publish('json_encode', ROW('{}'::int[], '{{1,2},{NULL,4}}'::int[]));
  PERFORM pulsar.publish('json_encode', ARRAY[(1, '{x,NULL}'), NULL, (NULL, NULL)]::json_pair[]);
  PERFORM pulsar.publish('json_encode', ARRAY[ROW(1), ROW('a'::text, ROW(true)), ROW()]);
  PERFORM pulsar.publish('json_encode', ROW(7::json_count, 'so "so"'::json_mood));

  -- Other types are their text.
  PERFORM pulsar.publish('json_encode',
    ROW('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid, inet '192.0.2.0/24', '1 2'::int2vector,
        point(0.1::float8 + 0.2::float8, 1), tstzrange('2026-01-02 03:04Z', NULL),
        'json_encode'::regclass));

  -- A lone string is not JSON, and any other lone value is.
  PERFORM pulsar.publish('json_encode', 'say "hi"'::varchar);
  PERFORM pulsar.publish('json_encode', '{ "a" :1 }'::json);
  PERFORM pulsar.publish('json_encode', 9.50);
  PERFORM pulsar.publish('json_encode', date '2026-02-03');

  -- The session's settings are back.
  ASSERT current_setting('TimeZone') = 'Asia/Kathmandu' AND current_schema() = 'public';
END
$$;

-- A changed composite type is followed.
ALTER TYPE json_pair ADD ATTRIBUTE added bool;
SELECT pulsar.publish('json_encode', (1, '{}', true)::json_pair) \gset

SELECT _payload FROM json_encode ORDER BY _position;

DROP FOREIGN TABLE json_encode;
DROP TYPE json_pair, json_mood, json_count;

-- Pointers make nested objects, and a unit makes a number.
SELECT pulsar.create_topic('json_nested') \gset
SELECT pulsar.create_subscription('json_nested', 'keep') \gset
CREATE FOREIGN TABLE json_nested (
    city text OPTIONS (field '/ship/city'), at timestamptz OPTIONS (unit 'ms'),
    zip int OPTIONS (field '/ship/zip'), _payload text)
  SERVER pulsar OPTIONS (topic 'json_nested');
INSERT INTO json_nested VALUES ('Oslo', '1969-12-31 23:59:59.9995Z', NULL);
SELECT _payload FROM json_nested;
INSERT INTO json_nested (at) VALUES ('infinity');
ALTER FOREIGN TABLE json_nested ADD ship jsonb;
INSERT INTO json_nested (zip) VALUES (1);
DROP FOREIGN TABLE json_nested;
