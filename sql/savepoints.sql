-- A message shares the fate of the subtransaction that published it
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never

SELECT pulsar.create_subscription('savepoints_' || n, 'check') FROM generate_series(0, 1) n;
CREATE FOREIGN TABLE savepoints_0 (_key text, _payload text, _position numeric)
  SERVER pulsar OPTIONS (topic 'savepoints_0', subscription 'check');
CREATE FOREIGN TABLE savepoints_1 (_key text, _payload text, _position numeric)
  SERVER pulsar OPTIONS (topic 'savepoints_1', subscription 'check');

CREATE PROCEDURE pg_temp.put(key text, size int = 0) LANGUAGE sql
  AS $$ SELECT pulsar.publish('savepoints_0', repeat('x', size), key) $$;
CREATE TEMP VIEW arrived AS SELECT string_agg(_key, ' ') FROM pulsar.consume(NULL::savepoints_0);

-- A transaction's messages are written to the outbox early whenever they pass 1 MB.
\set spill 1100000

-- Released, rolled back, rolled back twice, and left open
BEGIN;
CALL pg_temp.put('a');
SAVEPOINT s; CALL pg_temp.put('b'); RELEASE s;
SAVEPOINT s; CALL pg_temp.put('LOST'); ROLLBACK TO s;
CALL pg_temp.put('LOST'); ROLLBACK TO s;
CALL pg_temp.put('c');
COMMIT;
TABLE arrived;

-- A released savepoint goes with its parent, even one that published nothing.
BEGIN;
SAVEPOINT parent; SAVEPOINT child; CALL pg_temp.put('LOST'); RELEASE child; ROLLBACK TO parent;
SAVEPOINT child; CALL pg_temp.put('a'); RELEASE child;
SAVEPOINT sibling; ROLLBACK TO sibling;
COMMIT;
TABLE arrived;

-- A spill takes the ancestors' messages along, and they survive its rollback.
BEGIN;
CALL pg_temp.put('a');
SAVEPOINT parent; CALL pg_temp.put('b');
SAVEPOINT child; CALL pg_temp.put('LOST', :spill); CALL pg_temp.put('LOST'); ROLLBACK TO child;
CALL pg_temp.put('c');
COMMIT;
TABLE arrived;

-- After a spill that is kept, they are not written again.
BEGIN;
CALL pg_temp.put('a');
SAVEPOINT s; CALL pg_temp.put('b', :spill); CALL pg_temp.put('c'); RELEASE s;
SAVEPOINT s; CALL pg_temp.put('LOST', :spill); ROLLBACK TO s;
CALL pg_temp.put('d');
COMMIT;
TABLE arrived;

-- A rollback undoes a spill, and so does a failure at commit.
BEGIN; CALL pg_temp.put('LOST', :spill); ROLLBACK;
CREATE TEMP TABLE deferred (n int UNIQUE DEFERRABLE INITIALLY DEFERRED);
BEGIN; CALL pg_temp.put('LOST', :spill); CALL pg_temp.put('LOST'); INSERT INTO deferred VALUES (1), (1); COMMIT;
TABLE arrived;

-- A refused message takes only its own block with it.  Procedures can end transactions.
DO $$
BEGIN
  CALL pg_temp.put('a');
  BEGIN
    CALL pg_temp.put('LOST');
    CALL pg_temp.put('LOST', 6000000);
  EXCEPTION WHEN program_limit_exceeded THEN
    CALL pg_temp.put('b');
  END;
  FOR n IN 1..4 LOOP
    PERFORM pulsar.publish('savepoints_0', '', n);
    IF n = 2 THEN ROLLBACK; ELSE COMMIT; END IF;
  END LOOP;
END
$$;
TABLE arrived;

-- Random programs.  Each message is also a row, written in the same subtransaction.
CREATE TEMP TABLE model (n serial, topic int, size int);
CREATE FUNCTION pg_temp.run(depth int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  message model;
BEGIN
  FOR step IN 1..floor(random() * 5) LOOP
    IF depth = 5 OR random() < 0.45 THEN
      INSERT INTO model (topic, size)
        VALUES (round(random()), random() * CASE WHEN random() < 0.2 THEN 1400000 ELSE 20 END)
        RETURNING * INTO message;
      PERFORM pulsar.publish('savepoints_' || message.topic, repeat('x', message.size), message.n);
    ELSE
      BEGIN
        PERFORM pg_temp.run(depth + 1);
        IF random() < 0.3 THEN
          RAISE 'undo';
        END IF;
      EXCEPTION WHEN raise_exception THEN
      END;
    END IF;
  END LOOP;
END
$$;

SELECT setseed(0.15) \gset
DO $$
BEGIN
  FOR program IN 1..60 LOOP
    PERFORM pg_temp.run(0), pg_temp.run(0);
    IF random() < 0.1 THEN ROLLBACK; ELSE COMMIT; END IF;
  END LOOP;
END
$$;

-- Many were kept, many undone, and some spilled by themselves.
SELECT count(*) > 100, max(n) - count(*) > 100, count(*) FILTER (WHERE size > 1048576) > 3 FROM model;

-- The topics hold the same, in the same order: no rows.
SELECT * FROM (SELECT topic, rank() OVER (PARTITION BY topic ORDER BY n), n, size FROM model) m
  NATURAL FULL JOIN (
    SELECT 0 AS topic, rank() OVER (ORDER BY _position), _key::int AS n, length(_payload) AS size,
           true AS stored FROM savepoints_0
    UNION ALL
    SELECT 1, rank() OVER (ORDER BY _position), _key::int, length(_payload), true FROM savepoints_1) s
  WHERE m.n IS NULL OR stored IS NULL ORDER BY topic, rank LIMIT 10;

DROP VIEW arrived;
DROP FOREIGN TABLE savepoints_0, savepoints_1;
