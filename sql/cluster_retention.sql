-- A cluster counts retention in minutes and megabytes, so other values are rounded up.
\pset format unaligned
\pset tuples_only on
CREATE TEMP VIEW retention AS
  SELECT retention_time / 60000::float8 AS minutes, retention_size / 1048576::float8 AS megabytes
  FROM pulsar._resolve(NULL, 'rounded') target, pulsar._retention(target, target.topic);

SELECT pulsar.create_topic('rounded', policies => '{"retention_time": "1 ms", "retention_size": 1}');
TABLE retention;
SELECT pulsar.set_policies('rounded', '{"retention_time": "61 s", "retention_size": "2049 kB"}') \gset
TABLE retention;
