# Metrics for prometheus-sql-exporter, which names each one sql_NAME. List every database that has
# the extension, and connect as a role in pg_monitor.
jobs:
  - name: pulsar
    interval: 15s
    connections:
      - postgres://monitor@localhost/app?sslmode=disable
    queries:
      - name: pulsar
        help: The view pulsar.status. The label "col" says which figure this is.
        labels: [server, kind, topic, subscription]
        values: [stalled, paused, stalled_seconds, backlog, oldest_seconds, leased, dead_letters, messages, warning]
        query: |
          SELECT server, kind, coalesce(topic, '') AS topic, coalesce(subscription, '') AS subscription,
                 (state IN ('retrying', 'blocked', 'quarantined'))::int::float8 AS stalled,
                 (state = 'paused')::int::float8 AS paused,
                 coalesce(extract(epoch FROM clock_timestamp() - stalled_since), 0)::float8 AS stalled_seconds,
                 coalesce(backlog, 0)::float8 AS backlog,
                 coalesce(extract(epoch FROM oldest_age), 0)::float8 AS oldest_seconds,
                 coalesce(leased, 0)::float8 AS leased,
                 coalesce(dead_letters, 0)::float8 AS dead_letters,
                 coalesce(total_messages, 0)::float8 AS messages,
                 (warning IS NOT NULL AND state <> 'paused')::int::float8 AS warning
          FROM pulsar.status
