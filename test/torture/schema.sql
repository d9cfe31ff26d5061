-- What the clients write beside their messages. It commits with them, so it is the history.

-- A publisher locks a lane to number its messages, so those of a lane have one right order.
CREATE TABLE lanes (lane int PRIMARY KEY, last bigint NOT NULL DEFAULT 0);
CREATE TABLE published (id bigint, topic text, lane int, key text, rank bigint);
CREATE TABLE consumed (arrival bigserial, topic text, subscription text, id bigint, in_order boolean);
CREATE TABLE replayed (topic text, subscription text, id bigint);

CREATE FUNCTION id_of(payload bytea) RETURNS bigint
  RETURN (convert_from(payload, 'UTF8')::jsonb ->> 'id')::bigint;

CREATE VIEW buried AS
  SELECT id AS letter, substring(topic FROM '/(\w+)-\w+$') AS topic, subscription, id_of((message).payload) AS id
  FROM pulsar.dead_letters;

CREATE FUNCTION produce(topic text, name text, which int, first_id bigint, count int, padding int)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  base bigint;
BEGIN
  UPDATE lanes SET last = last + count WHERE lane = which RETURNING last - count INTO base;
  WITH made AS (
    INSERT INTO published
    SELECT first_id + n, topic, which, which || '-' || (first_id + n) % 5, base + n
    FROM generate_series(0, count - 1) n RETURNING id, key)
  SELECT count(pulsar.publish(name, jsonb_build_object('id', id, 'padding', repeat('x', padding)), key))
  INTO base FROM made;
END $$;
