-- The tables and sequences whose contents pg_dump includes.

SELECT pg_catalog.pg_extension_config_dump('pulsar._default_server', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._server_limits', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._homes', '');
-- Roles are dumped by name.  A dropped role would be dumped as a number, which could be another role's OID.
SELECT pg_catalog.pg_extension_config_dump('pulsar._grants',
                                           'WHERE grantee::pg_catalog.oid IN (SELECT oid FROM pg_catalog.pg_roles)');
SELECT pg_catalog.pg_extension_config_dump('pulsar._pauses', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._policies', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._outbox', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._claims', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._schemas', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._subscriptions', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._cursors', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._notices', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._dead_letter_ids', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._dead_letters', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._topics', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._ledger_ids', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._ledgers', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._entries', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._marks', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._tenants', $$WHERE tenant <> 'public'$$);
SELECT pg_catalog.pg_extension_config_dump('pulsar._namespaces',
                                           $$WHERE namespace <> 'public/default'$$);
SELECT pg_catalog.pg_extension_config_dump('pulsar._pipes', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._type_changes',
                                           'WHERE type::pg_catalog.oid IN (SELECT oid FROM pg_catalog.pg_type)');
SELECT pg_catalog.pg_extension_config_dump('pulsar._set_aside',
                                           'WHERE relation::pg_catalog.oid IN (SELECT oid FROM pg_catalog.pg_class)');
SELECT pg_catalog.pg_extension_config_dump('pulsar._backfills', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._redeliveries', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._schedule_ids', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._schedules', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._scheduled', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._schedule_schemas', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._cursor_bitmaps', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._publication_streams', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._streamed_tables', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._sequence_ids', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._moves', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._moved_scopes', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._moved_partitions', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._moved_messages', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._mirrors', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._mirror_progress', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._mirror_tables', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._pipe_history', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._applied_changes', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._deleted_versions',
                                           'WHERE target::pg_catalog.oid IN (SELECT oid FROM pg_catalog.pg_class)');
SELECT pg_catalog.pg_extension_config_dump('pulsar._migrations', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._tails',
                                           'WHERE (server, topic) IN (SELECT server, topic FROM pulsar._claims)');
SELECT pg_catalog.pg_extension_config_dump('pulsar._outbox_staging', '');
