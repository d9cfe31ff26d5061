-- Creating tenants, namespaces, topics and subscriptions, and setting retention
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never

-- Each function says whether it did anything.
SELECT pulsar.create_tenant('admin');
SELECT pulsar.create_tenant('admin'); \echo :SQLSTATE
SELECT pulsar.create_tenant('admin', if_not_exists => true), pulsar.create_tenant('public', true);

SELECT pulsar.create_namespace('admin/shop');
SELECT pulsar.create_namespace('admin/shop'); \echo :SQLSTATE
SELECT pulsar.create_namespace('admin/shop', if_not_exists => true), pulsar.create_namespace('public/default', true);
SELECT pulsar.create_namespace('admin_missing/shop', if_not_exists => true); \echo :SQLSTATE

-- A topic exists already whether or not its partitions are those asked for.
SELECT pulsar.create_topic('admin/shop/plain'), pulsar.create_topic('admin/shop/split', partitions => 2);
SELECT pulsar.create_topic('admin/shop/plain'); \echo :SQLSTATE
SELECT pulsar.create_topic('admin/shop/plain', 2); \echo :SQLSTATE
SELECT pulsar.create_topic('admin/shop/split'); \echo :SQLSTATE
SELECT pulsar.create_topic('admin/shop/split', 3, if_not_exists => true);
SELECT pulsar.create_topic('admin/shop/bad', -1); \echo :SQLSTATE
SELECT pulsar.create_topic('admin/shop/bad', 4097); \echo :SQLSTATE
SELECT pulsar.create_topic('admin/shop/bad', NULL); \echo :SQLSTATE
SELECT pulsar.create_topic(NULL); \echo :SQLSTATE

SELECT pulsar.create_subscription('admin/shop/split', 'first');
SELECT pulsar.create_subscription('admin/shop/split', 'first'); \echo :SQLSTATE
SELECT pulsar.create_subscription('admin/shop/split', 'bad', type => 'exclusiv'); \echo :SQLSTATE
SELECT pulsar.create_subscription('admin/shop/split', 'bad', start_at => 'earlest'); \echo :SQLSTATE
SELECT pulsar.create_subscription(NULL, 'bad'); \echo :SQLSTATE

-- Here a cluster has words of its own.
\set VERBOSITY sqlstate
SELECT pulsar.create_topic('admin/missing/topic');
SELECT pulsar.create_subscription('admin/missing/topic', 'first');
\set VERBOSITY default

-- "latest" starts after all that has committed, and creating a subscription again does not move it.
SELECT count(pulsar.publish('admin/shop/split', n)) FROM generate_series(1, 4) n;
SELECT pulsar.create_subscription('admin/shop/split', 'late', start_at => 'latest'),
       pulsar.create_subscription('admin/shop/split', 'early', start_at => 'earliest'),
       pulsar.create_subscription('admin/shop/split', 'first', start_at => 'latest', if_not_exists => true);
SELECT pulsar.publish('admin/shop/split', 5) \gset
CREATE FOREIGN TABLE admin_backlog (_payload text, _partition int)
  SERVER pulsar OPTIONS (topic 'admin/shop/split', subscription 'late');
SELECT _payload FROM admin_backlog;
SELECT _payload FROM pulsar.consume(NULL::admin_backlog);
ALTER FOREIGN TABLE admin_backlog OPTIONS (SET subscription 'early');
SELECT count(*), count(DISTINCT _partition) FROM admin_backlog;
ALTER FOREIGN TABLE admin_backlog OPTIONS (SET subscription 'first');
SELECT count(*), count(DISTINCT _partition) FROM admin_backlog;

-- Publishing and subscribing create a missing topic.
SELECT pulsar.publish('admin/shop/published', 1) \gset
SELECT pulsar.flush(topic => 'admin/shop/published') \gset
SELECT pulsar.create_subscription('admin/shop/subscribed', 'first');
SELECT pulsar.create_topic('admin/shop/published', if_not_exists => true),
       pulsar.create_topic('admin/shop/subscribed', if_not_exists => true);

-- The retention in force on a topic.  The values are whole minutes and megabytes, as a cluster's are.
CREATE FUNCTION pg_temp.retention(name text) RETURNS text
  RETURN (SELECT string_agg(value #>> '{}', ', ' ORDER BY policy DESC)
          FROM pulsar.policies('admin/shop/' || name) WHERE policy LIKE 'retention%');

-- A topic inherits from its namespace, until it has its own.
SELECT pulsar.set_policies('admin/shop', '{"retention_time": "2h", "retention_size": "1G"}') \gset
SELECT pulsar.create_topic('admin/shop/own', policies => '{"retention_time": 300, "retention_size": 20971520}');
SELECT pg_temp.retention('plain'), pg_temp.retention('own');

-- The two are a pair: setting one keeps the other as it stood.
SELECT pulsar.set_policies('admin/shop/plain', '{"retention_time": "7 days"}') \gset
SELECT pulsar.set_policies('admin/shop', '{"retention_size": -1}') \gset
SELECT pg_temp.retention('plain'), pg_temp.retention('split');

-- A 0 in either keeps nothing, and a null inherits again.
SELECT pulsar.set_policies('admin/shop/plain', '{"retention_size": 0}') \gset
SELECT pg_temp.retention('plain');
SELECT pulsar.set_policies('admin/shop/plain', '{"retention_time": null}') \gset
SELECT pg_temp.retention('plain');

-- These change nothing.
SELECT pulsar.set_policies('admin/shop/own', '{}') \gset
SELECT pulsar.create_topic('admin/shop/own', policies => '{"retention_time": 0}', if_not_exists => true);
SELECT pulsar.set_policies('admin/shop/own', '{"retention_tim": "1h"}'); \echo :SQLSTATE
SELECT pulsar.set_policies('admin/shop/own', '{"retention_time": "1h", "retention_size": "lots"}'); \echo :SQLSTATE
SELECT pulsar.set_policies('admin/shop/own', '{"retention_time": "1 GB"}'); \echo :SQLSTATE
SELECT pulsar.set_policies('admin/shop/own', '{"retention_time": -2}'); \echo :SQLSTATE
SELECT pulsar.set_policies('admin/shop/own', '{"retention_time": 0, "retention_size": "1G"}'); \echo :SQLSTATE
SELECT pulsar.set_policies('admin/shop/own', NULL); \echo :SQLSTATE
SELECT pulsar.set_policies(NULL, '{}'); \echo :SQLSTATE
SELECT pulsar.set_policies('admin/shop/missing', '{"retention_time": "1h"}'); \echo :SQLSTATE
SELECT pulsar.set_policies('admin/missing', '{"retention_time": "1h"}'); \echo :SQLSTATE
\set VERBOSITY sqlstate
SELECT pulsar.set_policies('admin/shop/own', '["retention_time"]');
SELECT pulsar.set_policies('admin/shop/split', '{"retention_time": "1h"}', subscription => 'first');
SELECT pg_temp.retention('own');

-- A bad policy is found before the topic is created.
SELECT pulsar.create_topic('admin/shop/bad', policies => '{"retention_time": "soon"}');
SELECT pulsar.create_topic('admin/shop/bad');

-- Retention never takes what a subscription has yet to acknowledge.
SELECT pulsar.set_policies('admin/shop/split', '{"retention_time": 0}') \gset
SELECT count(*) FROM pulsar.consume(NULL::admin_backlog);
ALTER FOREIGN TABLE admin_backlog OPTIONS (SET subscription 'early');
SELECT count(*) FROM admin_backlog;

DROP FOREIGN TABLE admin_backlog;
