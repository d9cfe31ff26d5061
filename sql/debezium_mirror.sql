-- A pipe that mirrors what Debezium writes, whose keys are objects in its own forms
\pset format unaligned
\pset tuples_only on
\pset null <null>
SET datestyle = 'ISO';

SELECT pulsar.create_subscription('debezium_mirror', 's');
CREATE TABLE dbz_copy (code text, day date, total numeric(6,2), doc jsonb, PRIMARY KEY (code, day));
CREATE FOREIGN TABLE dbz_changes (code text, day date, total numeric(6,2), doc jsonb)
  SERVER pulsar OPTIONS (topic 'debezium_mirror', subscription 's', envelope 'debezium');
SELECT pulsar.create_pipe('debezium', 'dbz_changes', 'dbz_copy', mode => 'mirror');

SELECT count(pulsar.publish('debezium_mirror',
  CASE WHEN op IS NOT NULL THEN
    jsonb_build_object('source', '{}'::jsonb, 'op', op, CASE op WHEN 'd' THEN 'before' ELSE 'after' END, key || rest) END,
  jsonb_build_object('schema', '{"fields": []}'::jsonb, 'payload', key)::text))
FROM (VALUES
  ('r', jsonb '{"code": "a", "day": 1}', jsonb '{"total": "AQ==", "doc": "[1]"}'),
  ('c', '{"code": "b", "day": 2}', '{}'),
  ('c', '{"code": "c", "day": 3}', '{}'),
  ('u', '{"code": "a", "day": 1}', '{"total": "Ag==", "doc": "__debezium_unavailable_value"}'),
  ('d', '{"code": "b", "day": 2}', '{}'),
  (NULL, '{"code": "b", "day": 2}', NULL),
  (NULL, '{"code": "c", "day": 3}', NULL)) changes (op, key, rest);

DO $$ BEGIN
  WHILE EXISTS (SELECT FROM dbz_changes)
        AND NOT EXISTS (SELECT FROM pulsar.status WHERE pipe = 'debezium' AND state = 'blocked') LOOP
    PERFORM pg_sleep(0.01);
  END LOOP;
END $$;
TABLE dbz_copy;
SELECT count(*) FROM pulsar.dead_letters WHERE topic LIKE '%/debezium_mirror';

SELECT pulsar.drop_pipe('debezium');
DROP FOREIGN TABLE dbz_changes;
DROP TABLE dbz_copy;
