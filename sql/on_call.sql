-- Pausing, the outbox, and the views outbox, leases and servers
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never

SELECT pulsar.create_subscription('on_call, on_call_new', 'main', 'key_shared');
CREATE TEMP VIEW own AS
  SELECT kind, state, backlog, stalled_since IS NOT NULL AS stalled, warning FROM pulsar.status WHERE topic LIKE '%/on_call';
CREATE TEMP VIEW unsent AS
  SELECT topic, key, properties, convert_from(payload, 'UTF8'), enqueued_at <= now() FROM pulsar.outbox WHERE topic ~ 'on_call';

-- A paused topic keeps its messages in the outbox, and a read warns of them.
SELECT pulsar.pause('on_call', reason => 'ticket 7') \gset
SELECT * FROM own WHERE kind = 'publish';
SELECT pulsar.publish('on_call', 1, 'a', '{"p": 1}'), pulsar.publish('on_call', NULL::text) \gset
SELECT * FROM own WHERE kind = 'publish';
TABLE unsent;
SELECT count(*) FROM pulsar.read('on_call');
SELECT pulsar.flush('300 ms', 'on_call'); \echo :SQLSTATE
SELECT pulsar.resume('on_call') \gset
SELECT count(*) FROM pulsar.read('on_call');
SELECT * FROM own WHERE kind = 'publish';

-- Unsent messages can go elsewhere, in order, or be discarded.  A rollback undoes either.
SELECT pulsar.pause('on_call') \gset
SELECT pulsar.publish('on_call', 2) \gset
SELECT pulsar.publish('on_call', 3), pulsar.publish('on_call', 4) \gset
BEGIN;
SELECT pulsar.discard_outbox('on_call');
ROLLBACK;
SELECT pulsar.redirect_outbox('on_call', 'on_call_new');
SELECT value FROM pulsar.read('on_call_new');
SELECT pulsar.publish('on_call', 5) \gset
SELECT pulsar.discard_outbox('on_call'), pulsar.discard_outbox('on_call');
SELECT pulsar.resume('on_call') \gset
SELECT pulsar.publish('on_call', 6, 'b') \gset
SELECT value FROM pulsar.read('on_call');

-- That mends a message for a namespace that does not exist.
SELECT pulsar.publish('public/on_call/lost', 7) \gset
\set VERBOSITY sqlstate
SELECT count(*) FROM pulsar.read('public/on_call/lost');
\set VERBOSITY default
SELECT pulsar.redirect_outbox('public/on_call/lost', 'on_call_new');
SELECT pulsar.flush() \gset
SELECT state, backlog FROM pulsar.status WHERE topic LIKE '%/lost';
TABLE unsent;

-- A paused subscription gives nothing, but can be read, and its receipts are good.
CREATE FOREIGN TABLE on_call (_value jsonb) SERVER pulsar OPTIONS (topic 'on_call', subscription 'main');
BEGIN; -- A call that comes back short has caught up with the log, so the backlog is exact.
SELECT count(*) FROM pulsar.consume(NULL::on_call);
ROLLBACK;
SELECT receipt FROM pulsar.receive('on_call', 'main') \gset
SELECT pulsar.pause('on_call', 'main') \gset
SELECT * FROM own WHERE kind = 'subscription';
SELECT count(*) FROM pulsar.receive('on_call', 'main', wait => '50 ms');
SELECT count(*) FROM pulsar.read('on_call', 'main');
SELECT topic FROM pulsar.receive('on_call, on_call_new', 'main');
SELECT pulsar.resume('on_call', 'main') \gset

-- Who holds a key
CREATE TEMP VIEW held AS
  SELECT subscription, key, pid = pg_backend_pid() AS mine, expires_at - leased_at AS lease,
         message_id IN (SELECT message_id FROM pulsar.read('on_call')) AS known
  FROM pulsar.leases WHERE topic LIKE '%/on_call' ORDER BY key;
BEGIN;
SELECT count(*) FROM pulsar.consume(NULL::on_call);
TABLE held;
ROLLBACK;
SELECT pulsar.ack(:'receipt') \gset
TABLE held;

-- With no arguments, the whole server.
SELECT pulsar.pause(reason => 'upgrade') \gset
SELECT pulsar.publish('on_call', 8) \gset
SELECT kind, state, stalled FROM own ORDER BY kind;
SELECT state, backlog, warning ~ '^paused: upgrade' FROM pulsar.status JOIN pulsar.servers USING (server)
  WHERE kind = 'server' AND is_default;
SELECT count(*) FROM pulsar.consume(NULL::on_call);
SELECT pulsar.resume() \gset
SELECT count(*) FROM pulsar.consume(NULL::on_call);

SELECT url, admin_url, options, owner = current_user::regrole FROM pulsar.servers WHERE server = 'embedded';

-- Bad input
SELECT pulsar.pause(subscription => 'main'); \echo :SQLSTATE
SELECT pulsar.pause('a/b'); \echo :SQLSTATE
SELECT pulsar.redirect_outbox('on_call', 'public/default/on_call'); \echo :SQLSTATE
SELECT pulsar.redirect_outbox('on_call', NULL); \echo :SQLSTATE
SELECT pulsar.discard_outbox('~.*'); \echo :SQLSTATE

DROP VIEW own, unsent, held;
DROP FOREIGN TABLE on_call;
