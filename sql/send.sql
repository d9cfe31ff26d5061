-- CALL pulsar.send()
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never

SELECT pulsar.create_topic('send', 3), pulsar.create_subscription('send', 'check');
CREATE FOREIGN TABLE sent (_key text, _payload text, _properties jsonb, _message_id text)
  SERVER pulsar OPTIONS (topic 'send', subscription 'check');

-- The id is the one that a reader sees.
CALL pulsar.send('send', 'text', 'hello', '{"a": 1}') \gset
SELECT _key, _payload, _properties, _message_id = :'message_id', split_part(_message_id, ':', 3)
  FROM pulsar.consume(NULL::sent);
SELECT pulsar.set_policies('send', '{"batching": "off"}') \gset
CALL pulsar.send('send', 'unbatched') \gset
SELECT _payload, _message_id = :'message_id' FROM pulsar.consume(NULL::sent);
SELECT pulsar.set_policies('send', '{"batching": null}') \gset

-- Payloads are encoded as publish() does it.
CALL pulsar.send('send', '\x6869'::bytea, 'hello') \gset
CALL pulsar.send('send', ARRAY[1, 2], 'hello') \gset
CALL pulsar.send('send', NULL, 'hello') \gset
CALL pulsar.send(payload => 1.50, key => 'hello', topic => 'send', server => 'pulsar') \gset
SELECT _payload FROM pulsar.consume(NULL::sent);

-- In a procedure it commits all that went before, and what follows is a new transaction.
CREATE TEMP TABLE ids (n int, id text);
DO $$
DECLARE
  id text;
BEGIN
  FOR n IN 1..3 LOOP
    PERFORM pulsar.publish('send', 'before ' || n, 'hello');
    CALL pulsar.send('send', n, 'hello', message_id => id);
    INSERT INTO ids VALUES (n, id);
  END LOOP;
  ROLLBACK;
END
$$;
SELECT _payload, n FROM pulsar.consume(NULL::sent) WITH ORDINALITY LEFT JOIN ids ON id = _message_id
  ORDER BY ordinality;

-- The isolation level makes no difference, and a missing topic is created.
SET default_transaction_isolation = serializable;
CALL pulsar.send('send_created', 'x') \gset
SELECT :'message_id' ~ '^\d+:\d+:-1:0$';
RESET default_transaction_isolation;

-- A non-persistent topic takes a message though nobody listens.  Only the embedded engine gives an id.
CALL pulsar.send('non-persistent://public/default/send', 'x') \gset
SELECT count(*) FROM pulsar._outbox WHERE topic = 'non-persistent://public/default/send';

-- Where it could not commit, it publishes nothing.
BEGIN;
CALL pulsar.send('send', 'x'); \echo :SQLSTATE
COMMIT;
CREATE FUNCTION pg_temp.send() RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  id text;
BEGIN
  CALL pulsar.send('send', 'x', message_id => id);
  RETURN id;
END
$$;
\set VERBOSITY sqlstate
SELECT pg_temp.send();
DO $$
DECLARE
  id text;
BEGIN
  CALL pulsar.send('send', 'x', message_id => id);
EXCEPTION WHEN division_by_zero THEN
END
$$;
\set VERBOSITY default
SET default_transaction_read_only = on;
CALL pulsar.send('send', 'x'); \echo :SQLSTATE
RESET default_transaction_read_only;

-- Nor with bad arguments.
CALL pulsar.send(NULL, 'x'); \echo :SQLSTATE
CALL pulsar.send('a/b', 'x'); \echo :SQLSTATE
CALL pulsar.send('send', 'x', properties => '[]'); \echo :SQLSTATE
CALL pulsar.send('send', 'x', timeout => NULL); \echo :SQLSTATE
CALL pulsar.send('send', 'x', timeout => '-1 s'); \echo :SQLSTATE
CALL pulsar.send('send', 'x', server => 'missing'); \echo :SQLSTATE
SELECT count(*) FROM sent;

DROP FOREIGN TABLE sent;
