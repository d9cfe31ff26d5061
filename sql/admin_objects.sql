-- Listing, growing and dropping tenants, namespaces, topics and subscriptions
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never

SELECT pulsar.create_tenant('objects'), pulsar.create_namespace('objects/b'), pulsar.create_namespace('objects/a=1:x');
SELECT * FROM pulsar.tenants() tenant WHERE tenant IN ('objects', 'public');
SELECT * FROM pulsar.namespaces('objects');
SELECT pulsar.create_topic('objects/b/plain'), pulsar.create_topic('objects/b/split', 2),
       pulsar.create_topic('objects/b/a b+c%d?e#é', 1), pulsar.create_topic('non-persistent://objects/b/fleeting', 2);
SELECT * FROM pulsar.topics('objects/b');
SELECT * FROM pulsar.topics('objects/a=1:x');
SELECT count(*) FROM pulsar.topics() WHERE topic NOT LIKE '%://public/default/%';

-- Backlogs are in messages, and count what has just been committed and consumed.
SELECT pulsar.create_subscription('objects/b/split', 'by key+1', 'Key_Shared'),
       pulsar.create_subscription('objects/b/split', 'main', 'FAILOVER'),
       pulsar.create_subscription('objects/b/split', 'keyed', 'KeyShared');
SELECT count(pulsar.publish('objects/b/split', n, key => 'a')) FROM generate_series(1, 10) n;
SELECT count(pulsar.ack(receipt)) FROM pulsar.receive('objects/b/split', 'main', 3);
SELECT * FROM pulsar.subscriptions('objects/b/split');
SELECT partition, name, broker IS NOT NULL, storage_bytes > 0,
       last_message_id = (SELECT message_id FROM pulsar.read('objects/b/split') WHERE value = '10')
  FROM pulsar.partitions('objects/b/split');
SELECT partition, name, last_message_id, storage_bytes FROM pulsar.partitions('objects/b/plain');
SELECT stats->'msgInCounter', stats#>'{metadata,partitions}', stats->'storageSize' > '0', stats->'backlogSize' > '0',
       stats#>'{subscriptions,main,type}', stats#>'{subscriptions,keyed,msgBacklog}'
  FROM pulsar.stats('objects/b/split') stats;
BEGIN READ ONLY;
SELECT count(*) FROM pulsar.subscriptions('objects/b/a b+c%d?e#é');
SELECT pulsar.drop_topic('objects/b/plain'); \echo :SQLSTATE
ROLLBACK;

-- New partitions are used, and consumed, at once.
SELECT pulsar.set_partitions('objects/b/split', 4) \gset
SELECT pulsar.set_partitions('objects/b/split', 4) \gset
SELECT pulsar.set_partitions('objects/b/split', 3); \echo :SQLSTATE
SELECT pulsar.set_partitions('objects/b/plain', 3); \echo :SQLSTATE
SELECT count(pulsar.publish('objects/b/split', n, key => n)) FROM generate_series(1, 20) n;
SELECT count(pulsar.ack(receipt)), count(DISTINCT partition) FROM pulsar.receive('objects/b/split', 'main', 100);

-- A subscription goes with its backlog and policies, and consuming does not bring it back.
SELECT pulsar.drop_subscription('objects/b/split', 'main'), pulsar.drop_subscription('objects/b/split', 'by key+1');
SELECT * FROM pulsar.receive('objects/b/split', 'main'); \echo :SQLSTATE
SELECT pulsar.drop_subscription('objects/b/split', 'main'); \echo :SQLSTATE
SELECT pulsar.drop_subscription('objects/b/split', 'main', if_exists => true);
SELECT subscription, backlog FROM pulsar.subscriptions('objects/b/split');
SELECT subscription FROM pulsar.status WHERE topic LIKE '%objects/b/split' AND kind = 'subscription';
SELECT pulsar.create_subscription('objects/b/split', 'main');
SELECT count(pulsar.ack(receipt)) FROM pulsar.receive('objects/b/split', 'main', 100);
SELECT subscription, type, backlog FROM pulsar.subscriptions('objects/b/split');

-- That of a pattern is dropped by the pattern.
SELECT pulsar.create_subscription('~objects/b/(plain|split)', 'all');
SELECT pulsar.drop_subscription('objects/b/plain', 'all'); \echo :SQLSTATE
SELECT pulsar.drop_subscription('~objects/b/(plain|split)', 'all');
SELECT count(*) FROM pulsar.subscriptions('objects/b/plain');

-- A topic with messages needs force, and one of the same name starts afresh.
SELECT pulsar.drop_topic('objects/b/split'); \echo :SQLSTATE
SELECT pulsar.pause('objects/b/plain') \gset
SELECT pulsar.publish('objects/b/plain', 1) \gset
SELECT pulsar.drop_topic('objects/b/plain'); \echo :SQLSTATE
SELECT pulsar.drop_topic('objects/b/split', force => true), pulsar.drop_topic('objects/b/plain', force => true);
SELECT count(*) FROM pulsar.status WHERE topic ~ 'objects/b/(plain|split)';
SELECT pulsar.drop_topic('objects/b/split'); \echo :SQLSTATE
SELECT pulsar.drop_topic('objects/b/split', if_exists => true);
SELECT pulsar.create_subscription('objects/b/split', 'main');
SELECT pulsar.publish('objects/b/split', 1) \gset
SELECT value, partition, pulsar.ack(receipt) FROM pulsar.receive('objects/b/split', 'main', 100);

-- Only what is empty can go.
SELECT pulsar.drop_namespace('objects/b'); \echo :SQLSTATE
SELECT pulsar.drop_tenant('objects'); \echo :SQLSTATE
SELECT count(*) FROM pulsar.topics('objects/b') WHERE pulsar.drop_topic(topic);
SELECT pulsar.drop_namespace('objects/b'), pulsar.drop_namespace('objects/a=1:x'), pulsar.drop_tenant('objects');
SELECT pulsar.drop_namespace('objects/b', if_exists => true), pulsar.drop_tenant('objects', if_exists => true);

-- Bad input
SELECT pulsar.drop_namespace('objects/b'); \echo :SQLSTATE
SELECT pulsar.drop_tenant('objects'); \echo :SQLSTATE
SELECT pulsar.namespaces('objects'); \echo :SQLSTATE
SELECT pulsar.topics('objects/b'); \echo :SQLSTATE
SELECT pulsar.topics('objects'); \echo :SQLSTATE
SELECT pulsar.stats('objects_missing'); \echo :SQLSTATE
SELECT pulsar.partitions('objects_missing'); \echo :SQLSTATE
SELECT pulsar.subscriptions('objects_missing'); \echo :SQLSTATE
SELECT pulsar.set_partitions('objects_missing', 2); \echo :SQLSTATE
SELECT pulsar.drop_subscription('objects_missing', 'main'); \echo :SQLSTATE
SELECT pulsar.drop_tenant('..'); \echo :SQLSTATE
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT pulsar.drop_topic('objects_missing'); \echo :SQLSTATE
ROLLBACK;
