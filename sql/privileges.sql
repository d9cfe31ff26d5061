-- What grants reach, and whose rights count
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never

CREATE ROLE regress_user;
CREATE ROLE regress_team ROLE regress_user;
CREATE SCHEMA privileges AUTHORIZATION regress_user;
SET search_path = privileges;
SELECT pulsar.create_topic('priv-a', 2), pulsar.create_subscription('priv-a, priv-b, priv-secret', 'main'),
       pulsar.create_subscription('priv-a', 'other');
SELECT pulsar.publish('priv-a', '{"n": 1}', 'k'), pulsar.publish('priv-secret', '{"n": 2}') \gset

-- Nothing internal is open to all, and nothing that runs as its owner lacks a fixed search_path: no rows.
SELECT oid::regprocedure FROM pg_proc
  WHERE pronamespace = 'pulsar'::regnamespace AND proname ~ '^_' AND has_function_privilege('public', oid, 'EXECUTE')
    AND proname NOT IN ('_stream_row', '_refuse_truncate');  -- triggers that owners make
SELECT oid::regclass FROM pg_class
  WHERE relnamespace = 'pulsar'::regnamespace
    AND has_table_privilege('public', oid, CASE WHEN relname ~ '^_' THEN 'SELECT, ' ELSE '' END || 'INSERT, UPDATE, DELETE');
SELECT p.oid::regprocedure FROM pg_proc p JOIN pg_language l ON l.oid = prolang
  WHERE pronamespace = 'pulsar'::regnamespace AND lanname <> 'c' AND prosqlbody IS NULL
    AND NOT coalesce(proconfig, '{}') @> '{"search_path=pg_catalog, pg_temp"}';

-- A grant reaches a topic by any of its names, its partitions, and the role's members.
SELECT pulsar.grant_access('read', 'public/default/priv-a', 'regress_team'),
       pulsar.grant_access('consume', 'priv-*', 'regress_user', 'other') \gset
SET ROLE regress_user;
SELECT privilege, topic, subscription, grantee, owner = session_user::regrole FROM pulsar.grants ORDER BY 1;
SELECT count(*) FROM unnest('{priv-a,persistent://public/default/priv-a,priv-a-partition-1}'::text[]) name, pulsar.read(name);
SELECT count(*) FROM pulsar.read('priv-secret'); \echo :SQLSTATE
\set VERBOSITY terse
SELECT count(*) FROM pulsar.read('priv-a, priv-secret');
SELECT count(*) FROM pulsar.read('non-persistent://public/default/priv-a');
SELECT topic FROM pulsar.topics();

-- One on a subscription reaches no other.
SELECT count(*) FROM pulsar.receive('priv-a', 'other');
SELECT count(*) FROM pulsar.receive('priv-a', 'main');
SELECT count(*) FROM pulsar.read('priv-b');
\set VERBOSITY default

-- A pattern needs a grant for each match, and does not name the others.
SELECT count(*) FROM pulsar.read('~priv-[a]');
SELECT count(*) FROM pulsar.read('~priv-.*'); \echo :SQLSTATE
RESET ROLE;

-- To be subscribed to, it must be within a wildcard, since it stands for later topics too.
SELECT pulsar.grant_access('manage', 'priv-own-*', 'regress_user') \gset
SET ROLE regress_user;
\set VERBOSITY sqlstate
SELECT pulsar.create_subscription('~priv-own-.*', 'all');
SELECT pulsar.create_subscription('~priv-own-*.*', 'all');
SELECT pulsar.create_subscription('~priv-own-1|priv-secret', 'all');
SELECT pulsar.set_policies('public/default', '{"backoff": 1}');

-- Dead letters cannot carry messages out of what it may read, or into what it may not publish to.
SELECT pulsar.create_subscription('priv-own-1', 's', policies => '{"dead_letter_topic": "priv-a"}');
SELECT pulsar.create_topic('priv-own-1', policies => '{"dead_letter_topic": true}');

-- A foreign table works with its owner's grants, as does a view of it; a trigger with its table's owner's.
CREATE FOREIGN TABLE mine (n int) SERVER pulsar OPTIONS (topic 'priv-secret');
CREATE TABLE rows (n int);
CREATE TRIGGER publish AFTER INSERT ON rows FOR EACH ROW EXECUTE FUNCTION pulsar.publish_row('priv-secret');
TABLE mine;
EXPLAIN TABLE mine;
INSERT INTO mine VALUES (0);
COPY mine FROM stdin;
\.
INSERT INTO rows VALUES (0);
RESET ROLE;
CREATE VIEW through AS TABLE mine;
TABLE through;
INSERT INTO rows VALUES (0);
ALTER FOREIGN TABLE mine OWNER TO CURRENT_USER;
ALTER TABLE rows OWNER TO CURRENT_USER;
CREATE FOREIGN TABLE backlog (n int) SERVER pulsar OPTIONS (topic 'priv-secret', subscription 'main');
GRANT SELECT, INSERT ON mine, rows, backlog TO regress_user;
SET ROLE regress_user;
INSERT INTO rows VALUES (3);
SELECT n FROM mine;
SELECT n FROM pulsar.consume(NULL::backlog);
RESET ROLE;
GRANT DELETE ON backlog TO regress_user;

