-- The extension is for superusers, and for others through what a superuser owns
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never

CREATE ROLE regress_pulsar_user;
SELECT pulsar.create_subscription('privileges', 'main');
CREATE FOREIGN TABLE privileges_topic (n int) SERVER pulsar OPTIONS (topic 'privileges');
CREATE FOREIGN TABLE privileges_main (n int) SERVER pulsar OPTIONS (topic 'privileges', subscription 'main');
CREATE TABLE privileges_rows (n int);
CREATE TRIGGER publish AFTER INSERT ON privileges_rows
  FOR EACH ROW EXECUTE FUNCTION pulsar.publish_row('privileges');

-- Nothing is open to all: no rows.
SELECT oid::regprocedure FROM pg_proc
  WHERE pronamespace = 'pulsar'::regnamespace AND has_function_privilege('public', oid, 'EXECUTE');
SELECT oid::regclass FROM pg_class
  WHERE relnamespace = 'pulsar'::regnamespace AND has_table_privilege('public', oid, 'SELECT, INSERT, UPDATE, DELETE');

SET ROLE regress_pulsar_user;
SELECT pulsar.publish('privileges', 0); \echo :SQLSTATE
SELECT * FROM pulsar.status; \echo :SQLSTATE
SELECT * FROM privileges_topic; \echo :SQLSTATE
CREATE SERVER privileges FOREIGN DATA WRAPPER pulsar; \echo :SQLSTATE
RESET ROLE;

-- A trigger and a foreign table work with their owner's rights.
GRANT SELECT, INSERT, DELETE ON privileges_topic, privileges_main, privileges_rows TO regress_pulsar_user;
SET ROLE regress_pulsar_user;
INSERT INTO privileges_rows VALUES (1);
INSERT INTO privileges_topic VALUES (2), (3);
DELETE FROM privileges_main WHERE n = 2 RETURNING n;
SELECT n FROM privileges_main ORDER BY n;
RESET ROLE;

-- Granting the functions does not open them.
BEGIN;
GRANT USAGE ON SCHEMA pulsar TO regress_pulsar_user;
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA pulsar TO regress_pulsar_user;
SET LOCAL ROLE regress_pulsar_user;
\set ON_ERROR_ROLLBACK on
SELECT pulsar.publish('privileges', 0); \echo :SQLSTATE
\set VERBOSITY sqlstate
SELECT pulsar.flush();
SELECT pulsar.create_tenant('privileges');
SELECT pulsar.create_namespace('public/privileges');
SELECT pulsar.create_topic('privileges_new');
SELECT pulsar.create_subscription('privileges', 'new');
SELECT pulsar.set_policies('privileges', '{"retention_time": 0}');
SELECT pulsar.set_default_server('embedded');
\set VERBOSITY default

-- But consume goes by its table, on which it needs DELETE.
SELECT n FROM pulsar.consume(NULL::privileges_main, 1);
RESET ROLE;
REVOKE DELETE ON privileges_main FROM regress_pulsar_user;
SET LOCAL ROLE regress_pulsar_user;
SELECT n FROM pulsar.consume(NULL::privileges_main, 1); \echo :SQLSTATE
\set ON_ERROR_ROLLBACK off
ROLLBACK;

-- What another role owns does not work, even for a superuser.
ALTER TABLE privileges_rows OWNER TO regress_pulsar_user;
ALTER FOREIGN TABLE privileges_topic OWNER TO regress_pulsar_user;
ALTER FOREIGN TABLE privileges_main OWNER TO regress_pulsar_user;
\set VERBOSITY sqlstate
INSERT INTO privileges_rows VALUES (0);
INSERT INTO privileges_topic VALUES (0);
SELECT n FROM privileges_topic;
DELETE FROM privileges_main;
SELECT n FROM pulsar.consume(NULL::privileges_main);
ALTER FOREIGN TABLE privileges_main OWNER TO CURRENT_USER;
SELECT n FROM privileges_main ORDER BY n;

DROP TABLE privileges_rows;
DROP FOREIGN TABLE privileges_topic, privileges_main;
DROP ROLE regress_pulsar_user;
