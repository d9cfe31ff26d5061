-- A cluster counts retention in minutes and megabytes, and a TTL in seconds, so other values are rounded up.
\pset format unaligned
\pset tuples_only on
CREATE TEMP VIEW retention AS
  SELECT policy, value FROM pulsar.policies('rounded') WHERE policy LIKE 'retention%' OR policy = 'message_ttl';

SELECT pulsar.create_topic('rounded', policies => '{"retention_time": "1 ms", "retention_size": 1, "message_ttl": "1500 ms"}');
TABLE retention;
SELECT pulsar.set_policies('rounded', '{"retention_time": "61 s", "retention_size": "2049 kB"}') \gset
TABLE retention;