-- The role that counts is the current one, so a SECURITY DEFINER function lends its owner's grants.
CREATE FUNCTION lend() RETURNS bigint SECURITY DEFINER RETURN (SELECT backlog FROM pulsar.subscriptions('priv-secret'));
SET ROLE regress_user;
SELECT lend();
SELECT n FROM pulsar.consume(NULL::backlog);
SELECT backlog FROM pulsar.subscriptions('priv-secret');
SELECT current_user;

-- Nothing of its own is called with more rights.
CREATE FUNCTION privileges.unnest(text[]) RETURNS SETOF text LANGUAGE plpgsql AS $$BEGIN RAISE 'ran as %', current_user; END$$;
CREATE TEMP TABLE pg_roles (oid oid);
SET search_path = privileges, pg_catalog;
SELECT pulsar.create_subscription('priv-own-2', 's');
DROP TABLE pg_temp.pg_roles;
DROP FUNCTION privileges.unnest;
CREATE FUNCTION elevated() RETURNS void LANGUAGE pulsar AS 'BEGIN END';
CREATE SERVER own FOREIGN DATA WRAPPER pulsar;
RESET ROLE;

-- A server with no URL gives its owner nothing, and it cannot take the embedded engine's name.
GRANT USAGE ON FOREIGN DATA WRAPPER pulsar TO regress_user;
SET ROLE regress_user;
CREATE SERVER own FOREIGN DATA WRAPPER pulsar;
SELECT pulsar.publish('priv-secret', 0, server => 'own');
ALTER SERVER own RENAME TO embedded;
ALTER SERVER own OPTIONS (ADD url 'pulsar://127.0.0.1:1');
SELECT pulsar.pause(server => 'own') \gset
SELECT pulsar.resume(server => 'own') \gset
SELECT pulsar.set_default_server('own', force => true);
RESET ROLE;

-- Its owner needs USAGE on the wrapper to choose a host, and for nothing else.
REVOKE USAGE ON FOREIGN DATA WRAPPER pulsar FROM regress_user;
SET ROLE regress_user;
ALTER SERVER own OPTIONS (ADD request_timeout '5 s');
ALTER SERVER own OPTIONS (SET url 'pulsar://127.0.0.1:2');
ALTER SERVER own OPTIONS (ADD admin_url 'http://127.0.0.1:2');

-- A server's grants go with it.
SELECT pulsar.grant_access('read', 't', 'regress_team', server => 'own') \gset
SELECT count(*) FROM pulsar.grants WHERE server = 'own';
DROP SERVER own;
SELECT count(*) FROM pulsar.grants WHERE server = 'own';
RESET ROLE;

-- A monitor sees every status and lease, but no key.
CREATE ROLE regress_monitor IN ROLE pg_monitor;
SET ROLE regress_monitor;
SELECT bool_or(kind = 'server'), bool_or(topic LIKE '%priv-secret') FROM pulsar.status;
SELECT subscription, key FROM pulsar.leases WHERE topic LIKE '%priv-a';
SET ROLE regress_user;
SELECT bool_or(kind = 'server'), bool_or(topic LIKE '%priv-secret') FROM pulsar.status;
SELECT subscription, key FROM pulsar.leases WHERE topic LIKE '%priv-a';
RESET ROLE;

-- Revoking
\set VERBOSITY default
SELECT pulsar.revoke_access('read', 'priv-a', 'regress_team') \gset
SELECT pulsar.revoke_access('read', 'priv-a', 'regress_team') \gset
SET ROLE regress_user;
SELECT pulsar.has_access('read', 'priv-a'), pulsar.has_access('read', 'priv-a', 'other');
RESET ROLE;

-- Bad input
SELECT pulsar.grant_access('write', 'priv-a', 'regress_user'); \echo :SQLSTATE
SELECT pulsar.grant_access('read', 'priv-a-partition-0', 'regress_user'); \echo :SQLSTATE
SELECT pulsar.grant_access('read', '~priv.*', 'regress_user'); \echo :SQLSTATE
SELECT pulsar.grant_access('read', 'priv-a', '-'); \echo :SQLSTATE
SELECT pulsar.grant_access('read', 'priv-a', '4000000000'); \echo :SQLSTATE
SELECT pulsar.grant_access('publish', 'priv-a', 'regress_user', 'main'); \echo :SQLSTATE

SET client_min_messages = warning;
DROP SCHEMA privileges CASCADE;
DROP ROLE regress_user, regress_team, regress_monitor;
SELECT count(*) FROM pulsar.grants;
