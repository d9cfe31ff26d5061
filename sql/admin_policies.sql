-- Reading and setting policies, with inheritance
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never

SELECT pulsar.create_namespace('public/policies');
SELECT pulsar.set_policies('public/policies', '{"retention_time": "1 day", "retention_size": "1024M", "message_ttl": 1800,
  "backlog_quota": "100 MB", "compression": "ZSTD", "max_redeliveries": 5}') \gset
SELECT pulsar.create_topic('public/policies/t', 2, '{"message_ttl": "5m", "batch_max_delay": "00:00:01.5"}');
SELECT * FROM pulsar.policies('public/policies/t');
SELECT * FROM pulsar.policies('public/policies') WHERE NOT inherited;
CREATE TEMP VIEW own AS SELECT policy, value FROM pulsar.policies('public/policies/t') WHERE NOT inherited;

-- A quota and its policy are a pair.  A TTL of 0 is none.
SELECT pulsar.set_policies('public/policies/t', '{"backlog_quota_policy": "producer_exception", "message_ttl": 0}') \gset
TABLE own;
SELECT pulsar.set_policies('public/policies/t', '{"backlog_quota": null, "message_ttl": null, "batch_max_delay": null}') \gset
TABLE own;
SELECT value FROM pulsar.policies('public/policies/t') WHERE policy = 'message_ttl';

-- What is shown can be set again.
SELECT pulsar.create_topic('public/policies/copy', 0, (SELECT jsonb_object_agg(policy, value) FROM pulsar.policies('public/policies/t')));
SELECT policy, value FROM pulsar.policies('public/policies/copy') EXCEPT SELECT policy, value FROM pulsar.policies('public/policies/t');

-- A subscription inherits from its pattern, topic and namespace.
SELECT pulsar.create_subscription('~public/policies/t.*', 's', 'shared', policies => '{"backoff": "2 s"}');
SELECT pulsar.set_policies('public/policies/t', '{"max_backoff": "1 h"}', 's') \gset
SELECT * FROM pulsar.policies('public/policies/t', 's');

-- Values that could mean two things
SELECT pulsar.set_policies('public/policies', '{"message_ttl": "1M"}'); \echo :SQLSTATE
SELECT pulsar.set_policies('public/policies', '{"message_ttl": "1 month"}');
SELECT pulsar.set_policies('public/policies', '{"message_ttl": "05:00"}');
SELECT pulsar.set_policies('public/policies', '{"backlog_quota": "1,500 MB"}');

-- Bad input
SELECT pulsar.set_policies('public/policies', '{"deduplication": "flase"}'); \echo :SQLSTATE
SELECT pulsar.set_policies('public/policies', '{"permissions": "produce"}'); \echo :SQLSTATE
SELECT pulsar.set_policies('public/policies', '{"permissions": {"a": ["produse"]}}'); \echo :SQLSTATE
SELECT pulsar.set_policies('public/policies', '{"permissions": {"a/b": ["produce"]}}'); \echo :SQLSTATE
SELECT pulsar.set_policies('public/policies/t', '{"message_ttl": 1}', 's'); \echo :SQLSTATE
SELECT * FROM pulsar.policies('public/missing'); \echo :SQLSTATE
SELECT * FROM pulsar.policies('public/policies/missing'); \echo :SQLSTATE
SELECT * FROM pulsar.policies('public/policies/t', 'missing'); \echo :SQLSTATE

-- What means nothing to the embedded engine is refused.
SELECT pulsar.set_policies('public/default', '{"compaction_threshold": "1 MB"}', server => 'embedded'); \echo :SQLSTATE
SELECT pulsar.set_policies('public/default', '{"deduplication": false}', server => 'embedded');
SELECT pulsar.set_policies('public/default', '{"delete_when_inactive": true}', server => 'embedded');
SELECT pulsar.set_policies('public/default', '{"permissions": {"a": ["produce"]}}', server => 'embedded');
SELECT pulsar.admin_request('GET', 'clusters', server => 'embedded'); \echo :SQLSTATE
DROP VIEW own;
