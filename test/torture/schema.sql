-- What the clients write beside their messages. It commits with them, so it is the history.

-- A publisher locks a lane to number its messages, so those of a lane have one right order.
CREATE TABLE lanes (lane int PRIMARY KEY, last bigint NOT NULL DEFAULT 0);
CREATE TABLE published (id bigint, topic text, lane int, key text, rank bigint, due timestamptz);
CREATE TABLE consumed (
  arrival bigserial, topic text, subscription text, id bigint, in_order boolean DEFAULT true,
  xid xid8 DEFAULT pg_current_xact_id(), snapshot pg_snapshot DEFAULT pg_current_snapshot());
CREATE TABLE replayed (topic text, subscription text, id bigint);

CREATE FUNCTION id_of(payload bytea) RETURNS bigint
  RETURN (convert_from(payload, 'UTF8')::jsonb ->> 'id')::bigint;

CREATE VIEW dead_lettered AS
  SELECT id AS letter, substring(topic FROM '/(\w+)-\w+$') AS topic, subscription, id_of((message).payload) AS id
  FROM pulsar.dead_letters;

-- What was consumed in order: not deleted, replayed, delayed or acknowledged late.
CREATE VIEW orderly AS
  SELECT c.*, p.key FROM consumed c JOIN published p USING (id, topic)
  WHERE in_order AND due IS NULL
    AND NOT EXISTS (SELECT FROM replayed r WHERE (r.subscription, r.id) = (c.subscription, c.id));

-- Those of them whose consumer could not see what became of its key's previous message.
CREATE VIEW blind AS
  SELECT topic, subscription, id
  FROM (SELECT *, lag(xid) OVER (PARTITION BY topic, subscription, key ORDER BY arrival) AS previous
        FROM orderly WHERE subscription <> 'shared') o
  WHERE previous <> xid AND NOT pg_visible_in_snapshot(previous, snapshot);

CREATE FUNCTION produce(topic text, name text, which int, first_id bigint, count int, padding int)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  base bigint;
  -- Alternating keys make an entry of each message, and a broker cannot take millions of those in good time.
  same_key int := CASE WHEN count > 1000 AND first_id % 17 > 0 THEN 100 ELSE 1 END;
BEGIN
  UPDATE lanes SET last = last + count WHERE lane = which RETURNING last - count INTO base;
  WITH made AS (
    INSERT INTO published
    SELECT first_id + n, topic, which, which || '-' || (first_id + n / same_key) % 5, base + n,
           CASE WHEN (first_id + n) % 101 = 100 THEN clock_timestamp() + '200 ms' END
    FROM generate_series(0, count - 1) n RETURNING id, key, due)
  SELECT count(pulsar.publish(name, jsonb_build_object('id', id, 'padding', repeat('x', padding)), key,
                              deliver_at => due))
  INTO base FROM made;
END $$;
