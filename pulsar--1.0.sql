\echo Use "CREATE EXTENSION pulsar" to load this file. \quit

-- Names that begin with an underscore are internal.  docs/reference.md describes the others.

-- Views and SQL-standard bodies bind their names now.  CREATE EXTENSION restores the setting.
SET LOCAL search_path = pg_catalog, pg_temp;

--------------------------------------------------------------------------------------------------
-- Tables
--
-- The C code knows their columns by position, and their indexes by name.  A "server" is the name
-- of a foreign server, or 'embedded'; a "topic" is a full name; partition -1 is the one log of a
-- topic that is not partitioned.
--------------------------------------------------------------------------------------------------

-- At most one row.  With none, the default is the embedded engine.
CREATE TABLE pulsar._default_server (
    server text COLLATE "C" NOT NULL,
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row)
);

-- What brokers have announced, so that a publisher can be refused without asking one.
CREATE TABLE pulsar._server_limits (
    server text COLLATE "C" PRIMARY KEY,
    max_message_size int NOT NULL
);

-- With the database's OID, this tells a cluster that was set up here from one that came with a dump or a
-- copy; see src/store/gate.c.  It is not dumped, and the homes are.
CREATE TABLE pulsar._installation (id uuid PRIMARY KEY);
INSERT INTO pulsar._installation VALUES (pg_catalog.gen_random_uuid());

CREATE TABLE pulsar._homes (
    server text COLLATE "C",
    installation uuid,
    database oid,
    url text NOT NULL,
    admin_url text,
    PRIMARY KEY (server, installation, database)
);

-- A scope is a topic, or the start of topics' names and a star.  The subscription is '' for all.
CREATE TABLE pulsar._grants (
    server text COLLATE "C",
    scope text COLLATE "C",
    subscription text COLLATE "C",
    privilege text COLLATE "C",
    grantee regrole,
    PRIMARY KEY (server, scope, subscription, privilege, grantee)
);

-- The scope is '' for the whole server, and the subscription '' for shipping.
CREATE TABLE pulsar._pauses (
    server text COLLATE "C",
    scope text COLLATE "C",
    subscription text COLLATE "C",
    reason text,
    paused_at timestamptz NOT NULL,
    PRIMARY KEY (server, scope, subscription)
);

-- Every policy.  A cluster keeps the broker's, and has its own defaults for them.  We keep the rest.
CREATE TABLE pulsar._policy_kinds (
    policy text COLLATE "C" PRIMARY KEY,
    default_value jsonb,
    owner text NOT NULL,
    type text NOT NULL,
    bounds int8range,  -- in milliseconds or bytes
    choices text[]
);
INSERT INTO pulsar._policy_kinds VALUES
    ('retention_time',       '86400000',    'broker',       'duration', '[-1,4000000000000]', NULL),
    ('retention_size',       '1073741824',  'broker',       'size',     '[-1,)',            NULL),
    ('message_ttl',          '-1',          'broker',       'duration', '[-1,2000000000000]', NULL),
    ('deduplication',        'true',        'broker',       'boolean',  NULL,               NULL),
    ('backlog_quota',        '-1',          'broker',       'size',     '[-1,)',            NULL),
    ('backlog_quota_policy', '"producer_request_hold"', 'broker', 'choice', NULL,
                             '{producer_request_hold,producer_exception,consumer_backlog_eviction}'),
    ('compaction_threshold', '-1',          'broker',       'size',     '[-1,)',            NULL),
    ('delete_when_inactive', 'false',       'broker',       'boolean',  NULL,               NULL),
    ('schema_compatibility', '"full"',      'broker',       'choice',   NULL,
                             '{full,backward,forward,full_transitive,backward_transitive,forward_transitive,always_compatible,always_incompatible}'),
    ('permissions',          '{}',          'broker',       'roles',    NULL,
                             '{produce,consume,functions,sources,sinks,packages}'),
    ('producer_name',        '"pg"',        'producer',     'name',     NULL,               NULL),
    ('compression',          '"lz4"',       'producer',     'choice',   NULL,               '{none,lz4,zlib,zstd,snappy}'),
    ('batching',             '"ordered"',   'producer',     'choice',   NULL,               '{ordered,by_key,off}'),
    ('batch_max_messages',   '1000',        'producer',     'count',    '[1,1000000]',      NULL),
    ('batch_max_bytes',      '131072',      'producer',     'size',     '[1,16777216]',     NULL),
    ('batch_max_delay',      '0',           'producer',     'duration', '[0,60000]',        NULL),
    ('max_pending_messages', '-1',          'producer',     'limit',    '[1,2000000000]',   NULL),
    ('send_timeout',         NULL,          'producer',     'duration', '[1,86400000]',     NULL),
    ('hashing',              '"java"',      'producer',     'choice',   NULL,               '{java,murmur3}'),
    ('chunking',             'false',       'producer',     'boolean',  NULL,               NULL),
    ('encryption_key',       NULL,          'producer',     'keys',     NULL,               NULL),
    ('type',                 '"exclusive"', 'subscription', 'choice',   NULL,               '{exclusive,failover,shared,key_shared}'),
    ('consumer_name',        NULL,          'subscription', 'name',     NULL,               NULL),
    ('receiver_queue_size',  NULL,          'subscription', 'limit',    '[1,2000000000]',   NULL),
    ('max_redeliveries',     '-1',          'subscription', 'limit',    '[0,2000000000]',   NULL),
    ('backoff',              '1000',        'subscription', 'duration', '[0,31536000000]',  NULL),
    ('max_backoff',          '300000',      'subscription', 'duration', '[0,31536000000]',  NULL),
    ('dead_letter_topic',    NULL,          'subscription', 'topic',    NULL,               NULL);

-- A scope is a namespace, a topic or a pattern.  The subscription is '' for those of the scope itself.
CREATE TABLE pulsar._policies (
    server text COLLATE "C",
    scope text COLLATE "C",
    subscription text COLLATE "C",
    policy text COLLATE "C",
    value jsonb NOT NULL,
    PRIMARY KEY (server, scope, subscription, policy)
);

-- Committed messages that are not yet stored; see src/store/outbox.c.
CREATE TABLE pulsar._outbox (
    server text COLLATE "C",
    topic text COLLATE "C",
    generation int,
    lsn pg_lsn,
    xid xid8 NOT NULL,
    messages int NOT NULL,
    enqueued_at timestamptz NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (server, topic, generation, lsn)
);
CREATE INDEX _outbox_xid_idx ON pulsar._outbox (xid);

-- How some outbox rows are being sent; see src/store/claim.h.
CREATE TABLE pulsar._claims (
    server text COLLATE "C",
    topic text COLLATE "C",
    number bigint,
    version int NOT NULL,
    producer_name text NOT NULL,
    first_sequence_id bigint NOT NULL,
    partitions int NOT NULL,
    batch_messages int NOT NULL,
    batch_bytes int NOT NULL,
    generation int NOT NULL,
    rows pg_lsn[] NOT NULL,
    batching int NOT NULL,
    hashing int NOT NULL,
    compression int NOT NULL,
    chunk_bytes int NOT NULL,
    PRIMARY KEY (server, topic, number)
);

-- An embedded topic's schemas, and the latest that is known of a cluster's; see src/store/schema.h.
CREATE TABLE pulsar._schemas (
    server text COLLATE "C",
    topic text COLLATE "C",
    version bigint,
    data bytea NOT NULL,
    PRIMARY KEY (server, topic, version)
);

-- The subscriptions that create_subscription() has made or found.  Here a topic may be a pattern.
CREATE TABLE pulsar._subscriptions (
    server text COLLATE "C",
    topic text COLLATE "C",
    subscription text COLLATE "C",
    PRIMARY KEY (server, topic, subscription)
);

-- What this database has consumed; see src/store/cursor.h.
CREATE TABLE pulsar._cursors (
    server text COLLATE "C" NOT NULL,
    topic text COLLATE "C" NOT NULL,
    subscription text COLLATE "C" NOT NULL,
    partition int NOT NULL,
    settled boolean NOT NULL,
    publish_time bigint NOT NULL,
    history bigint NOT NULL,
    ranges bytea NOT NULL
);
CREATE INDEX _cursors_idx ON pulsar._cursors (server, topic, subscription, partition);

-- See src/store/notice.h.
CREATE TABLE pulsar._notices (
    server text COLLATE "C",
    topic text COLLATE "C",
    subscription text COLLATE "C",
    kind text COLLATE "C",
    warning text NOT NULL,
    noticed_at timestamptz NOT NULL,
    PRIMARY KEY (server, topic, subscription, kind)
);

-- See src/store/dead_letter.h.
CREATE SEQUENCE pulsar._dead_letter_ids;
CREATE TABLE pulsar._dead_letters (
    server text COLLATE "C" NOT NULL,
    topic text COLLATE "C" NOT NULL,
    subscription text COLLATE "C" NOT NULL,
    replaying boolean NOT NULL,
    partition int NOT NULL,
    ledger bigint NOT NULL,
    entry bigint NOT NULL,
    index int NOT NULL,
    id bigint PRIMARY KEY,
    redeliveries int NOT NULL,
    sqlstate text NOT NULL,
    error text NOT NULL,
    failed_at timestamptz NOT NULL,
    version int NOT NULL,
    data bytea NOT NULL,
    schema bytea NOT NULL  -- empty for none
);
CREATE INDEX _dead_letters_idx
    ON pulsar._dead_letters (server, topic, subscription, replaying, partition, ledger, entry, index);

-- The rest are the embedded engine's; see src/log/ledger.h.
CREATE TABLE pulsar._tenants (tenant text COLLATE "C" PRIMARY KEY);
CREATE TABLE pulsar._namespaces (namespace text COLLATE "C" PRIMARY KEY);
INSERT INTO pulsar._tenants VALUES ('public');
INSERT INTO pulsar._namespaces VALUES ('public/default');

CREATE TABLE pulsar._topics (
    topic text COLLATE "C" PRIMARY KEY,
    partitions int NOT NULL
);

CREATE SEQUENCE pulsar._ledger_ids;
CREATE TABLE pulsar._ledgers (
    topic text COLLATE "C" NOT NULL,
    partition int NOT NULL,
    ledger bigint PRIMARY KEY,
    first_entry bigint NOT NULL,
    UNIQUE (topic, partition)
) WITH (fillfactor = 50);

CREATE TABLE pulsar._entries (
    ledger bigint,
    entry bigint,
    publish_time bigint NOT NULL,
    messages_before bigint NOT NULL,
    bytes_before bigint NOT NULL,
    messages int NOT NULL,
    bytes int NOT NULL,
    version int NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (ledger, entry)
);

-- Each subscription's first entry that is not acknowledged.
CREATE TABLE pulsar._marks (
    ledger bigint,
    subscription text COLLATE "C",
    entry bigint NOT NULL,
    skipped bigint NOT NULL DEFAULT 0,  -- messages, by a TTL or a quota
    skipped_at timestamptz,
    PRIMARY KEY (ledger, subscription)
) WITH (fillfactor = 50);

-- These are compressed already.
ALTER TABLE pulsar._outbox ALTER data SET STORAGE EXTERNAL;
ALTER TABLE pulsar._entries ALTER data SET STORAGE EXTERNAL;

--------------------------------------------------------------------------------------------------
-- Dump and restore
--------------------------------------------------------------------------------------------------

SELECT pg_catalog.pg_extension_config_dump('pulsar._default_server', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._server_limits', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._homes', '');
-- Roles are dumped by name.  A dropped one would be a number, which could be another's.
SELECT pg_catalog.pg_extension_config_dump('pulsar._grants', 'WHERE grantee::pg_catalog.oid IN (SELECT oid FROM pg_catalog.pg_roles)');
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

-- Only C inserts into these five tables, and it fires no trigger.  So a trigger means a restore.
CREATE FUNCTION pulsar._on_restore() RETURNS trigger
    AS 'MODULE_PATHNAME', 'pulsar_on_restore' LANGUAGE C;

CREATE TRIGGER restore BEFORE INSERT ON pulsar._outbox EXECUTE FUNCTION pulsar._on_restore();
CREATE TRIGGER restore BEFORE INSERT ON pulsar._claims EXECUTE FUNCTION pulsar._on_restore();
CREATE TRIGGER restore BEFORE INSERT ON pulsar._cursors EXECUTE FUNCTION pulsar._on_restore();
CREATE TRIGGER restore BEFORE INSERT ON pulsar._schemas EXECUTE FUNCTION pulsar._on_restore();
CREATE TRIGGER restore BEFORE INSERT ON pulsar._entries EXECUTE FUNCTION pulsar._on_restore();

-- Restored rows must precede new ones, though their WAL positions may be higher.
CREATE FUNCTION pulsar._age_restored_row() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    NEW.generation := NEW.generation - 1;
    RETURN NEW;
END $$;

CREATE TRIGGER age BEFORE INSERT ON pulsar._outbox
    FOR EACH ROW EXECUTE FUNCTION pulsar._age_restored_row();
CREATE TRIGGER age BEFORE INSERT ON pulsar._claims
    FOR EACH ROW EXECUTE FUNCTION pulsar._age_restored_row();

CREATE FUNCTION pulsar._on_configuration_change() RETURNS trigger
    AS 'MODULE_PATHNAME', 'pulsar_on_configuration_change' LANGUAGE C;

CREATE TRIGGER change AFTER INSERT OR UPDATE OR DELETE ON pulsar._default_server
    EXECUTE FUNCTION pulsar._on_configuration_change();
CREATE TRIGGER change AFTER INSERT OR UPDATE OR DELETE ON pulsar._policies
    EXECUTE FUNCTION pulsar._on_configuration_change();

CREATE TRIGGER change AFTER INSERT OR UPDATE OR DELETE ON pulsar._pauses
    EXECUTE FUNCTION pulsar._on_configuration_change();
CREATE TRIGGER change AFTER INSERT OR UPDATE OR DELETE ON pulsar._grants
    EXECUTE FUNCTION pulsar._on_configuration_change();

-- Whatever session_replication_role is.
ALTER TABLE pulsar._outbox ENABLE ALWAYS TRIGGER restore, ENABLE ALWAYS TRIGGER age;
ALTER TABLE pulsar._claims ENABLE ALWAYS TRIGGER restore, ENABLE ALWAYS TRIGGER age;
ALTER TABLE pulsar._cursors ENABLE ALWAYS TRIGGER restore;
ALTER TABLE pulsar._schemas ENABLE ALWAYS TRIGGER restore;
ALTER TABLE pulsar._entries ENABLE ALWAYS TRIGGER restore;
ALTER TABLE pulsar._default_server ENABLE ALWAYS TRIGGER change;
ALTER TABLE pulsar._policies ENABLE ALWAYS TRIGGER change;
ALTER TABLE pulsar._pauses ENABLE ALWAYS TRIGGER change;
ALTER TABLE pulsar._grants ENABLE ALWAYS TRIGGER change;

--------------------------------------------------------------------------------------------------
-- Acting for a caller
--
-- A public function that is not in C is in this language.  It runs as the extension's owner, so it must
-- call _authorize() before it does anything; what it calls in turn is not checked again.
--------------------------------------------------------------------------------------------------

CREATE FUNCTION pulsar._language_handler() RETURNS language_handler
    AS 'MODULE_PATHNAME', 'pulsar_language_handler' LANGUAGE C;
CREATE LANGUAGE pulsar HANDLER pulsar._language_handler;
COMMENT ON LANGUAGE pulsar IS 'PL/pgSQL for the admin functions of the extension pulsar';

CREATE FUNCTION pulsar._caller() RETURNS oid AS 'MODULE_PATHNAME', 'pulsar_sql_caller' LANGUAGE C STABLE;
CREATE FUNCTION pulsar._execute_as_caller(statement text) RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_sql_execute_as_caller' LANGUAGE C STRICT;

-- The caller needs one of "privileges", which may also be 'any' or 'owner'; see src/api/access.h.
CREATE FUNCTION pulsar._authorize(privileges text, server text, scope text = NULL, subscription text = NULL)
    RETURNS void AS 'MODULE_PATHNAME', 'pulsar_sql_authorize' LANGUAGE C;
CREATE FUNCTION pulsar._allowed(privileges text, server text, scope text = NULL, subscription text = NULL)
    RETURNS boolean AS 'MODULE_PATHNAME', 'pulsar_sql_allowed' LANGUAGE C STABLE;

CREATE FUNCTION pulsar.has_access(privilege text, topic text, subscription text = NULL, server text = NULL)
    RETURNS boolean AS 'MODULE_PATHNAME', 'pulsar_has_access' LANGUAGE C STABLE;
COMMENT ON FUNCTION pulsar.has_access IS 'Whether the current user has a privilege on a topic or subscription';

--------------------------------------------------------------------------------------------------
-- Publishing and consuming
--------------------------------------------------------------------------------------------------

CREATE FUNCTION pulsar.publish(
    topic text, payload anycompatible, key text = NULL, properties jsonb = NULL,
    event_time timestamptz = NULL, deliver_at timestamptz = NULL, ordering_key text = NULL,
    server text = NULL) RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_publish' LANGUAGE C;
COMMENT ON FUNCTION pulsar.publish(text, anycompatible, text, jsonb, timestamptz, timestamptz, text, text)
    IS 'Publishes a message, if and only if the transaction commits';

CREATE FUNCTION pulsar.publish(
    topic text, payload anycompatible, key anyelement, properties jsonb = NULL,
    event_time timestamptz = NULL, deliver_at timestamptz = NULL, ordering_key text = NULL,
    server text = NULL) RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_publish' LANGUAGE C;
COMMENT ON FUNCTION pulsar.publish(text, anycompatible, anyelement, jsonb, timestamptz, timestamptz, text, text)
    IS 'Publishes a message with a key of any type, if and only if the transaction commits';

CREATE FUNCTION pulsar.publish_row() RETURNS trigger
    AS 'MODULE_PATHNAME', 'pulsar_publish_row' LANGUAGE C;
COMMENT ON FUNCTION pulsar.publish_row IS 'Trigger that publishes each changed row';

CREATE FUNCTION pulsar.flush(timeout interval = '30 s', topic text = NULL, server text = NULL)
    RETURNS void AS 'MODULE_PATHNAME', 'pulsar_flush' LANGUAGE C;
COMMENT ON FUNCTION pulsar.flush IS 'Waits until all that committed before the call is stored';

CREATE PROCEDURE pulsar.send(
    topic text, payload anycompatible, key text = NULL, properties jsonb = NULL,
    timeout interval = '30 s', server text = NULL, INOUT message_id text = NULL)
    AS 'MODULE_PATHNAME', 'pulsar_send' LANGUAGE C;
COMMENT ON PROCEDURE pulsar.send IS 'Publishes a message, commits, waits until it is stored, and gives its id';

CREATE FUNCTION pulsar.consume(source anyelement, max_messages bigint = 100, wait interval = '0')
    RETURNS SETOF anyelement AS 'MODULE_PATHNAME', 'pulsar_consume' LANGUAGE C;
COMMENT ON FUNCTION pulsar.consume
    IS 'Takes messages from a foreign table''s subscription, and acknowledges them at commit';

CREATE TYPE pulsar.message AS (
    receipt text, key text, key_bytes bytea, ordering_key text, properties jsonb,
    event_time timestamptz, deliver_at timestamptz, payload bytea, value jsonb, message_id text,
    position numeric, topic text, partition int, publish_time timestamptz, producer_name text,
    sequence_id bigint, schema_version bigint, replicated_from text, encryption jsonb,
    redelivery_count int, op text, error text);
COMMENT ON TYPE pulsar.message IS 'A message with all its metadata, and its receipt if it was received';

CREATE FUNCTION pulsar.read(
    topic text, subscription text = NULL, after text = NULL, since timestamptz = NULL,
    max_messages bigint = 100, wait interval = '0', server text = NULL) RETURNS SETOF pulsar.message
    AS 'MODULE_PATHNAME', 'pulsar_read' LANGUAGE C ROWS 100;
COMMENT ON FUNCTION pulsar.read IS 'Reads a topic or a backlog, and changes nothing';

CREATE FUNCTION pulsar.receive(
    topic text, subscription text, max_messages bigint = 1, wait interval = '0',
    lease interval = '60 s', server text = NULL) RETURNS SETOF pulsar.message
    AS 'MODULE_PATHNAME', 'pulsar_receive' LANGUAGE C ROWS 10;
COMMENT ON FUNCTION pulsar.receive IS 'Leases messages for a time, beyond the transaction and the connection';

CREATE FUNCTION pulsar.ack(receipt text) RETURNS void AS 'MODULE_PATHNAME', 'pulsar_ack' LANGUAGE C;
COMMENT ON FUNCTION pulsar.ack IS 'Acknowledges a received message at commit';

CREATE FUNCTION pulsar.nack(receipt text, delay interval = NULL, reason text = NULL, dead_letter boolean = false)
    RETURNS void AS 'MODULE_PATHNAME', 'pulsar_nack' LANGUAGE C;
COMMENT ON FUNCTION pulsar.nack IS 'Gives a received message back at once, to be redelivered or dead-lettered';

CREATE FUNCTION pulsar.extend_lease(receipt text, lease interval) RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_extend_lease' LANGUAGE C;
COMMENT ON FUNCTION pulsar.extend_lease IS 'Makes a received message''s lease last this long from now';

CREATE FUNCTION pulsar.seek(topic text, subscription text, publish_time timestamptz = NULL,
                            message_id text = NULL, server text = NULL) RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_seek' LANGUAGE C;
COMMENT ON FUNCTION pulsar.seek IS 'Moves a subscription''s cursor to a time or a message';

CREATE FUNCTION pulsar.schemas(topic text, server text = NULL)
    RETURNS TABLE (version bigint, type text, definition jsonb, properties jsonb)
    AS 'MODULE_PATHNAME', 'pulsar_schemas' LANGUAGE C ROWS 5;
COMMENT ON FUNCTION pulsar.schemas IS 'Lists the versions of a topic''s schema';

CREATE FUNCTION pulsar.create_schema(topic text, type text, definition text = NULL, server text = NULL)
    RETURNS bigint AS 'MODULE_PATHNAME', 'pulsar_create_schema' LANGUAGE C;
COMMENT ON FUNCTION pulsar.create_schema IS 'Registers a schema for a topic unless it has it, and gives its version';

--------------------------------------------------------------------------------------------------
-- The foreign data wrapper
--------------------------------------------------------------------------------------------------

CREATE FUNCTION pulsar._fdw_handler() RETURNS fdw_handler
    AS 'MODULE_PATHNAME', 'pulsar_fdw_handler' LANGUAGE C STRICT;
CREATE FUNCTION pulsar._fdw_validator(text[], oid) RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_fdw_validator' LANGUAGE C STRICT;

CREATE FOREIGN DATA WRAPPER pulsar HANDLER pulsar._fdw_handler VALIDATOR pulsar._fdw_validator;
COMMENT ON FOREIGN DATA WRAPPER pulsar IS 'Apache Pulsar topics and subscriptions as tables';

CREATE SERVER pulsar FOREIGN DATA WRAPPER pulsar;
COMMENT ON SERVER pulsar IS 'Stands for the default server; see pulsar.set_default_server';

CREATE VIEW pulsar._servers AS
    SELECT s.oid, s.srvname::text AS server, s.srvowner AS owner, o.options, o.options ? 'url' AS is_cluster
    FROM pg_catalog.pg_foreign_server s
    JOIN pg_catalog.pg_foreign_data_wrapper w ON w.oid = s.srvfdw,
    LATERAL (SELECT coalesce(pg_catalog.jsonb_object_agg(option_name, option_value), '{}') AS options
             FROM pg_catalog.pg_options_to_table(s.srvoptions)) o
    WHERE w.fdwname = 'pulsar';

CREATE VIEW pulsar._here AS
    SELECT i.id AS installation, d.oid AS database
    FROM pulsar._installation i, pg_catalog.pg_database d WHERE d.datname = pg_catalog.current_database();

-- The clusters that are quarantined, with the URLs that they had where they came from.
CREATE VIEW pulsar._strangers AS
    SELECT server, url FROM pulsar._homes WHERE (installation, database) NOT IN (TABLE pulsar._here);

-- A later server of the same name inherits no grant and no home from one that is gone.
CREATE FUNCTION pulsar._note_homes() RETURNS void LANGUAGE sql
BEGIN ATOMIC
    DELETE FROM pulsar._homes WHERE server NOT IN (SELECT server FROM pulsar._servers);
    DELETE FROM pulsar._grants WHERE server <> 'embedded' AND server NOT IN (SELECT server FROM pulsar._servers);
    INSERT INTO pulsar._homes
    SELECT s.server, h.installation, h.database, s.options->>'url', s.options->>'admin_url'
    FROM pulsar._servers s, pulsar._here h WHERE s.is_cluster
    ON CONFLICT (server, installation, database) DO UPDATE SET url = excluded.url, admin_url = excluded.admin_url;
END;

CREATE FUNCTION pulsar._has_admin_url(server text) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pulsar._servers s WHERE s.server = _has_admin_url.server AND s.options ? 'admin_url');

CREATE FUNCTION pulsar._check_foreign_table(regclass) RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_check_foreign_table' LANGUAGE C STRICT;
CREATE FUNCTION pulsar._prepare_trigger(regclass, oid) RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_prepare_trigger' LANGUAGE C STRICT;
CREATE FUNCTION pulsar._check_trigger(regclass, oid) RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_check_trigger' LANGUAGE C STRICT;

-- Owning a server is not enough to point it at a host, nor to become the embedded engine's owner.
CREATE FUNCTION pulsar._check_server_change(changed pulsar._servers) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF changed.server = 'embedded'
       AND NOT pg_has_role(pulsar._caller(), (SELECT owner FROM pulsar._servers WHERE server = 'pulsar'), 'USAGE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'permission denied for server "embedded"',
            DETAIL = 'Only the owner of server "pulsar" can create or alter it.';
    ELSIF changed.is_cluster AND NOT has_foreign_data_wrapper_privilege(pulsar._caller(), 'pulsar', 'USAGE')
          AND NOT EXISTS (SELECT FROM pulsar._homes h JOIN pulsar._here USING (installation, database)
                          WHERE (h.server, h.url, h.admin_url) IS NOT DISTINCT FROM
                                (changed.server, changed.options->>'url', changed.options->>'admin_url')) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('permission denied to change the URLs of server "%s"', changed.server),
            DETAIL = 'That needs USAGE on the foreign data wrapper "pulsar".';
    END IF;
END $$;

-- Raises 22023, and keeps the statement, which may hold a secret, out of the log.
CREATE FUNCTION pulsar._refuse_discreetly(message text, detail text = NULL, hint text = NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'pulsar_sql_refuse_discreetly';

-- What a validator cannot check, since it sees only a list of options.
CREATE FUNCTION pulsar._check_ddl() RETURNS event_trigger
LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF tg_tag LIKE '% SERVER' OR tg_tag LIKE '% USER MAPPING' OR tg_tag = 'DROP OWNED' THEN
        IF EXISTS (SELECT FROM pulsar._servers s
                   WHERE s.server = 'pulsar'
                     AND (s.options <> '{}'
                          OR EXISTS (SELECT FROM pg_user_mapping WHERE umserver = s.oid))) THEN
            PERFORM pulsar._refuse_discreetly('server "pulsar" cannot have options or user mappings',
                'It stands for the default server, and pg_dump would drop them.', 'Use pulsar.connect().');
        END IF;
        IF EXISTS (SELECT FROM pulsar._servers WHERE server = 'embedded' AND is_cluster) THEN
            RAISE reserved_name USING MESSAGE = 'a server named "embedded" cannot have a URL';
        END IF;
        IF EXISTS (SELECT FROM pg_user_mapping m JOIN pulsar._servers s ON s.oid = m.umserver
                   WHERE m.umuser <> 0) THEN
            PERFORM pulsar._refuse_discreetly('a server of the wrapper "pulsar" can have a mapping only FOR PUBLIC');
        END IF;
        PERFORM pulsar._check_server_change(s)
        FROM pg_event_trigger_ddl_commands() c
        JOIN pulsar._servers s ON c.classid = 'pg_foreign_server'::regclass AND s.oid = c.objid;
        PERFORM pulsar._note_homes();

    -- A dump turns this off, and gives columns their options after it has created their table.
    ELSIF current_setting('check_function_bodies')::boolean THEN
        PERFORM pulsar._check_foreign_table(t.ftrelid)
        FROM pg_event_trigger_ddl_commands() c
        JOIN pg_foreign_table t ON c.classid = 'pg_class'::regclass AND t.ftrelid = c.objid
        JOIN pulsar._servers s ON s.oid = t.ftserver;

        PERFORM pulsar._check_trigger(t.tgrelid, t.oid), pulsar._prepare_trigger(t.tgrelid, t.oid)
        FROM pg_event_trigger_ddl_commands() c
        JOIN pg_trigger t ON c.classid = 'pg_trigger'::regclass AND t.oid = c.objid
        WHERE t.tgfoid = 'pulsar.publish_row'::regproc;
    END IF;
END $$;

CREATE EVENT TRIGGER pulsar_check_ddl ON ddl_command_end
    WHEN TAG IN ('CREATE SERVER', 'ALTER SERVER', 'DROP SERVER', 'CREATE USER MAPPING', 'CREATE FOREIGN TABLE',
                 'ALTER FOREIGN TABLE', 'CREATE TRIGGER', 'DROP OWNED')
    EXECUTE FUNCTION pulsar._check_ddl();
COMMENT ON EVENT TRIGGER pulsar_check_ddl IS 'Checks the servers, foreign tables and triggers of pulsar';

--------------------------------------------------------------------------------------------------
-- Helpers of the admin functions; see src/api/admin.c
--------------------------------------------------------------------------------------------------

-- "alias" is the server as the caller named it, which decides what a bare topic name means.
CREATE TYPE pulsar._target AS (
    server text, embedded boolean, auto_create_topics boolean, topic text, namespace text, alias text);

-- With no topic, the namespace is that of bare names.  A change has the worker look round at commit.
CREATE FUNCTION pulsar._resolve(server text, topic text = NULL, changing boolean = true) RETURNS pulsar._target
    AS 'MODULE_PATHNAME', 'pulsar_sql_resolve' LANGUAGE C;
CREATE FUNCTION pulsar._scopes(server text, topics text, subscription text = NULL, expand boolean = false)
    RETURNS text[] AS 'MODULE_PATHNAME', 'pulsar_sql_scopes' LANGUAGE C;
CREATE FUNCTION pulsar._scope_has(scope text, topic text, subscription text) RETURNS boolean
    AS 'MODULE_PATHNAME', 'pulsar_sql_scope_has' LANGUAGE C STRICT IMMUTABLE;
CREATE FUNCTION pulsar._check_name(kind text, name text) RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_sql_check_name' LANGUAGE C;
CREATE FUNCTION pulsar._choose(kind text, name text, choices text[]) RETURNS text
    AS 'MODULE_PATHNAME', 'pulsar_sql_choose' LANGUAGE C;
CREATE FUNCTION pulsar._milliseconds(name text, value text) RETURNS bigint
    AS 'MODULE_PATHNAME', 'pulsar_sql_milliseconds' LANGUAGE C STRICT IMMUTABLE;
CREATE FUNCTION pulsar._bytes(name text, value text) RETURNS bigint
    AS 'MODULE_PATHNAME', 'pulsar_sql_bytes' LANGUAGE C STRICT IMMUTABLE;
CREATE FUNCTION pulsar._count_backlog(server text, topic text, subscription text, at_most int,
                                      OUT messages int, OUT entries int)
    AS 'MODULE_PATHNAME', 'pulsar_sql_count_backlog' LANGUAGE C STRICT;
CREATE FUNCTION pulsar._write_buffer() RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_sql_write_buffer' LANGUAGE C;
CREATE FUNCTION pulsar._last_message_id(server text, topic text, partition int) RETURNS text
    AS 'MODULE_PATHNAME', 'pulsar_sql_last_message_id' LANGUAGE C STRICT;
CREATE FUNCTION pulsar._catch_up(server text, topics text) RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_sql_catch_up' LANGUAGE C STRICT;
CREATE FUNCTION pulsar._fence_shipping(server text, topic text, forget boolean = false) RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_sql_fence_shipping' LANGUAGE C STRICT;
CREATE FUNCTION pulsar._forget_schemas(server text, topic text) RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_sql_forget_schemas' LANGUAGE C STRICT;
CREATE FUNCTION pulsar._fence_trimming(topic text) RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_sql_fence_trimming' LANGUAGE C STRICT;
CREATE FUNCTION pulsar._retire(server text, topic text, subscription text) RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_sql_retire' LANGUAGE C STRICT;

CREATE FUNCTION pulsar._url_encode(text) RETURNS text
    AS 'MODULE_PATHNAME', 'pulsar_sql_url_encode' LANGUAGE C STRICT IMMUTABLE;
CREATE FUNCTION pulsar._cluster_check(server text) RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_sql_cluster_check' LANGUAGE C STRICT;
CREATE FUNCTION pulsar._cluster_create_topic(server text, topic text, partitions int)
    RETURNS boolean AS 'MODULE_PATHNAME', 'pulsar_sql_cluster_create_topic' LANGUAGE C STRICT;
CREATE FUNCTION pulsar._cluster_subscribe(server text, topic text, subscription text, latest boolean)
    RETURNS boolean AS 'MODULE_PATHNAME', 'pulsar_sql_cluster_subscribe' LANGUAGE C STRICT;

-- The path is encoded.  A status outside 2xx and "tolerated" raises: could not <action> "<name>".
CREATE FUNCTION pulsar._cluster_request(
    server text, action text, name text, method text, path text, body text = NULL,
    tolerated int[] = '{}', OUT status int, OUT answer jsonb)
    AS 'MODULE_PATHNAME', 'pulsar_sql_cluster_request' LANGUAGE C;

CREATE FUNCTION pulsar._require(name text, value anyelement) RETURNS anyelement
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF value IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = format('argument "%s" cannot be null', name);
    END IF;
    RETURN value;
END $$;

CREATE FUNCTION pulsar._missing(kind text, name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE undefined_object USING MESSAGE = format('%s "%s" does not exist', kind, name);
END $$;

-- The result of a function that creates something.
CREATE FUNCTION pulsar._created(created boolean, if_not_exists boolean, kind text, name text)
RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT created AND if_not_exists IS NOT TRUE THEN
        RAISE duplicate_object USING MESSAGE = format('%s "%s" already exists', kind, name);
    END IF;
    RETURN created;
END $$;

-- The result of one that drops something.
CREATE FUNCTION pulsar._dropped(dropped boolean, if_exists boolean, kind text, name text)
RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT dropped AND if_exists IS NOT TRUE THEN
        PERFORM pulsar._missing(kind, name);
    END IF;
    RETURN dropped;
END $$;

-- For a function that must see what the worker, or a holder that it waits for, has just committed.
CREATE FUNCTION pulsar._require_read_committed(name text) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('transaction_isolation') NOT LIKE 'read %' THEN
        RAISE feature_not_supported USING MESSAGE = format('pulsar.%s() needs isolation level READ COMMITTED', name);
    END IF;
END $$;

CREATE FUNCTION pulsar._namespace_of(topic text) RETURNS text
LANGUAGE sql IMMUTABLE STRICT
RETURN pg_catalog.split_part(topic, '/', 3) || '/' || pg_catalog.split_part(topic, '/', 4);

CREATE FUNCTION pulsar._kind_of(scope text) RETURNS text LANGUAGE sql IMMUTABLE STRICT
RETURN CASE WHEN scope LIKE '%://%' THEN 'topic' WHEN scope LIKE '%/%' THEN 'namespace' ELSE 'tenant' END;

-- The REST path of a topic, namespace or tenant.
CREATE FUNCTION pulsar._path_of(scope text) RETURNS text LANGUAGE sql IMMUTABLE STRICT
RETURN pulsar._url_encode(CASE WHEN scope LIKE '%://%' THEN pg_catalog.replace(scope, '://', '/')
                               ELSE pulsar._kind_of(scope) || 's/' || scope END);

-- A cluster's answer about "scope", which must be of this JSON type, or with "optional" may be empty.
CREATE FUNCTION pulsar._ask(server text, scope text, path text, type text, optional boolean = false) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    action text := 'ask about ' || coalesce(pulsar._kind_of(scope), 'server');
    reply record := pulsar._cluster_request(server, action, coalesce(scope, server), 'GET', path,
                                            tolerated => CASE WHEN scope IS NULL THEN '{}' ELSE '{404}' END::int[]);
BEGIN
    IF reply.status = 404 THEN
        PERFORM pulsar._missing(pulsar._kind_of(scope), scope);
    ELSIF jsonb_typeof(reply.answer) = type OR (optional AND coalesce(reply.answer, 'null') = 'null') THEN
        RETURN nullif(reply.answer, 'null');
    END IF;
    RAISE protocol_violation USING
        MESSAGE = format('could not %s "%s"', action, coalesce(scope, server)),
        DETAIL = format('The answer is not a JSON %s.', type);
END $$;

-- False if it was missing.  A broker refuses while it has clients, and ours take a moment to leave.
CREATE FUNCTION pulsar._cluster_delete(server text, kind text, name text, path text, force boolean) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    deadline timestamptz := clock_timestamp() + '3 s';
    status int;
    reason text;
BEGIN
    LOOP
        status := (pulsar._cluster_request(server, 'drop ' || kind, name, 'DELETE', path || '?force=' || force, NULL,
                                           CASE WHEN clock_timestamp() < deadline THEN '{404,412}' ELSE '{404}' END::int[])).status;
        EXIT WHEN status <> 412;
        PERFORM pg_sleep(0.05);
    END LOOP;
    RETURN status <> 404;
EXCEPTION WHEN invalid_parameter_value THEN
    GET STACKED DIAGNOSTICS reason = PG_EXCEPTION_DETAIL;
    RAISE object_in_use USING MESSAGE = SQLERRM, DETAIL = reason, HINT = 'With force => true, its clients are disconnected.';
END $$;

CREATE FUNCTION pulsar._boolean(name text, value text) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN value::boolean;
EXCEPTION WHEN invalid_text_representation THEN
    RAISE invalid_parameter_value USING
        MESSAGE = format('invalid value for "%s": "%s"', name, left(value, 200)), DETAIL = 'It must be true or false.';
END $$;

-- Checks that "value" is a JSON object of scalars.  NULL counts as an empty one.
CREATE FUNCTION pulsar._flat_object(name text, value jsonb) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF jsonb_typeof(value) <> 'object'
       OR value @? 'strict $.* ? (@.type() == "object" || @.type() == "array")' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('%s must be a JSON object of strings, numbers and booleans', name);
    END IF;
    RETURN coalesce(value, '{}');
END $$;

--------------------------------------------------------------------------------------------------
-- Servers
--------------------------------------------------------------------------------------------------

-- What a server holds that nobody would look at after a switch, a line for each; or NULL.
CREATE FUNCTION pulsar._stranded(server text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    enough CONSTANT int := 1000;
    lines text[];
    item record;
    backlog int;
BEGIN
    PERFORM pulsar._write_buffer();
    BEGIN
        PERFORM pulsar.flush('2 s', server => server);
    EXCEPTION WHEN OTHERS THEN
        lines := ARRAY['The outbox has unsent messages.'];  -- for a snapshot that cannot see them
    END;
    SELECT coalesce(array_agg(line ORDER BY topic), lines) INTO lines
    FROM (SELECT o.topic, format('Topic "%s" has %s unsent.', o.topic, sum(o.messages)) AS line
          FROM pulsar._outbox o WHERE o.server = _stranded.server GROUP BY o.topic) unsent;
    IF lines IS NOT NULL THEN
        RETURN array_to_string(lines[1:10], E'\n');
    END IF;

    FOR item IN SELECT s.topic, s.subscription FROM pulsar._subscriptions s WHERE s.server = _stranded.server
                UNION
                SELECT c.topic, c.subscription FROM pulsar._cursors c WHERE c.server = _stranded.server
                ORDER BY 1, 2
    LOOP
        BEGIN
            backlog := (pulsar._count_backlog(server, item.topic, item.subscription, enough)).messages;
        EXCEPTION WHEN undefined_object THEN
            CONTINUE;  -- another tool has dropped it
        END;
        CONTINUE WHEN backlog = 0;
        lines := lines || format('Subscription "%s" of topic "%s" has %s%s unconsumed.',
                                 item.subscription, item.topic, backlog,
                                 CASE WHEN backlog = enough THEN ' or more' END);
        EXIT WHEN cardinality(lines) = 10;
    END LOOP;
    RETURN array_to_string(lines, E'\n');
END $$;

CREATE FUNCTION pulsar.set_default_server(server text, force boolean = false) RETURNS void
LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    chosen pulsar._target;
    former text;
    stranded text;
BEGIN
    IF pulsar._require('server', server) = 'pulsar' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'server "pulsar" stands for the default, so it cannot be the default',
            HINT = 'The embedded engine is called "embedded".';
    END IF;
    chosen := pulsar._resolve(server);
    PERFORM pulsar._authorize('owner', chosen.server);
    former := coalesce((SELECT d.server FROM pulsar._default_server d), 'embedded');
    IF server = former THEN
        RETURN;
    END IF;
    PERFORM pulsar._authorize('owner', former);  -- now too, since publishers queue behind the lock

    -- Waits for every transaction that has used the default.
    LOCK TABLE pulsar._default_server;
    former := coalesce((SELECT d.server FROM pulsar._default_server d), 'embedded');
    PERFORM pulsar._authorize('owner', former);
    IF former = 'embedded' OR EXISTS (SELECT FROM pulsar._servers s WHERE s.server = former) THEN
        former := (pulsar._resolve(former)).server;
        IF former <> chosen.server AND force IS NOT TRUE THEN
            stranded := pulsar._stranded(former);
        END IF;
    END IF;
    IF stranded IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('changing the default server would strand messages on server "%s"', former),
            DETAIL = stranded,
            HINT = 'Let them drain. Or connect with the option "default": false, and then call '
                   'pulsar.set_default_server() with force => true.';
    END IF;

    INSERT INTO pulsar._default_server VALUES (set_default_server.server)
    ON CONFLICT (only_row) DO UPDATE SET server = excluded.server;
END $$;
COMMENT ON FUNCTION pulsar.set_default_server
    IS 'Chooses the server that a NULL server, and SERVER pulsar, stand for';

-- Applies, as the caller, those of the options that belong to the server's mapping.  Returns the others.
CREATE FUNCTION pulsar._alter_mapping(server text, options jsonb) RETURNS jsonb
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'pulsar_sql_alter_mapping';

CREATE FUNCTION pulsar._connect(url text, admin_url text, options jsonb, server text) RETURNS void
LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    given jsonb := pulsar._flat_object('options', options);
    make_default boolean := pulsar._boolean('default', coalesce(given->>'default', 'true'));
    kept jsonb;
    changes text;
BEGIN
    PERFORM pulsar._resolve('embedded');
    IF pulsar._require('server', server) IN ('pulsar', 'embedded') THEN
        RAISE reserved_name USING MESSAGE = format('the server name "%s" is reserved', server);
    ELSIF server = '' OR server <> server::name::text THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a server''s name must have 1 to 63 bytes';
    ELSIF given ?| '{url,admin_url}' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the URLs are arguments, not options';
    END IF;
    given := given - 'default'
             || jsonb_build_object('url', pulsar._require('url', url), 'admin_url', admin_url);

    IF NOT EXISTS (SELECT FROM pulsar._servers s WHERE s.server = _connect.server) THEN
        PERFORM pulsar._execute_as_caller(format('CREATE SERVER %I FOREIGN DATA WRAPPER pulsar', server));
    END IF;
    PERFORM pulsar._authorize('owner', server);
    IF NOT EXISTS (SELECT FROM pg_user_mappings WHERE srvname = server) THEN
        PERFORM pulsar._execute_as_caller(format('CREATE USER MAPPING FOR PUBLIC SERVER %I', server));
    END IF;
    given := pulsar._alter_mapping(server, given);

    -- Options that are not mentioned stay, and a JSON null removes one.  A new URL may be another cluster's.
    SELECT s.options INTO kept FROM pulsar._servers s WHERE s.server = _connect.server;
    IF admin_url IS NULL AND url = kept->>'url' THEN
        given := given - 'admin_url';
    END IF;
    SELECT string_agg(CASE WHEN value IS NULL THEN format('DROP %I', key)
                           WHEN kept ? key THEN format('SET %I %L', key, value)
                           ELSE format('ADD %I %L', key, value) END, ', ') INTO changes
    FROM jsonb_each_text(given) WHERE value IS DISTINCT FROM kept->>key;

    -- Giving the default a URL is a switch too.
    IF NOT kept ? 'url' AND EXISTS (SELECT FROM pulsar._default_server d WHERE d.server = _connect.server) THEN
        PERFORM pulsar._authorize('owner', 'embedded');
        PERFORM pulsar.set_default_server('embedded');
        make_default := true;
    END IF;
    IF changes IS NOT NULL THEN
        PERFORM pulsar._execute_as_caller(format('ALTER SERVER %I OPTIONS (%s)', server, changes));
    END IF;

    IF EXISTS (SELECT FROM pulsar._strangers s WHERE s.server = _connect.server) THEN
        RAISE WARNING USING MESSAGE = format('server "%s" is quarantined, so it was not checked', server),
                            HINT = 'See pulsar.adopt().';
    ELSE
        PERFORM pulsar._cluster_check(server);
    END IF;
    IF make_default THEN
        PERFORM pulsar._execute_as_caller(format('SELECT pulsar.set_default_server(%L)', server));
    END IF;
END $$;

-- Calls _connect, and keeps the statement and its context out of any error.
CREATE FUNCTION pulsar.connect(url text, admin_url text = NULL, options jsonb = NULL,
                               server text = 'cluster') RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'pulsar_sql_connect';
COMMENT ON FUNCTION pulsar.connect
    IS 'Makes or updates the server of a cluster, checks that it answers, and makes it the default';

-- Each host:port of a broker URL.
CREATE FUNCTION pulsar._hosts_of(url text) RETURNS text[] LANGUAGE sql IMMUTABLE STRICT
RETURN ARRAY(SELECT host || CASE WHEN host ~ ':[0-9]+$' THEN '' WHEN url ~* '^[a-z]*[+]ssl' THEN ':6651' ELSE ':6650' END
             FROM pg_catalog.regexp_split_to_table(pg_catalog.lower(pg_catalog.split_part(url, '/', 3)), ' *, *') host);

CREATE FUNCTION pulsar.adopt(mode text) RETURNS void LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    copy boolean := pulsar._choose('mode', mode, '{successor,copy}') = 'copy';
    servers text[] := ARRAY(SELECT DISTINCT server FROM pulsar._strangers);
    unchanged text;
BEGIN
    PERFORM pulsar._authorize('owner', server) FROM unnest(coalesce(nullif(servers, '{}'), '{embedded}')) server;
    PERFORM pulsar._resolve('embedded');
    IF copy THEN
        PERFORM pulsar._require_read_committed('adopt');
        SELECT s.server INTO unchanged FROM pulsar._servers s
        WHERE s.server = ANY (servers)
          AND pulsar._hosts_of(s.options->>'url') && ARRAY(SELECT unnest(pulsar._hosts_of(url)) FROM pulsar._strangers);
        IF FOUND THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('server "%s" still has the URL of the database that this is a copy of', unchanged),
                HINT = 'Point it at another cluster with pulsar.connect(), or drop it.';
        END IF;
        PERFORM pulsar._discard(server, topic)
        FROM (SELECT DISTINCT server, topic FROM pulsar._outbox WHERE server = ANY (servers)) unsent;
        PERFORM pulsar._retire(server, topic, subscription)
        FROM (SELECT DISTINCT server, topic, subscription FROM pulsar._cursors WHERE server = ANY (servers)) consumed;
        DELETE FROM pulsar._cursors WHERE server = ANY (servers);
        DELETE FROM pulsar._notices WHERE server = ANY (servers);
    END IF;
    DELETE FROM pulsar._homes WHERE server = ANY (servers);
    PERFORM pulsar._note_homes();
END $$;
COMMENT ON FUNCTION pulsar.adopt IS 'Lets a restored or copied database reach its clusters';

--------------------------------------------------------------------------------------------------
-- The embedded engine's catalog
--------------------------------------------------------------------------------------------------

-- False if it exists already.
CREATE FUNCTION pulsar._embedded_create_topic(name text, partitions int) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM FROM pulsar._namespaces WHERE namespace = pulsar._namespace_of(name) FOR KEY SHARE;
    IF NOT FOUND THEN
        PERFORM pulsar._missing('namespace', pulsar._namespace_of(name));
    END IF;
    INSERT INTO pulsar._topics VALUES (name, partitions) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    INSERT INTO pulsar._ledgers
    SELECT name, p, nextval('pulsar._ledger_ids'), 0
    FROM generate_series(CASE WHEN partitions = 0 THEN -1 ELSE 0 END, partitions - 1) p;

    -- The subscriptions of patterns have it from its start.
    INSERT INTO pulsar._marks
    SELECT DISTINCT l.ledger, s.subscription, 0 FROM pulsar._ledgers l, pulsar._subscriptions s
    WHERE l.topic = name AND s.server = 'embedded' AND s.topic LIKE '~%'
      AND pulsar._scope_has(s.topic, name, s.subscription);
    RETURN true;
END $$;

-- Creates a missing topic if it can, as a broker would.
CREATE FUNCTION pulsar._embedded_auto_create(name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pulsar._embedded_create_topic(name, 0)
    FROM pulsar._namespaces WHERE namespace = pulsar._namespace_of(name);
END $$;

-- False if it exists already.
CREATE FUNCTION pulsar._embedded_subscribe(target pulsar._target, name text, latest boolean)
RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF target.auto_create_topics THEN
        PERFORM pulsar._embedded_auto_create(target.topic);
    END IF;
    PERFORM FROM pulsar._topics WHERE topic = target.topic FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE undefined_object USING
            MESSAGE = format('topic "%s" does not exist', target.topic),
            DETAIL = 'Its namespace is missing, or it cannot be created automatically.';
    END IF;

    PERFORM pulsar._fence_trimming(target.topic);
    INSERT INTO pulsar._marks
    SELECT l.ledger, name,
           coalesce((SELECT max(e.entry) + 1 FROM pulsar._entries e WHERE latest AND e.ledger = l.ledger),
                    l.first_entry)
    FROM pulsar._ledgers l WHERE l.topic = target.topic
    ON CONFLICT DO NOTHING;
    RETURN FOUND;
END $$;

-- Where each partition stands, in the running totals of src/log/ledger.h.
CREATE VIEW pulsar._ledger_ends AS
SELECT l.topic, l.partition, l.ledger, coalesce(last.entry + 1, l.first_entry) AS entry,
       coalesce(last.bytes_before + last.bytes, 0) AS bytes,
       coalesce(last.bytes_before + last.bytes - first.bytes_before, 0) AS stored_bytes
FROM pulsar._ledgers l
LEFT JOIN pulsar._entries first ON (first.ledger, first.entry) = (l.ledger, l.first_entry)
LEFT JOIN LATERAL (SELECT * FROM pulsar._entries e WHERE e.ledger = l.ledger AND e.entry >= l.first_entry
                   ORDER BY e.entry DESC LIMIT 1) last ON true;

CREATE FUNCTION pulsar._embedded_backlog(topic text, subscription text) RETURNS bigint
    AS 'MODULE_PATHNAME', 'pulsar_embedded_backlog' LANGUAGE C STRICT;

-- Shared memory: a row of kind 'worker', and one for each topic and subscription in use.
CREATE FUNCTION pulsar._activity() RETURNS TABLE (
    kind text, server text, topic text, subscription text, state text, exactly_once boolean,
    backlog bigint, leased bigint, total_messages bigint, last_progress_at timestamptz,
    last_error text, last_error_at timestamptz, warning text, stalled_since timestamptz,
    oldest_at timestamptz, attached boolean, keyed_consumers boolean)
    AS 'MODULE_PATHNAME', 'pulsar_activity' LANGUAGE C;

-- In Pulsar's shape, in which a backlog counts entries.
CREATE FUNCTION pulsar._embedded_stats(name text, partitions int) RETURNS jsonb LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        WITH activity AS (SELECT * FROM pulsar._activity() WHERE server = 'embedded' AND topic = name),
        ends AS (SELECT * FROM pulsar._ledger_ends WHERE topic = name),
        marks AS (
            SELECT m.subscription, m.ledger, m.skipped, l.entry - m.entry AS entries,
                   coalesce(l.bytes - e.bytes_before, 0) AS bytes
            FROM ends l JOIN pulsar._marks m USING (ledger)
            LEFT JOIN pulsar._entries e ON (e.ledger, e.entry) = (m.ledger, m.entry)),
        subscriptions AS (
            SELECT subscription, jsonb_build_object(
                'type', initcap(pulsar._type_of('embedded', name, subscription, NULL)), 'durable', true,
                'msgBacklog', sum(entries), 'backlogSize', sum(bytes), 'totalMsgExpired', sum(skipped),
                'msgOutCounter', coalesce(max(a.total_messages), 0), 'unackedMessages', coalesce(max(a.leased), 0),
                'consumers', CASE WHEN bool_or(a.attached) THEN '[{"consumerName": "pg"}]' ELSE '[]' END::jsonb) AS stats
            FROM marks LEFT JOIN activity a USING (subscription) GROUP BY subscription)
        SELECT jsonb_build_object(
            'msgInCounter', coalesce((SELECT total_messages FROM activity WHERE kind = 'publish'), 0),
            'msgOutCounter', (SELECT coalesce(sum(total_messages), 0) FROM activity WHERE kind = 'subscription'),
            'storageSize', (SELECT sum(stored_bytes) FROM ends),
            'backlogSize', (SELECT coalesce(sum(bytes), 0) FROM (SELECT max(bytes) AS bytes FROM marks GROUP BY ledger) m),
            'deduplicationStatus', 'Enabled', 'publishers', '[]'::jsonb,
            'subscriptions', (SELECT coalesce(jsonb_object_agg(subscription, stats), '{}') FROM subscriptions)))
        || CASE WHEN partitions > 0 THEN jsonb_build_object('metadata', jsonb_build_object('partitions', partitions))
                ELSE '{}' END;
END $$;

--------------------------------------------------------------------------------------------------
-- Policies
--------------------------------------------------------------------------------------------------

-- Each role's actions in order; none for a role that is to lose them.
CREATE FUNCTION pulsar._parse_permissions(value jsonb, actions text[]) RETURNS jsonb LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parsed jsonb := '{}';
    role text;
    listed jsonb;
BEGIN
    FOR role, listed IN SELECT * FROM jsonb_each(value) LOOP
        PERFORM pulsar._check_name('role', role);
        parsed := parsed || jsonb_build_object(role, ARRAY(
            SELECT DISTINCT pulsar._choose('action', action #>> '{}', actions)
            FROM jsonb_path_query(listed, 'lax $[*] ? (@ != null)') action ORDER BY 1));
    END LOOP;
    RETURN parsed;
END $$;

-- A policy's value as it is stored: a number of milliseconds or bytes, a choice in lower case, a full name.
CREATE FUNCTION pulsar._parse_policy(target pulsar._target, kind pulsar._policy_kinds, value text)
RETURNS jsonb LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    number bigint;
    unit text := CASE kind.type WHEN 'duration' THEN ' ms' WHEN 'size' THEN ' bytes' END;
BEGIN
    IF value IS NULL THEN
        RETURN NULL;
    ELSIF kind.type = 'choice' THEN
        RETURN to_jsonb(pulsar._choose(kind.policy, value, kind.choices));
    ELSIF kind.type = 'boolean' OR (kind.type = 'topic' AND lower(value) IN ('true', 'false')) THEN
        RETURN to_jsonb(pulsar._boolean(kind.policy, value));
    ELSIF kind.type = 'topic' THEN
        RETURN to_jsonb((pulsar._resolve(target.alias, value)).topic);
    ELSIF kind.type = 'roles' THEN
        RETURN pulsar._parse_permissions(value::jsonb, kind.choices);
    ELSIF kind.type = 'keys' THEN
        value := regexp_replace(value, ' *, *', ',', 'g');
        IF value !~ '^[A-Za-z0-9._-]+(,[A-Za-z0-9._-]+){0,3}$' OR length(value) > 100 THEN
            RAISE invalid_parameter_value USING
                MESSAGE = 'invalid value for "encryption_key"',
                DETAIL = 'It must list 1 to 4 names of letters, digits and "._-", in at most 100 characters.',
                HINT = 'The keys themselves are files in the mapping''s encryption_key_dir.';
        END IF;
        RETURN to_jsonb(value);
    ELSIF kind.type = 'name' THEN
        IF value !~ '^[!-~]{1,100}$' OR value LIKE 'pulsar.%' THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('invalid value for "%s": "%s"', kind.policy, left(value, 200)),
                DETAIL = 'It must have 1 to 100 printable ASCII characters, and not begin with "pulsar.".';
        END IF;
        RETURN to_jsonb(value);
    END IF;

    number := CASE WHEN kind.type = 'duration' THEN pulsar._milliseconds(kind.policy, value)
                   WHEN kind.type = 'size' THEN pulsar._bytes(kind.policy, value)
                   WHEN value ~ '^-?[0-9]{1,18}$' THEN value::bigint END;
    IF (number <@ kind.bounds OR (kind.type = 'limit' AND number = -1)) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid value for "%s": "%s"', kind.policy, left(value, 200)),
            DETAIL = format('It must be from %s to %s%s%s.', lower(kind.bounds), upper(kind.bounds) - 1, unit,
                            CASE WHEN kind.type = 'limit' THEN ', or -1 for no limit' END);
    END IF;

    -- To Pulsar, these are off at 0.
    RETURN to_jsonb(CASE WHEN number = 0 AND kind.policy IN ('message_ttl', 'compaction_threshold') THEN -1 ELSE number END);
END $$;

-- The reverse, in the largest unit that is exact.
CREATE FUNCTION pulsar._show_policy(type text, value jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN coalesce(
    (SELECT pg_catalog.to_jsonb(amount / factor || ' ' || unit)
     FROM (SELECT CASE pg_catalog.jsonb_typeof(value) WHEN 'number' THEN value::bigint END) given (amount),
          (VALUES ('duration', 'ms', 1), ('duration', 's', 1000), ('duration', 'min', 60000), ('duration', 'h', 3600000),
                  ('duration', 'd', 86400000), ('size', 'B', 1), ('size', 'kB', 1 << 10), ('size', 'MB', 1 << 20),
                  ('size', 'GB', 1 << 30), ('size', 'TB', 1::bigint << 40)) units (measure, unit, factor)
     WHERE measure = type AND amount > 0 AND amount % factor = 0
     ORDER BY factor DESC LIMIT 1), value);

-- Checks the policies of a subscription, or else of a topic or namespace.
CREATE FUNCTION pulsar._parse_policies(target pulsar._target, policies jsonb, of_subscription boolean)
RETURNS jsonb LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parsed jsonb := '{}';
    kind pulsar._policy_kinds;
    name text;
    value text;
BEGIN
    PERFORM pulsar._flat_object('policies', CASE WHEN policies @? '$.permissions' THEN policies - 'permissions' ELSE policies END);
    FOR name, value IN SELECT * FROM jsonb_each_text(policies) LOOP
        name := pulsar._choose('policy', name, ARRAY(SELECT policy FROM pulsar._policy_kinds ORDER BY 1));
        SELECT * INTO kind FROM pulsar._policy_kinds WHERE policy = name;
        IF of_subscription AND kind.owner <> 'subscription' THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('"%s" is a policy of topics and namespaces, not of subscriptions', name);
        ELSIF kind.type = 'roles' AND value IS NOT NULL AND jsonb_typeof(policies->name) IS DISTINCT FROM 'object' THEN
            RAISE invalid_parameter_value USING
                MESSAGE = 'invalid value for "permissions"', HINT = 'Write it like {"role": ["produce", "consume"]}.';
        END IF;
        parsed := parsed || jsonb_build_object(name, pulsar._parse_policy(target, kind, value));

        IF target.embedded AND name IN ('deduplication', 'compaction_threshold', 'delete_when_inactive', 'permissions', 'encryption_key')
           AND parsed->name NOT IN ('null', coalesce(kind.default_value, 'null')) THEN
            RAISE feature_not_supported USING
                MESSAGE = format('the embedded engine cannot change the policy "%s"', name),
                HINT = CASE name WHEN 'deduplication' THEN 'It always stores a message exactly once.'
                                 WHEN 'compaction_threshold' THEN 'It does not compact. Limit a topic with retention_size.'
                                 WHEN 'delete_when_inactive' THEN 'It keeps a topic until pulsar.drop_topic().'
                                 WHEN 'encryption_key' THEN 'Its messages never leave this database. Set it after pulsar.connect().'
                                 ELSE 'Its users are this database''s roles.' END;
        END IF;
    END LOOP;
    IF ((parsed->>'retention_time')::bigint = 0) <> ((parsed->>'retention_size')::bigint = 0) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'retention_time and retention_size must both be 0, or neither',
            HINT = 'A 0 keeps nothing. For no limit, write -1.';
    END IF;
    RETURN parsed;
END $$;

-- How a cluster's REST interface has the broker's policies, some in pairs.  A topic's path may differ.
CREATE VIEW pulsar._policy_routes (name, topic_name, type, policies) AS VALUES
    ('retention',             'retention',             'object',  '{retention_time,retention_size}'::text[]),
    ('messageTTL',            'messageTTL',            'number',  '{message_ttl}'),
    ('deduplication',         'deduplicationEnabled',  'boolean', '{deduplication}'),
    ('backlogQuota',          'backlogQuota',          'object',  '{backlog_quota,backlog_quota_policy}'),
    ('compactionThreshold',   'compactionThreshold',   'number',  '{compaction_threshold}'),
    ('inactiveTopicPolicies', 'inactiveTopicPolicies', 'object',  '{delete_when_inactive}'),
    ('schemaCompatibilityStrategy', 'schemaCompatibilityStrategy', 'string', '{schema_compatibility}'),
    ('permissions',           'permissions',           'object',  '{permissions}');

CREATE FUNCTION pulsar._policy_path(scope text, route pulsar._policy_routes) RETURNS text LANGUAGE sql IMMUTABLE
RETURN pulsar._path_of(scope) || '/' || CASE WHEN scope LIKE '%://%' THEN (route).topic_name ELSE (route).name END;

-- Those of a route that are set on the scope itself; or, with "applied", in force on a topic.
CREATE FUNCTION pulsar._cluster_policies(server text, scope text, route pulsar._policy_routes, applied boolean = false)
RETURNS jsonb LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    answer jsonb := pulsar._ask(server, scope,
                                pulsar._policy_path(scope, route) || CASE route.name WHEN 'backlogQuota' THEN 'Map' ELSE '' END
                                || CASE WHEN applied THEN '?applied=true' ELSE '' END, route.type, optional => true);
BEGIN
    RETURN jsonb_strip_nulls(CASE WHEN answer IS NULL OR answer = '{}' THEN '{}' ELSE CASE route.name
        WHEN 'retention' THEN jsonb_build_object(
            'retention_time', greatest((answer->>'retentionTimeInMinutes')::bigint * 60000, -1),
            'retention_size', greatest((answer->>'retentionSizeInMB')::bigint << 20, -1))
        WHEN 'backlogQuota' THEN jsonb_build_object(
            'backlog_quota', (answer#>>'{destination_storage,limitSize}')::bigint,
            'backlog_quota_policy', answer#>'{destination_storage,policy}')
        WHEN 'messageTTL' THEN jsonb_build_object('message_ttl', coalesce(nullif(answer::bigint, 0) * 1000, -1))
        WHEN 'compactionThreshold' THEN jsonb_build_object('compaction_threshold', coalesce(nullif(answer::bigint, 0), -1))
        WHEN 'inactiveTopicPolicies' THEN jsonb_build_object('delete_when_inactive', answer->'deleteWhileInactive')
        WHEN 'schemaCompatibilityStrategy' THEN jsonb_build_object('schema_compatibility', nullif(lower(answer#>>'{}'), 'undefined'))
        WHEN 'permissions' THEN jsonb_build_object('permissions', (
            SELECT jsonb_object_agg(key, ARRAY(SELECT jsonb_array_elements_text(value) ORDER BY 1)) FROM jsonb_each(answer)))
        ELSE jsonb_build_object(route.policies[1], answer) END END);
END $$;

-- With no values, the scope inherits again.  A cluster counts in seconds, minutes and megabytes, so we round up.
CREATE FUNCTION pulsar._set_cluster_policies(server text, scope text, route pulsar._policy_routes, given jsonb)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    path text := pulsar._policy_path(scope, route);
    value jsonb := given->route.policies[1];
    body jsonb := value;
    role text;
BEGIN
    IF route.name = 'permissions' THEN
        FOR role, body IN SELECT key, CASE WHEN given = '{}' THEN '[]' ELSE roles.value END
                          FROM jsonb_each(coalesce(value, pulsar._cluster_policies(server, scope, route)->'permissions')) roles
        LOOP
            PERFORM pulsar._cluster_request(server, 'set the policies of', scope, CASE body WHEN '[]' THEN 'DELETE' ELSE 'POST' END,
                                            path || '/' || pulsar._url_encode(role), body::text,
                                            CASE body WHEN '[]' THEN '{412}' ELSE '{}' END::int[]);
        END LOOP;
        RETURN;
    END IF;

    CASE WHEN route.name = 'schemaCompatibilityStrategy' THEN  -- a namespace's cannot be deleted
        body := coalesce(upper(value::text), CASE WHEN scope NOT LIKE '%://%' THEN '"UNDEFINED"' END)::jsonb;
    WHEN given = '{}' THEN
        body := NULL;
    WHEN route.name = 'retention' THEN
        body := jsonb_build_object(
            'retentionTimeInMinutes', CASE value WHEN '-1' THEN -1 ELSE (value::bigint + 59999) / 60000 END,
            'retentionSizeInMB', CASE given->'retention_size' WHEN '-1' THEN -1
                                      ELSE ((given->'retention_size')::bigint + 1048575) >> 20 END);
    WHEN route.name = 'backlogQuota' THEN
        body := jsonb_build_object('limitSize', value, 'limitTime', -1, 'policy', given->'backlog_quota_policy');
    WHEN route.name = 'messageTTL' THEN
        body := to_jsonb((value::bigint + 999) / 1000);
        path := path || '?messageTTL=' || body::text;  -- where a topic takes it
    WHEN route.name = 'compactionThreshold' THEN
        body := greatest(value, '0');
    WHEN route.name = 'inactiveTopicPolicies' THEN
        body := jsonb_build_object('inactiveTopicDeleteMode', 'delete_when_no_subscriptions',
                                   'maxInactiveDurationSeconds', 60, 'deleteWhileInactive', value);
    ELSE
    END CASE;
    PERFORM pulsar._cluster_request(server, 'set the policies of', scope,
                                    CASE WHEN body IS NULL THEN 'DELETE'
                                         WHEN path ~ '^namespaces/.*/compactionThreshold$|/schemaCompatibilityStrategy$' THEN 'PUT' ELSE 'POST' END,
                                    path, body::text);
END $$;

-- Those that we keep for exactly this scope.
CREATE FUNCTION pulsar._stored_policies(server text, scope text, subscription text = '') RETURNS jsonb
LANGUAGE sql STABLE
RETURN (SELECT coalesce(pg_catalog.jsonb_object_agg(p.policy, p.value), '{}') FROM pulsar._policies p
        WHERE (p.server, p.scope, p.subscription) = ($1, $2, $3));

-- The broker's policies of a route that are in force on a topic or namespace.  A cluster does not say what
-- a namespace inherits from its brokers.
CREATE FUNCTION pulsar._policies_in_force(target pulsar._target, scope text, route pulsar._policy_routes)
RETURNS jsonb LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT target.embedded THEN
        RETURN pulsar._cluster_policies(target.server, scope, route, applied => scope LIKE '%://%');
    END IF;
    RETURN (SELECT jsonb_object_agg(policy, coalesce(pulsar._stored_policies(target.server, scope)->policy,
                                                     pulsar._stored_policies(target.server, pulsar._namespace_of(scope))->policy,
                                                     default_value))
            FROM pulsar._policy_kinds WHERE policy = ANY (route.policies));
END $$;

-- A JSON null removes one.
CREATE FUNCTION pulsar._store_policies(server text, scope text, subscription text, parsed jsonb) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
    DELETE FROM pulsar._policies p WHERE (p.server, p.scope, p.subscription) = ($1, $2, $3) AND parsed->p.policy = 'null';
    INSERT INTO pulsar._policies SELECT $1, $2, $3, key, value FROM pg_catalog.jsonb_each(parsed) WHERE value <> 'null'
    ON CONFLICT ON CONSTRAINT _policies_pkey DO UPDATE SET value = excluded.value;
END;

-- With no values, the scope inherits again.
CREATE FUNCTION pulsar._set_route(target pulsar._target, scope text, route pulsar._policy_routes, given jsonb)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF target.embedded THEN
        PERFORM pulsar._store_policies(target.server, scope, '', jsonb_object_agg(policy, given->policy))
        FROM unnest(route.policies) policy;
    ELSE
        PERFORM pulsar._set_cluster_policies(target.server, scope, route, given);
    END IF;
END $$;

-- Pulsar sets and inherits a pair as one, and allows no lone 0 in a retention.
CREATE FUNCTION pulsar._apply_route(target pulsar._target, scope text, route pulsar._policy_routes, parsed jsonb)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    mentioned jsonb := (SELECT jsonb_object_agg(key, value) FROM jsonb_each(parsed) WHERE key = ANY (route.policies));
    given jsonb := jsonb_strip_nulls(mentioned);
BEGIN
    IF given <> mentioned THEN
        PERFORM pulsar._set_route(target, scope, route, '{}');
    END IF;
    IF given = '{}' THEN
        RETURN;
    ELSIF route.name = 'retention' AND given @? '$.* ? (@ == 0)' THEN
        given := '{"retention_time": 0, "retention_size": 0}';
    ELSIF NOT given ?& route.policies THEN
        SELECT jsonb_object_agg(policy, coalesce(given->policy, nullif(former->policy, '0'),
                                                 CASE type WHEN 'choice' THEN default_value ELSE '-1' END))
        INTO given FROM pulsar._policy_kinds, pulsar._policies_in_force(target, scope, route) former
        WHERE policy = ANY (route.policies);
    END IF;
    PERFORM pulsar._set_route(target, scope, route, given);
END $$;

-- Two policies could give their setter more than the topics that they manage.
CREATE FUNCTION pulsar._authorize_policies(server text, scope text, subscription text, parsed jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF parsed ? 'permissions' AND parsed->'permissions' <> '{}' THEN
        PERFORM pulsar._authorize('owner', server);
    END IF;
    IF parsed->'dead_letter_topic' NOT IN ('null', 'false') THEN
        PERFORM pulsar._authorize('owner', server) WHERE scope !~ '^[^~].*://' OR subscription = '';
        PERFORM pulsar._authorize('read', server, scope, nullif(subscription, ''));
        PERFORM pulsar._authorize('publish', server, coalesce(nullif(parsed->>'dead_letter_topic', 'true'),
                                                              format('%s-%s-DLQ', scope, subscription)));
    END IF;
END $$;

CREATE FUNCTION pulsar._apply_policies(target pulsar._target, scope text, subscription text, parsed jsonb)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pulsar._apply_route(target, scope, route, parsed) FROM pulsar._policy_routes route WHERE parsed ?| policies;
    parsed := parsed - ARRAY(SELECT policy FROM pulsar._policy_kinds WHERE owner = 'broker');
    IF parsed <> '{}' THEN
        PERFORM pulsar._store_policies(target.server, scope, subscription, parsed);
    END IF;

    -- Without a subscription, a dead letter topic would keep nothing.
    IF subscription <> '' AND jsonb_typeof(parsed->'dead_letter_topic') = 'string' THEN
        PERFORM pulsar.create_subscription(parsed->>'dead_letter_topic', subscription,
                                           if_not_exists => true, server => target.server);
    ELSIF subscription <> '' AND parsed->'dead_letter_topic' = 'true' AND scope NOT LIKE '~%' THEN
        -- A subscription's name may hold commas, and must not make this a list.
        PERFORM pulsar.create_subscription((pulsar._resolve(target.server, format('%s-%s-DLQ', scope, subscription))).topic,
                                           subscription, if_not_exists => true, server => target.server);
    END IF;
END $$;

-- The number of a topic's partitions.  Raises an error if it is missing.
CREATE FUNCTION pulsar._partition_count(target pulsar._target, name text) RETURNS int LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    count int;
BEGIN
    IF target.embedded THEN
        SELECT partitions INTO count FROM pulsar._topics WHERE topic = name;
    ELSE
        count := pulsar._ask(target.server, name, pulsar._path_of(name) || '/partitions', 'object')->>'partitions';
    END IF;
    IF count IS NULL THEN
        PERFORM pulsar._missing('topic', name);
    END IF;
    RETURN count;
END $$;

-- Raises an error if a topic or namespace is missing.  With no admin_url, a cluster cannot be asked.
CREATE FUNCTION pulsar._require_scope(target pulsar._target, scope text, locking boolean = true) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_topic boolean := scope LIKE '%://%';
BEGIN
    IF NOT target.embedded THEN
        PERFORM pulsar._ask(target.server, scope, pulsar._path_of(scope) || CASE WHEN is_topic THEN '/partitions' ELSE '' END, 'object')
        WHERE pulsar._has_admin_url(target.server) AND scope NOT LIKE 'non-persistent://%';
        RETURN;
    ELSIF NOT locking THEN
        PERFORM FROM pulsar._topics WHERE topic = scope UNION ALL SELECT FROM pulsar._namespaces WHERE namespace = scope;
    ELSIF is_topic THEN
        PERFORM FROM pulsar._topics WHERE topic = scope FOR NO KEY UPDATE;
    ELSE
        PERFORM FROM pulsar._namespaces WHERE namespace = scope FOR NO KEY UPDATE;
    END IF;
    IF NOT FOUND THEN
        PERFORM pulsar._missing(pulsar._kind_of(scope), scope);
    END IF;
END $$;

-- Raises an error if a subscription is missing.  One that another tool made is found by reading it.
CREATE FUNCTION pulsar._require_subscription(server text, scope text, subscription text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pulsar._subscriptions s
               WHERE (s.server, s.topic, s.subscription) = ($1, $2, $3)) THEN
        RETURN;
    ELSIF scope LIKE '~%' THEN
        RAISE undefined_object USING
            MESSAGE = format('subscription "%s" of pattern "%s" does not exist', subscription, scope);
    END IF;
    PERFORM pulsar._count_backlog(server, scope, subscription, 1);
END $$;

CREATE FUNCTION pulsar.set_policies(scope text, policies jsonb, subscription text = NULL,
                                    server text = NULL) RETURNS void
LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_topic boolean := pulsar._require('scope', scope) !~ '^[^/]*/[^/]*$' OR subscription IS NOT NULL;
    target pulsar._target := pulsar._resolve(server, CASE WHEN is_topic AND subscription IS NULL THEN scope END);
    name text := coalesce(target.topic, scope);
    parsed jsonb := pulsar._parse_policies(target, pulsar._require('policies', policies), subscription IS NOT NULL);
BEGIN
    IF subscription IS NOT NULL THEN
        FOREACH name IN ARRAY pulsar._scopes(server, scope, subscription) LOOP
            PERFORM pulsar._authorize('manage', target.server, name, subscription);
            PERFORM pulsar._authorize_policies(target.server, name, subscription, parsed);
            PERFORM pulsar._require_subscription(target.server, name, subscription);
            PERFORM pulsar._apply_policies(target, name, subscription, parsed);
        END LOOP;
        RETURN;
    ELSIF NOT is_topic THEN
        PERFORM pulsar._check_name('namespace', scope);
    END IF;
    PERFORM pulsar._authorize('manage', target.server, name);
    PERFORM pulsar._authorize_policies(target.server, name, '', parsed);
    PERFORM pulsar._require_scope(target, name);
    PERFORM pulsar._apply_policies(target, name, '', parsed);
END $$;
COMMENT ON FUNCTION pulsar.set_policies IS 'Merges policies into those of a namespace, a topic or a subscription';

-- What a subscription, or with '' a topic or namespace, would have of ours if it set none itself.
CREATE FUNCTION pulsar._inherited_policies(server text, scope text, subscription text) RETURNS jsonb
LANGUAGE sql STABLE
RETURN pulsar._stored_policies(server, pulsar._namespace_of(scope))
       || CASE WHEN subscription = '' THEN '{}' ELSE pulsar._stored_policies(server, scope) END
       || coalesce((SELECT pulsar._stored_policies(s.server, s.topic, s.subscription) FROM pulsar._subscriptions s
                    WHERE (s.server, s.subscription) = ($1, $3) AND s.topic LIKE '~%'
                      AND pulsar._scope_has(s.topic, scope, s.subscription) ORDER BY s.topic LIMIT 1), '{}');

-- Ours if we have one, and else that of the consumers that a broker has.
CREATE FUNCTION pulsar._type_of(server text, topic text, subscription text, reported text) RETURNS text
LANGUAGE sql STABLE
RETURN coalesce(pulsar._stored_policies(server, topic, subscription)->>'type',
                pulsar._inherited_policies(server, topic, subscription)->>'type',
                nullif(pg_catalog.lower(reported), 'none'), 'exclusive');

CREATE FUNCTION pulsar.policies(scope text, subscription text = NULL, server text = NULL)
RETURNS TABLE (policy text, value jsonb, inherited boolean) LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_topic boolean := pulsar._require('scope', scope) !~ '^[^/]*/[^/]*$';
    target pulsar._target := pulsar._resolve(server, CASE WHEN is_topic AND subscription IS NULL THEN scope END, false);
    names text[] := CASE WHEN subscription IS NULL THEN ARRAY[coalesce(target.topic, scope)]
                         ELSE pulsar._scopes(server, scope, subscription) END;
    name text := names[1];
    own jsonb := pulsar._stored_policies(target.server, name, coalesce(subscription, ''));
    above jsonb := pulsar._inherited_policies(target.server, name, coalesce(subscription, ''));
    route pulsar._policy_routes;
BEGIN
    PERFORM pulsar._authorize('read, manage, publish', target.server, name, subscription);
    IF cardinality(names) > 1 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the policies of only one topic can be shown at a time';
    ELSIF subscription IS NOT NULL THEN
        PERFORM pulsar._require_subscription(target.server, name, subscription);
    ELSE
        PERFORM pulsar._check_name('namespace', scope) WHERE NOT is_topic;
        PERFORM pulsar._require_scope(target, name, locking => false);
    END IF;

    FOR route IN SELECT * FROM pulsar._policy_routes
                 WHERE subscription IS NULL AND pulsar._has_admin_url(target.server)
                   AND names[1] NOT LIKE 'non-persistent://%'
    LOOP
        own := own || pulsar._cluster_policies(target.server, name, route);
        IF is_topic AND NOT own ?& route.policies THEN
            above := above || pulsar._policies_in_force(target, name, route);
        END IF;
    END LOOP;

    RETURN QUERY
    SELECT k.policy COLLATE "default",
           pulsar._show_policy(k.type, coalesce(own->k.policy, above->k.policy,
                                                CASE WHEN target.embedded OR k.owner <> 'broker' OR k.type = 'roles'
                                                     THEN k.default_value END)),
           NOT own ? k.policy
    FROM pulsar._policy_kinds k WHERE subscription IS NULL OR k.owner = 'subscription' ORDER BY k.policy;
END $$;
COMMENT ON FUNCTION pulsar.policies IS 'The policies in force on a namespace, a topic or a subscription';

--------------------------------------------------------------------------------------------------
-- Tenants, namespaces, topics and subscriptions
--------------------------------------------------------------------------------------------------

CREATE FUNCTION pulsar.create_tenant(tenant text, if_not_exists boolean = false, server text = NULL)
RETURNS boolean LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pulsar._target := pulsar._resolve(server);
    clusters jsonb;
    created boolean;
BEGIN
    PERFORM pulsar._check_name('tenant', tenant);
    PERFORM pulsar._authorize('manage', target.server, tenant);
    IF target.embedded THEN
        INSERT INTO pulsar._tenants VALUES (tenant) ON CONFLICT DO NOTHING;
        created := FOUND;
    ELSE
        clusters := pulsar._ask(target.server, NULL, 'clusters', 'array');
        created := (pulsar._cluster_request(
            target.server, 'create tenant', tenant, 'PUT', pulsar._path_of(tenant),
            jsonb_build_object('adminRoles', '[]'::jsonb, 'allowedClusters', clusters)::text,
            '{409}')).status <> 409;
    END IF;
    RETURN pulsar._created(created, if_not_exists, 'tenant', tenant);
END $$;
COMMENT ON FUNCTION pulsar.create_tenant IS 'Creates a tenant, and says whether it did';

CREATE FUNCTION pulsar.create_namespace(namespace text, if_not_exists boolean = false,
                                        server text = NULL) RETURNS boolean
LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pulsar._target := pulsar._resolve(server);
    owner text := split_part(namespace, '/', 1);
    status int;
BEGIN
    PERFORM pulsar._check_name('namespace', namespace);
    PERFORM pulsar._authorize('manage', target.server, namespace);
    IF NOT target.embedded THEN
        status := (pulsar._cluster_request(target.server, 'create namespace', namespace, 'PUT',
                                           pulsar._path_of(namespace), NULL, '{404,409}')).status;
    ELSIF EXISTS (SELECT FROM pulsar._tenants WHERE tenant = owner FOR KEY SHARE) THEN
        INSERT INTO pulsar._namespaces VALUES (namespace) ON CONFLICT DO NOTHING;
        status := CASE WHEN FOUND THEN 204 ELSE 409 END;
    ELSE
        status := 404;
    END IF;
    IF status = 404 THEN
        PERFORM pulsar._missing('tenant', owner);
    END IF;
    RETURN pulsar._created(status <> 409, if_not_exists, 'namespace', namespace);
END $$;
COMMENT ON FUNCTION pulsar.create_namespace IS 'Creates a namespace, and says whether it did';

CREATE FUNCTION pulsar.create_topic(topic text, partitions bigint = 0, policies jsonb = NULL,
                                    if_not_exists boolean = false, server text = NULL)
RETURNS boolean LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pulsar._target := pulsar._resolve(server, pulsar._require('topic', topic));
    parsed jsonb := pulsar._parse_policies(target, policies, false);
    created boolean;
BEGIN
    PERFORM pulsar._authorize('manage', target.server, target.topic);
    PERFORM pulsar._authorize_policies(target.server, target.topic, '', parsed);
    IF pulsar._require('partitions', partitions) NOT BETWEEN 0 AND 4096 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a topic can have 0 to 4096 partitions';
    END IF;
    created := CASE WHEN target.embedded
                    THEN pulsar._embedded_create_topic(target.topic, partitions::int)
                    ELSE pulsar._cluster_create_topic(target.server, target.topic, partitions::int) END;
    IF NOT created THEN
        RETURN pulsar._created(false, if_not_exists, 'topic', target.topic);
    END IF;

    -- A cluster may refuse a policy.  The topic then goes again, so that the call can be repeated.
    IF target.embedded THEN
        PERFORM pulsar._apply_policies(target, target.topic, '', '{"deduplication": true, "delete_when_inactive": false}' || parsed);
    ELSIF parsed <> '{}' THEN
        BEGIN
            PERFORM pulsar._apply_policies(target, target.topic, '', parsed);
        EXCEPTION WHEN invalid_parameter_value OR insufficient_privilege OR feature_not_supported THEN
            PERFORM pulsar._cluster_request(
                target.server, 'drop topic', target.topic, 'DELETE',
                pulsar._path_of(target.topic) || CASE WHEN partitions > 0 THEN '/partitions' ELSE '' END, NULL, '{403,404,412}');
            RAISE;
        END;
    END IF;
    RETURN true;
END $$;
COMMENT ON FUNCTION pulsar.create_topic IS 'Creates a topic, and says whether it did';

-- False if it exists already.
CREATE FUNCTION pulsar._subscribe(server text, topic text, subscription text, latest boolean) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pulsar._target := pulsar._resolve(server, topic);
BEGIN
    -- What has committed is in the past, even if it is still in the outbox.
    IF latest THEN
        PERFORM pulsar.flush(topic => topic, server => server);
    END IF;
    RETURN CASE WHEN target.embedded THEN pulsar._embedded_subscribe(target, subscription, latest)
                ELSE pulsar._cluster_subscribe(target.server, topic, subscription, latest) END;
END $$;

-- The same for a topic or a pattern, and records it.
CREATE FUNCTION pulsar._subscribe_scope(target pulsar._target, scope text, subscription text, latest boolean)
RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    recorded boolean;
    created boolean;
BEGIN
    INSERT INTO pulsar._subscriptions VALUES (target.server, scope, subscription) ON CONFLICT DO NOTHING;
    recorded := NOT FOUND;
    IF scope NOT LIKE '~%' THEN
        created := pulsar._subscribe(target.alias, scope, subscription, latest);

        -- Where a cluster cannot be asked, our own record is the only way to know that it existed.
        RETURN created AND NOT (recorded AND (scope LIKE 'non-%' OR NOT pulsar._has_admin_url(target.server)));
    END IF;

    PERFORM pulsar._require_scope(target, pulsar._namespace_of(scope));
    IF latest THEN
        PERFORM pulsar._catch_up(target.server, scope);  -- which may create topics
    END IF;
    IF target.embedded THEN
        LOCK TABLE pulsar._topics IN SHARE ROW EXCLUSIVE MODE;  -- a new topic is seen here, or sees the pattern
    END IF;
    PERFORM pulsar._subscribe(target.alias, topic, subscription, latest AND NOT recorded)
    FROM unnest(pulsar._scopes(target.server, scope, subscription, expand => true)) topic;
    RETURN NOT recorded;
END $$;

CREATE FUNCTION pulsar.create_subscription(
    topic text, subscription text, type text = 'exclusive', start_at text = 'earliest',
    policies jsonb = NULL, if_not_exists boolean = false, server text = NULL) RETURNS boolean
LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
<<this>>
DECLARE
    target pulsar._target := pulsar._resolve(server);
    scopes text[] := pulsar._scopes(server, topic, pulsar._require('subscription', subscription));
    latest boolean := pulsar._choose('start_at', start_at, '{earliest,latest}') = 'latest';
    parsed jsonb := pulsar._parse_policies(target, policies, true);
    created boolean := false;
    scope text;
BEGIN
    PERFORM pulsar._authorize('manage', target.server, name, subscription),
            pulsar._authorize_policies(target.server, name, subscription, parsed) FROM unnest(scopes) name;
    type := pulsar._choose('subscription type', type, '{exclusive,failover,shared,key_shared}');
    IF type <> 'exclusive' AND parsed->>'type' <> type THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the argument "type" and the policy "type" differ';
    END IF;
    parsed := jsonb_build_object('type', type) || parsed;

    FOREACH scope IN ARRAY scopes LOOP
        -- One that another tool made has no type until we give it one.
        IF pulsar._subscribe_scope(target, scope, subscription, latest) THEN
            created := true;
        ELSIF EXISTS (SELECT FROM pulsar._policies p
                      WHERE (p.server, p.scope, p.subscription)
                            = (target.server, this.scope, create_subscription.subscription)) THEN
            CONTINUE;
        END IF;
        PERFORM pulsar._apply_policies(target, scope, subscription, parsed);
    END LOOP;
    RETURN pulsar._created(created, if_not_exists, 'subscription', subscription);
END $$;
COMMENT ON FUNCTION pulsar.create_subscription
    IS 'Creates a subscription, and its topic if that is missing, and says whether it did';

CREATE FUNCTION pulsar.set_partitions(topic text, partitions bigint, server text = NULL) RETURNS void
LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pulsar._target := pulsar._resolve(server, pulsar._require('topic', topic));
    former int;
BEGIN
    PERFORM pulsar._authorize('manage', target.server, target.topic);
    PERFORM pulsar._require('partitions', partitions), pulsar._require_read_committed('set_partitions');
    PERFORM pulsar._catch_up(target.server, target.topic);
    PERFORM FROM pulsar._topics t WHERE target.embedded AND t.topic = target.topic FOR UPDATE;
    former := pulsar._partition_count(target, target.topic);
    IF partitions = former THEN
        RETURN;
    ELSIF former = 0 THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('topic "%s" is not partitioned', target.topic), DETAIL = 'Only a new topic can be.';
    ELSIF partitions NOT BETWEEN former AND 4096 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('topic "%s" has %s partitions, and can only grow, up to 4096', target.topic, former);
    END IF;

    IF target.embedded THEN
        UPDATE pulsar._topics t SET partitions = set_partitions.partitions WHERE t.topic = target.topic;
        WITH added AS (INSERT INTO pulsar._ledgers
                       SELECT target.topic, p, nextval('pulsar._ledger_ids'), 0 FROM generate_series(former, partitions - 1) p
                       RETURNING ledger)
        INSERT INTO pulsar._marks
        SELECT added.ledger, m.subscription, 0 FROM added, pulsar._ledgers l JOIN pulsar._marks m USING (ledger)
        WHERE (l.topic, l.partition) = (target.topic, 0);
    ELSE
        PERFORM pulsar._cluster_request(target.server, 'add partitions to topic', target.topic, 'POST',
                                        pulsar._path_of(target.topic) || '/partitions', partitions::text);
    END IF;
    PERFORM pulsar._fence_shipping(target.server, target.topic);
    RAISE WARNING USING MESSAGE = format('keys of topic "%s" move to other partitions', target.topic),
                        DETAIL = 'A key''s later messages can be consumed before its earlier ones.';
END $$;
COMMENT ON FUNCTION pulsar.set_partitions IS 'Gives a partitioned topic more partitions';

--------------------------------------------------------------------------------------------------
-- Looking at them
--------------------------------------------------------------------------------------------------

CREATE FUNCTION pulsar.tenants(server text = NULL) RETURNS SETOF text LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pulsar._target := pulsar._resolve(server, changing => false);
BEGIN
    PERFORM pulsar._authorize('any', target.server);
    IF target.embedded THEN
        RETURN QUERY SELECT tenant COLLATE "default" FROM pulsar._tenants t
                     WHERE pulsar._allowed('any', target.server, tenant) ORDER BY t.tenant;
    ELSE
        RETURN QUERY SELECT name FROM jsonb_array_elements_text(pulsar._ask(target.server, NULL, 'tenants', 'array')) name
                     WHERE pulsar._allowed('any', target.server, name) ORDER BY name COLLATE "C";
    END IF;
END $$;
COMMENT ON FUNCTION pulsar.tenants IS 'Lists the tenants';

CREATE FUNCTION pulsar.namespaces(tenant text, server text = NULL) RETURNS SETOF text LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pulsar._target := pulsar._resolve(server, changing => false);
BEGIN
    PERFORM pulsar._check_name('tenant', tenant);
    PERFORM pulsar._authorize('any', target.server, tenant);
    IF NOT target.embedded THEN
        RETURN QUERY SELECT name FROM jsonb_array_elements_text(
            pulsar._ask(target.server, tenant, 'namespaces/' || pulsar._url_encode(tenant), 'array')) name
        WHERE pulsar._allowed('any', target.server, name) ORDER BY name COLLATE "C";
    ELSIF EXISTS (SELECT FROM pulsar._tenants t WHERE t.tenant = namespaces.tenant) THEN
        RETURN QUERY SELECT namespace COLLATE "default" FROM pulsar._namespaces n
                     WHERE starts_with(namespace, tenant || '/') AND pulsar._allowed('any', target.server, namespace)
                     ORDER BY n.namespace;
    ELSE
        PERFORM pulsar._missing('tenant', tenant);
    END IF;
END $$;
COMMENT ON FUNCTION pulsar.namespaces IS 'Lists a tenant''s namespaces';

CREATE FUNCTION pulsar.topics(namespace text = NULL, server text = NULL) RETURNS TABLE (topic text, partitions int)
LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pulsar._target := pulsar._resolve(server, changing => false);
BEGIN
    namespace := coalesce(namespace, target.namespace);
    PERFORM pulsar._check_name('namespace', namespace);
    PERFORM pulsar._authorize('any', target.server, namespace);
    IF target.embedded THEN
        PERFORM pulsar._require_scope(target, namespace, locking => false);
        RETURN QUERY SELECT t.topic COLLATE "default", t.partitions FROM pulsar._topics t
                     WHERE pulsar._namespace_of(t.topic) = namespace AND pulsar._allowed('any', target.server, t.topic)
                     ORDER BY t.topic;
        RETURN;
    END IF;

    -- One list names partitions singly, and only those that have been used.
    RETURN QUERY
    SELECT name, CASE WHEN list = '' THEN 0 ELSE pulsar._partition_count(target, name) END
    FROM unnest('{persistent,non-persistent}'::text[]) domain, unnest('{"",/partitioned}'::text[]) list,
         jsonb_array_elements_text(pulsar._ask(target.server, namespace,
                                               domain || '/' || pulsar._url_encode(namespace) || list, 'array')) name
    WHERE name !~ '-partition-[0-9]+$' AND pulsar._allowed('any', target.server, name) ORDER BY name COLLATE "C";
END $$;
COMMENT ON FUNCTION pulsar.topics IS 'Lists a namespace''s topics, with 0 partitions for one that is not partitioned';

CREATE FUNCTION pulsar.stats(topic text, server text = NULL) RETURNS jsonb LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pulsar._target := pulsar._resolve(server, pulsar._require('topic', topic), false);
    partitions int;
BEGIN
    PERFORM pulsar._authorize('read, manage', target.server, target.topic);
    PERFORM pulsar._catch_up(target.server, target.topic);
    partitions := pulsar._partition_count(target, target.topic);
    IF target.embedded THEN
        RETURN pulsar._embedded_stats(target.topic, partitions);
    END IF;
    RETURN pulsar._ask(target.server, target.topic,
                       pulsar._path_of(target.topic) || CASE partitions WHEN 0 THEN '/stats' ELSE '/partitioned-stats' END, 'object');
END $$;
COMMENT ON FUNCTION pulsar.stats IS 'A topic''s statistics, in Pulsar''s own shape';

CREATE FUNCTION pulsar.partitions(topic text, server text = NULL)
RETURNS TABLE (partition int, name text, broker text, last_message_id text, storage_bytes bigint)
LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pulsar._target := pulsar._resolve(server, pulsar._require('topic', topic), false);
    stats jsonb;
    count int;
BEGIN
    PERFORM pulsar._authorize('read, manage', target.server, target.topic);
    stats := pulsar.stats(target.topic, target.server);
    count := coalesce((stats#>>'{metadata,partitions}')::int, 0);
    FOR number IN CASE count WHEN 0 THEN -1 ELSE 0 END .. count - 1 LOOP
        partition := number;
        name := target.topic || CASE count WHEN 0 THEN '' ELSE '-partition-' || number END;
        last_message_id := pulsar._last_message_id(target.server, target.topic, number);
        IF target.embedded THEN
            broker := target.server;
            storage_bytes := (SELECT stored_bytes FROM pulsar._ledger_ends e WHERE (e.topic, e.partition) = (target.topic, number));
        ELSE
            broker := (SELECT coalesce(owner->>'brokerUrl', owner->>'brokerUrlTls')
                       FROM pulsar._ask(target.server, name, '/lookup/v2/topic/' || pulsar._path_of(name), 'object') owner);
            storage_bytes := coalesce(CASE count WHEN 0 THEN stats ELSE stats->'partitions'->name END->>'storageSize', '0');
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;
COMMENT ON FUNCTION pulsar.partitions IS 'Lists a topic''s partitions, with the broker that owns each';

-- A broker counts entries.  So we count messages by reading, and scale that up if there are very many.
CREATE FUNCTION pulsar._cluster_backlog(server text, topic text, subscription text, entries bigint) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    enough CONSTANT int := 100000;
    sample record;
BEGIN
    IF entries = 0 THEN
        RETURN 0;
    END IF;
    sample := pulsar._count_backlog(server, topic, subscription, enough);
    RETURN CASE WHEN sample.messages < enough THEN sample.messages
                ELSE greatest(enough, entries * enough / greatest(sample.entries, 1)) END;
END $$;

CREATE FUNCTION pulsar.subscriptions(topic text, server text = NULL)
RETURNS TABLE (subscription text, type text, backlog bigint, consumers int) LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pulsar._target := pulsar._resolve(server, pulsar._require('topic', topic), false);
BEGIN
    PERFORM pulsar._authorize('read, manage', target.server, target.topic);
    RETURN QUERY
    SELECT name, pulsar._type_of(target.server, target.topic, name, stats->>'type'),
           CASE WHEN target.embedded THEN pulsar._embedded_backlog(target.topic, name)
                ELSE pulsar._cluster_backlog(target.server, target.topic, name, coalesce(stats->>'msgBacklog', '0')::bigint) END,
           coalesce(jsonb_array_length(stats->'consumers'), 0)
    FROM (SELECT key AS name, value AS stats FROM jsonb_each(pulsar.stats(target.topic, target.server)->'subscriptions')) known
    FULL JOIN (SELECT s.subscription COLLATE "default" AS name FROM pulsar._subscriptions s  -- a broker forgets these
               WHERE (s.server, s.topic) = (target.server, target.topic) AND s.topic LIKE 'non-%') recorded USING (name)
    WHERE stats->'durable' IS DISTINCT FROM 'false' AND name NOT IN ('pulsar.dedup', '__compaction')
    ORDER BY name COLLATE "C";
END $$;
COMMENT ON FUNCTION pulsar.subscriptions IS 'Lists a topic''s subscriptions, with their backlogs in messages';

CREATE FUNCTION pulsar.admin_request(method text, path text, body jsonb = NULL, server text = NULL) RETURNS jsonb
LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    verb text := pulsar._choose('method', method, '{GET,PUT,POST,DELETE}');
    target pulsar._target := pulsar._resolve(server, changing => verb <> 'GET');
BEGIN
    PERFORM pulsar._authorize('owner', target.server);
    IF target.embedded THEN
        RAISE feature_not_supported USING MESSAGE = 'the embedded engine has no REST interface';
    END IF;

    -- Nothing in it may lead away from the admin_url.
    IF length(pulsar._require('path', path)) > 4096 OR path !~ '^([][A-Za-z0-9._~!$&''()*+,;=:@/?-]|%[0-9A-Fa-f]{2})+$'
       OR split_part(path, '?', 1) ~* '//|(^|/|%2f|%5c)([.]|%2e){1,2}($|/|;|%2f|%5c)' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid path "%s"', left(path, 200)),
            HINT = 'Write it like "brokers/version" or "/admin/v2/brokers/version", percent-encoded, with no "..".';
    END IF;
    RETURN (pulsar._cluster_request(target.server, verb, path, verb, regexp_replace(path, '^admin/', '/admin/'), body::text)).answer;
END $$;
COMMENT ON FUNCTION pulsar.admin_request IS 'Makes any request of a cluster''s REST interface';

--------------------------------------------------------------------------------------------------
-- Dropping them
--------------------------------------------------------------------------------------------------

-- Empties a topic's outbox, and says of how many messages.
CREATE FUNCTION pulsar._discard(server text, topic text, forget boolean = false) RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    count bigint;
BEGIN
    PERFORM pulsar._fence_shipping(server, topic, forget);
    DELETE FROM pulsar._claims c WHERE (c.server, c.topic) = ($1, $2);
    WITH gone AS (DELETE FROM pulsar._outbox o WHERE (o.server, o.topic) = ($1, $2) RETURNING messages)
    SELECT coalesce(sum(messages), 0) INTO count FROM gone;
    RETURN count;
END $$;

-- Removes our records of a subscription or, with NULL, of all in a scope.  Dead letters stay.
CREATE FUNCTION pulsar._forget(server text, scope text, subscription text) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    DELETE FROM pulsar._subscriptions s WHERE (s.server, s.topic) = ($1, $2) AND s.subscription = coalesce($3, s.subscription);
    DELETE FROM pulsar._cursors c WHERE (c.server, c.topic) = ($1, $2) AND c.subscription = coalesce($3, c.subscription);
    DELETE FROM pulsar._notices n WHERE (n.server, n.topic) = ($1, $2) AND n.subscription = coalesce($3, n.subscription);
    DELETE FROM pulsar._policies p WHERE (p.server, p.scope) = ($1, $2) AND p.subscription = coalesce($3, p.subscription);
    DELETE FROM pulsar._pauses p WHERE (p.server, p.scope) = ($1, $2) AND p.subscription = coalesce($3, p.subscription);
    UPDATE pulsar._dead_letters d SET replaying = false
    WHERE (d.server, d.topic) = ($1, $2) AND d.subscription = coalesce($3, d.subscription) AND d.replaying;
END;

-- Says whether the log had it.
CREATE FUNCTION pulsar._unsubscribe(target pulsar._target, topic text, name text, force boolean) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- The topic is locked first, as in drop_topic().
    PERFORM FROM pulsar._topics t WHERE target.embedded AND t.topic = _unsubscribe.topic FOR KEY SHARE;
    PERFORM pulsar._retire(target.server, topic, name);
    PERFORM pulsar._forget(target.server, topic, name);
    IF NOT target.embedded THEN
        -- A broker decodes a subscription's name twice.
        RETURN pulsar._cluster_delete(target.server, 'subscription', name,
                                      pulsar._path_of(topic) || '/subscription/' || pulsar._url_encode(pulsar._url_encode(name)), force);
    END IF;
    PERFORM pulsar._fence_trimming(topic);
    DELETE FROM pulsar._marks m USING pulsar._ledgers l
    WHERE l.ledger = m.ledger AND l.topic = _unsubscribe.topic AND m.subscription = name;
    RETURN FOUND;
END $$;

CREATE FUNCTION pulsar.drop_subscription(topic text, subscription text, force boolean = false,
                                         if_exists boolean = false, server text = NULL) RETURNS boolean
LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pulsar._target := pulsar._resolve(server);
    scopes text[] := pulsar._scopes(server, topic, pulsar._require('subscription', subscription));
    dropped boolean := EXISTS (SELECT FROM pulsar._subscriptions s
                               WHERE (s.server, s.subscription) = (target.server, $2) AND s.topic = ANY (scopes));
    name text;
BEGIN
    PERFORM pulsar._authorize('manage', target.server, scope, subscription) FROM unnest(scopes) scope;
    PERFORM pulsar._require_read_committed('drop_subscription');
    PERFORM pulsar._forget(target.server, scope, subscription) FROM unnest(scopes) scope WHERE scope LIKE '~%';
    FOREACH name IN ARRAY pulsar._scopes(server, topic, subscription, expand => true) LOOP
        IF EXISTS (SELECT FROM pulsar._subscriptions s
                   WHERE (s.server, s.subscription) = (target.server, $2) AND s.topic LIKE '~%'
                     AND pulsar._scope_has(s.topic, name, $2)) THEN
            RAISE dependent_objects_still_exist USING
                MESSAGE = format('topic "%s" has subscription "%s" through a pattern', name, subscription),
                HINT = 'Drop it by that pattern.';
        END IF;
        dropped := pulsar._unsubscribe(target, name, subscription, force IS TRUE) OR dropped;
    END LOOP;
    RETURN pulsar._dropped(dropped, if_exists, 'subscription', subscription);
END $$;
COMMENT ON FUNCTION pulsar.drop_subscription IS 'Drops a subscription with its backlog, and says whether it did';

CREATE FUNCTION pulsar.drop_topic(topic text, force boolean = false, if_exists boolean = false, server text = NULL)
RETURNS boolean LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pulsar._target := pulsar._resolve(server, pulsar._require('topic', topic));
    partitions int;
    unsent bigint;
    held text;
BEGIN
    PERFORM pulsar._authorize('manage', target.server, target.topic);
    PERFORM pulsar._require_read_committed('drop_topic');
    PERFORM pulsar._catch_up(target.server, target.topic);
    PERFORM FROM pulsar._topics t WHERE target.embedded AND t.topic = target.topic FOR UPDATE;
    BEGIN
        partitions := pulsar._partition_count(target, target.topic);
    EXCEPTION WHEN undefined_object THEN
        PERFORM pulsar._dropped(false, if_exists, 'topic', target.topic);
    END;

    IF force IS NOT TRUE AND partitions IS NOT NULL THEN
        -- A message that left the outbox between the two counts would be in neither.
        PERFORM pulsar._fence_shipping(target.server, target.topic);
        SELECT string_agg(format('Subscription "%s" has %s unconsumed.', subscription, backlog), E'\n') INTO held
        FROM pulsar.subscriptions(target.topic, target.server) WHERE backlog > 0;
    END IF;
    IF held IS NULL THEN
        unsent := pulsar._discard(target.server, target.topic, forget => true);
        held := CASE WHEN force IS NOT TRUE AND unsent > 0 THEN format('The outbox has %s unsent.', unsent) END;
    END IF;
    IF held IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('topic "%s" still has messages', target.topic), DETAIL = held,
            HINT = 'With force => true, they are dropped too.';
    END IF;

    PERFORM pulsar._retire(target.server, target.topic, subscription)
    FROM (SELECT subscription FROM pulsar._activity() a WHERE (a.server, a.topic) = (target.server, target.topic)
          UNION SELECT subscription FROM pulsar._subscriptions s WHERE (s.server, s.topic) = (target.server, target.topic)
          ORDER BY 1) ours
    WHERE subscription IS NOT NULL;
    PERFORM pulsar._forget(target.server, target.topic, NULL), pulsar._forget_schemas(target.server, target.topic);

    IF partitions IS NULL THEN
        RETURN false;
    ELSIF NOT target.embedded THEN
        RETURN pulsar._cluster_delete(target.server, 'topic', target.topic,
                                      pulsar._path_of(target.topic) || CASE partitions WHEN 0 THEN '' ELSE '/partitions' END,
                                      force IS TRUE);
    END IF;
    PERFORM pulsar._fence_trimming(target.topic);
    WITH gone AS (DELETE FROM pulsar._ledgers l WHERE l.topic = target.topic RETURNING ledger),
         marks AS (DELETE FROM pulsar._marks WHERE ledger = ANY (ARRAY(TABLE gone)))
    DELETE FROM pulsar._entries WHERE ledger = ANY (ARRAY(TABLE gone));
    DELETE FROM pulsar._topics t WHERE t.topic = target.topic;
    RETURN true;
END $$;
COMMENT ON FUNCTION pulsar.drop_topic IS 'Drops a topic with its subscriptions, and says whether it did';

-- Drops an empty tenant or namespace.  False if it was missing.
CREATE FUNCTION pulsar._drop_container(target pulsar._target, name text) RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    kind text := pulsar._kind_of(name);
    status int := 204;
BEGIN
    PERFORM pulsar._authorize('manage', target.server, name);
    IF NOT target.embedded THEN
        status := (pulsar._cluster_request(target.server, 'drop ' || kind, name, 'DELETE', pulsar._path_of(name), NULL, '{404,409}')).status;
    ELSE
        PERFORM pulsar._require_read_committed('drop_' || kind);
        WITH tenants AS (DELETE FROM pulsar._tenants WHERE tenant = name RETURNING tenant),
             namespaces AS (DELETE FROM pulsar._namespaces WHERE namespace = name RETURNING namespace)
        SELECT CASE count(*) WHEN 0 THEN 404 ELSE 204 END INTO status FROM (TABLE tenants UNION ALL TABLE namespaces) gone;
        IF EXISTS (SELECT FROM pulsar._namespaces WHERE starts_with(namespace, name || '/'))
           OR EXISTS (SELECT FROM pulsar._topics WHERE pulsar._namespace_of(topic) = name) THEN
            status := 409;
        END IF;
    END IF;
    IF status = 409 THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('%s "%s" is not empty', kind, name),
            HINT = format('Drop its %s first.', CASE kind WHEN 'tenant' THEN 'namespaces' ELSE 'topics' END);
    END IF;
    PERFORM pulsar._forget(target.server, scope, NULL)
    FROM (SELECT name UNION SELECT topic FROM pulsar._subscriptions
          WHERE server = target.server AND pulsar._namespace_of(topic) = name) scopes (scope);
    RETURN status <> 404;
END $$;

CREATE FUNCTION pulsar.drop_namespace(namespace text, if_exists boolean = false, server text = NULL) RETURNS boolean
LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pulsar._check_name('namespace', namespace);
    RETURN pulsar._dropped(pulsar._drop_container(pulsar._resolve(server), namespace), if_exists, 'namespace', namespace);
END $$;
COMMENT ON FUNCTION pulsar.drop_namespace IS 'Drops a namespace that has no topics, and says whether it did';

CREATE FUNCTION pulsar.drop_tenant(tenant text, if_exists boolean = false, server text = NULL) RETURNS boolean
LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pulsar._check_name('tenant', tenant);
    RETURN pulsar._dropped(pulsar._drop_container(pulsar._resolve(server), tenant), if_exists, 'tenant', tenant);
END $$;
COMMENT ON FUNCTION pulsar.drop_tenant IS 'Drops a tenant that has no namespaces, and says whether it did';

--------------------------------------------------------------------------------------------------
-- Pausing, and the outbox
--------------------------------------------------------------------------------------------------

-- The scopes of the rows of _pauses that the arguments stand for, if the caller may change them.
CREATE FUNCTION pulsar._pause_scopes(target pulsar._target, topic text, subscription text) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    scopes text[] := CASE WHEN topic IS NULL THEN '{""}' ELSE pulsar._scopes(target.alias, topic, subscription) END;
BEGIN
    IF topic IS NULL AND subscription IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a subscription needs its topic';
    END IF;
    PERFORM pulsar._authorize(CASE scope WHEN '' THEN 'owner' ELSE 'manage' END, target.server, nullif(scope, ''), subscription)
    FROM unnest(scopes) scope;
    RETURN scopes;
END $$;

-- It needs no network, so it checks no name against a cluster.
CREATE FUNCTION pulsar.pause(topic text = NULL, subscription text = NULL, reason text = NULL, server text = NULL)
RETURNS void LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pulsar._target := pulsar._resolve(server);
    scopes text[] := pulsar._pause_scopes(target, topic, subscription);
BEGIN
    PERFORM pulsar._require_subscription(target.server, scope, subscription)
    FROM unnest(scopes) scope WHERE subscription IS NOT NULL AND target.embedded;
    INSERT INTO pulsar._pauses
    SELECT DISTINCT target.server, scope, coalesce(subscription, ''), reason, now() FROM unnest(scopes) scope
    ON CONFLICT ON CONSTRAINT _pauses_pkey DO UPDATE SET reason = excluded.reason;
END $$;
COMMENT ON FUNCTION pulsar.pause IS 'Stops a subscription''s consuming, a topic''s shipping, or all of a server''s';

CREATE FUNCTION pulsar.resume(topic text = NULL, subscription text = NULL, server text = NULL) RETURNS void
LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pulsar._target := pulsar._resolve(server);
    scopes text[] := pulsar._pause_scopes(target, topic, subscription);
BEGIN
    DELETE FROM pulsar._pauses p
    WHERE p.server = target.server AND p.scope = ANY (scopes) AND p.subscription = coalesce(resume.subscription, '');
END $$;
COMMENT ON FUNCTION pulsar.resume IS 'Undoes the pause that had the same arguments';

CREATE FUNCTION pulsar.discard_outbox(topic text, server text = NULL) RETURNS bigint LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pulsar._target := pulsar._resolve(server, pulsar._require('topic', topic));
BEGIN
    PERFORM pulsar._authorize('manage', target.server, target.topic);
    PERFORM pulsar._require_read_committed('discard_outbox');
    RETURN pulsar._discard(target.server, target.topic);
END $$;
COMMENT ON FUNCTION pulsar.discard_outbox IS 'Deletes a topic''s unsent messages for good, and counts them';

CREATE FUNCTION pulsar.redirect_outbox(topic text, new_topic text, server text = NULL) RETURNS bigint
LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pulsar._target := pulsar._resolve(server, pulsar._require('topic', topic));
    destination text := (pulsar._resolve(server, pulsar._require('new_topic', new_topic))).topic;
    count bigint;
BEGIN
    PERFORM pulsar._authorize('manage', target.server, target.topic), pulsar._authorize('read', target.server, target.topic),
            pulsar._authorize('publish', target.server, destination);
    PERFORM pulsar._require_read_committed('redirect_outbox');
    IF destination = target.topic THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the new topic is the same as the old';
    END IF;
    PERFORM pulsar._fence_shipping(target.server, target.topic);
    DELETE FROM pulsar._claims c WHERE (c.server, c.topic) = (target.server, target.topic);

    -- The worker finds rows by their transaction.
    WITH moved AS (UPDATE pulsar._outbox o SET topic = destination, xid = pg_current_xact_id()
                   WHERE (o.server, o.topic) = (target.server, target.topic) RETURNING messages)
    SELECT coalesce(sum(messages), 0) INTO count FROM moved;
    RETURN count;
END $$;
COMMENT ON FUNCTION pulsar.redirect_outbox IS 'Has a topic''s unsent messages go to another, and counts them';

CREATE FUNCTION pulsar.outbox()
    RETURNS TABLE (server text, topic text, key text, properties jsonb, payload bytea, enqueued_at timestamptz)
    AS 'MODULE_PATHNAME', 'pulsar_outbox' LANGUAGE C;
COMMENT ON FUNCTION pulsar.outbox IS 'The rows of the view pulsar.outbox';

-- In a select list it gives a row at a time, so LIMIT is quick however many there are.
CREATE VIEW pulsar.outbox AS SELECT (message).* FROM (SELECT pulsar.outbox() AS message) messages;
COMMENT ON VIEW pulsar.outbox IS 'The messages that are committed and not yet sent';

--------------------------------------------------------------------------------------------------
-- Dead letters
--------------------------------------------------------------------------------------------------

CREATE FUNCTION pulsar._dead_message(topic text, partition int, ledger bigint, entry bigint, index int,
                                     redeliveries int, version int, data bytea, schema bytea) RETURNS pulsar.message
    AS 'MODULE_PATHNAME', 'pulsar_dead_message' LANGUAGE C STRICT STABLE;

-- Checks the caller's right to it.
CREATE FUNCTION pulsar._dead_letter(id bigint, privileges text) RETURNS pulsar._dead_letters
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    letter pulsar._dead_letters;
BEGIN
    PERFORM pulsar._require('id', id);
    SELECT * INTO letter FROM pulsar._dead_letters d WHERE d.id = _dead_letter.id AND NOT d.replaying;
    IF NOT FOUND THEN
        PERFORM pulsar._missing('dead letter', id::text);
    ELSIF NOT pulsar._allowed(privileges, letter.server, letter.topic, letter.subscription) THEN
        RAISE insufficient_privilege USING MESSAGE = format('permission denied for dead letter %s', id);
    END IF;
    RETURN letter;
END $$;

CREATE FUNCTION pulsar.dead_letter(id bigint) RETURNS pulsar.message STABLE LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    letter pulsar._dead_letters := pulsar._dead_letter(id, 'read');
BEGIN
    RETURN pulsar._dead_message(letter.topic, letter.partition, letter.ledger, letter.entry, letter.index,
                                letter.redeliveries, letter.version, letter.data, letter.schema);
END $$;
COMMENT ON FUNCTION pulsar.dead_letter IS 'The message of a dead letter';

CREATE VIEW pulsar.dead_letters WITH (security_barrier) AS
SELECT id, server COLLATE "default", topic COLLATE "default", subscription COLLATE "default",
       pulsar.dead_letter(id) AS message, nullif(sqlstate, '') AS sqlstate, error, failed_at
FROM pulsar._dead_letters WHERE NOT replaying AND pulsar.has_access('read', topic, subscription, server);
COMMENT ON VIEW pulsar.dead_letters IS 'The messages that subscriptions have given up on, and why';

CREATE FUNCTION pulsar.replay_dead_letter(id bigint) RETURNS void LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    letter pulsar._dead_letters := pulsar._dead_letter(id, 'consume, manage');
BEGIN
    PERFORM pulsar._resolve('embedded'), pulsar._require_subscription(letter.server, letter.topic, letter.subscription);
    UPDATE pulsar._dead_letters d SET replaying = true WHERE d.id = replay_dead_letter.id AND NOT d.replaying;
    PERFORM pulsar._missing('dead letter', id::text) WHERE NOT FOUND;
END $$;
COMMENT ON FUNCTION pulsar.replay_dead_letter IS 'Gives a dead letter back to its own subscription';

CREATE FUNCTION pulsar.discard_dead_letter(id bigint) RETURNS void LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pulsar._dead_letter(id, 'consume, manage');
    DELETE FROM pulsar._dead_letters d WHERE d.id = discard_dead_letter.id AND NOT d.replaying;
    PERFORM pulsar._missing('dead letter', id::text) WHERE NOT FOUND;
END $$;
COMMENT ON FUNCTION pulsar.discard_dead_letter IS 'Deletes a dead letter for good';

--------------------------------------------------------------------------------------------------
-- Pipes
--------------------------------------------------------------------------------------------------

-- Each row has a function beside it, which names the source and the target; see src/store/pipe.c.
CREATE TABLE pulsar._pipes (
    name text COLLATE "C" PRIMARY KEY,
    version int NOT NULL,
    mode text NOT NULL,
    batch_size bigint NOT NULL,
    omitted text[] NOT NULL
);
SELECT pg_catalog.pg_extension_config_dump('pulsar._pipes', '');

-- Only C inserts into it.  A restored pipe must not run before its target has its rows and indexes.
CREATE TRIGGER restore BEFORE INSERT ON pulsar._pipes EXECUTE FUNCTION pulsar._on_restore();
ALTER TABLE pulsar._pipes ENABLE ALWAYS TRIGGER restore;

CREATE FUNCTION pulsar.create_pipe(
    name text, source regclass, target regclass = NULL, handler regproc = NULL, mode text = 'insert',
    batch_size bigint = 10000, if_not_exists boolean = false) RETURNS boolean
    AS 'MODULE_PATHNAME', 'pulsar_create_pipe' LANGUAGE C;
COMMENT ON FUNCTION pulsar.create_pipe
    IS 'Consumes a foreign table continuously, into a table or through a handler, and says whether the pipe is new';

CREATE FUNCTION pulsar.drop_pipe(name text, if_exists boolean = false) RETURNS boolean
    AS 'MODULE_PATHNAME', 'pulsar_drop_pipe' LANGUAGE C;
COMMENT ON FUNCTION pulsar.drop_pipe IS 'Drops a pipe but not its subscription, and says whether it did';

CREATE FUNCTION pulsar._list_pipes() RETURNS TABLE (
    name text, source regclass, target regclass, handler regproc, mode text, batch_size bigint, owner regrole)
    AS 'MODULE_PATHNAME', 'pulsar_list_pipes' LANGUAGE C ROWS 10;

-- A row for each topic or pattern of each pipe's source.
CREATE FUNCTION pulsar._pipe_activity() RETURNS TABLE (
    pipe text, server text, scope text, subscription text, state text, last_error text,
    last_error_at timestamptz, stalled_since timestamptz)
    AS 'MODULE_PATHNAME', 'pulsar_pipe_activity' LANGUAGE C ROWS 10;

CREATE FUNCTION pulsar.pipes() RETURNS TABLE (
    name text, source regclass, target regclass, handler regproc, mode text, batch_size bigint, owner regrole)
LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM pulsar._list_pipes() p
    WHERE pg_has_role(pulsar._caller(), p.owner, 'USAGE')
       OR p.name IN (SELECT a.pipe FROM pulsar._pipe_activity() a WHERE pulsar._may_watch(a.server, a.scope, a.subscription));
END $$;
COMMENT ON FUNCTION pulsar.pipes IS 'The rows of the view pulsar.pipes';

CREATE VIEW pulsar.pipes AS SELECT * FROM pulsar.pipes();
COMMENT ON VIEW pulsar.pipes IS 'What each pipe was made with, and the role that it runs as';

--------------------------------------------------------------------------------------------------
-- Table streaming; see src/api/stream.c and backfill.c
--
-- Here a server and a topic are as they were written, since they follow the default server.
--------------------------------------------------------------------------------------------------

-- The backfills that have yet to finish.
CREATE TABLE pulsar._backfills (
    source regclass,
    server text COLLATE "C",
    topic text COLLATE "C",
    sqlstate text CHECK (pg_catalog.length(sqlstate) = 5),  -- while the error lasts
    error text,
    error_at timestamptz,
    stalled_since timestamptz,
    sent bigint NOT NULL DEFAULT 0,
    started_at timestamptz NOT NULL DEFAULT pg_catalog.now(),
    progress_at timestamptz,
    due_at timestamptz NOT NULL DEFAULT '-infinity',
    PRIMARY KEY (source, server, topic)
);
SELECT pg_catalog.pg_extension_config_dump('pulsar._backfills', '');

-- How far each has come in each heap.  That means nothing after a restore, so it is not dumped.
CREATE TABLE pulsar._backfill_heaps (
    source regclass,
    server text COLLATE "C",
    topic text COLLATE "C",
    heap oid,
    filenode oid,
    horizon xid8 NOT NULL,  -- the trigger has published what this and later ones wrote; or 0
    blocks bigint NOT NULL,
    next tid,  -- NULL once it is done
    PRIMARY KEY (source, server, topic, heap)
);

CREATE FUNCTION pulsar._stream_row() RETURNS trigger
    AS 'MODULE_PATHNAME', 'pulsar_stream_row' LANGUAGE C;
CREATE FUNCTION pulsar._stream_arguments(
    bytea, OUT topic text, OUT server text, OUT format text, OUT envelope text, OUT columns text, OUT key text)
    AS 'MODULE_PATHNAME', 'pulsar_sql_stream_arguments' LANGUAGE C STRICT IMMUTABLE;
CREATE FUNCTION pulsar._split_names(text) RETURNS text[]
    AS 'MODULE_PATHNAME', 'pulsar_sql_split_names' LANGUAGE C STRICT IMMUTABLE;
CREATE FUNCTION pulsar._stream_place(INOUT server text, INOUT topic text)
    AS 'MODULE_PATHNAME', 'pulsar_sql_stream_place' LANGUAGE C STRICT STABLE;
CREATE FUNCTION pulsar._check_stream(source regclass, server text, topic text) RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_sql_check_stream' LANGUAGE C STRICT;
CREATE FUNCTION pulsar._next_xid() RETURNS xid8
    AS 'MODULE_PATHNAME', 'pulsar_sql_next_xid' LANGUAGE C;
CREATE FUNCTION pulsar._backfill_chunk(server text, topic text, heap oid, filenode oid, horizon xid8,
                                       INOUT next tid, blocks bigint, OUT sent int)
    AS 'MODULE_PATHNAME', 'pulsar_sql_backfill_chunk' LANGUAGE C STRICT;

-- The triggers of publish_table(), and their copies on partitions.
CREATE VIEW pulsar._streams AS
SELECT t.tgrelid::regclass AS source, t.tgname AS name, t.tgparentid <> 0 AS inherited, a.*
FROM pg_catalog.pg_trigger t, pulsar._stream_arguments(t.tgargs) a
WHERE t.tgfoid = 'pulsar._stream_row'::regproc AND a.key IS NOT NULL AND a.server IS NOT NULL;

-- A table, and its partitions at every level.
CREATE FUNCTION pulsar._family(root regclass) RETURNS SETOF regclass LANGUAGE sql ROWS 5
BEGIN ATOMIC
    SELECT root UNION SELECT relid FROM pg_catalog.pg_partition_tree(root);
END;

-- A partition that has been detached keeps this trigger, but not the stream.
CREATE FUNCTION pulsar._refuse_truncate() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pulsar._streams WHERE source = tg_relid) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('cannot truncate published table "%s"', tg_table_name),
            DETAIL = 'No message would tell of the rows that are gone.',
            HINT = 'Use DELETE, or call pulsar.unpublish_table() first.';
    END IF;
    RETURN NULL;
END $$;

-- Partitions inherit no statement trigger, so each that is streamed gets one of its own.
CREATE FUNCTION pulsar._guard_family(root regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    member regclass;
BEGIN
    FOR member IN SELECT f FROM pulsar._family(root) f JOIN pg_class c ON c.oid = f
                  WHERE c.relkind <> 'f' AND EXISTS (SELECT FROM pulsar._streams WHERE source = f)
                    AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = f AND tgname = '_pulsar_truncate')
    LOOP
        EXECUTE format('CREATE TRIGGER _pulsar_truncate BEFORE TRUNCATE ON %s
                        EXECUTE FUNCTION pulsar._refuse_truncate()', member);
    END LOOP;
END $$;

-- True, or NULL if there is no heap.
CREATE FUNCTION pulsar._plan_backfill(source regclass, server text, topic text, horizon xid8) RETURNS boolean
LANGUAGE sql BEGIN ATOMIC
    INSERT INTO pulsar._backfill_heaps
    SELECT source, server, topic, heap, pg_catalog.pg_relation_filenode(heap), horizon,
           coalesce(pg_catalog.pg_relation_size(heap), 0) / pg_catalog.current_setting('block_size')::int, '(0,1)'
    FROM pulsar._family(source) heap
    WHERE pg_catalog.pg_relation_filenode(heap) IS NOT NULL
    RETURNING true;
END;

-- Publishes a chunk, and says how many rows that was; or NULL if the backfill is over.
CREATE FUNCTION pulsar._advance_backfill(job pulsar._backfills) RETURNS int
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    part pulsar._backfill_heaps;
    chunk record;
BEGIN
    SELECT * INTO part FROM pulsar._backfill_heaps
    WHERE (source, server, topic) = (job.source, job.server, job.topic) ORDER BY next IS NULL, heap LIMIT 1;
    IF NOT FOUND THEN
        -- It was restored from a dump, or its table has no partitions.
        IF EXISTS (SELECT FROM pg_class WHERE oid = job.source) AND NOT EXISTS (
            SELECT FROM pulsar._streams WHERE (source, server, topic) = (job.source, job.server, job.topic)) THEN
            RAISE undefined_object USING MESSAGE = format('the trigger of table %s has yet to be restored', job.source);
        END IF;
        RETURN CASE WHEN pulsar._plan_backfill(job.source, job.server, job.topic, '0') THEN 0 END;
    ELSIF part.next IS NULL THEN
        RETURN NULL;
    END IF;

    SELECT * INTO chunk FROM pulsar._backfill_chunk(job.server, job.topic, part.heap, part.filenode,
                                                    part.horizon, part.next, part.blocks);
    part.next := chunk.next;
    IF chunk.sent IS NULL THEN
        -- It has been rewritten, so its rows have moved and may have new xids.
        part.filenode := pg_relation_filenode(part.heap);
        part.horizon := '0';
        part.blocks := pg_relation_size(part.heap) / current_setting('block_size')::int;
        part.next := '(0,1)';
    END IF;
    UPDATE pulsar._backfill_heaps
    SET (filenode, horizon, blocks, next) = (part.filenode, part.horizon, part.blocks, part.next)
    WHERE (source, server, topic, heap) = (job.source, job.server, job.topic, part.heap);
    PERFORM pulsar._write_buffer();
    RETURN coalesce(chunk.sent, 0);
END $$;

-- A backfill keeps only a little ahead of shipping, so it neither fills the disk nor delays new changes.
CREATE FUNCTION pulsar._outbox_has_room(server text, topic text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_sort = off AS $$
DECLARE
    place record := pulsar._stream_place(server, topic);
BEGIN
    RETURN (SELECT count(*) < 5000 AND coalesce(sum(size), 0) < 8000000
            FROM (SELECT pg_column_size(o.data) AS size FROM pulsar._outbox o
                  WHERE (o.server, o.topic) = (place.server, place.topic)
                  ORDER BY o.generation, o.lsn LIMIT 5000) unsent);
END $$;

-- One transaction of the process.  Says how many milliseconds to wait, or NULL if nothing is left.
CREATE FUNCTION pulsar._backfill_step() RETURNS int
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job pulsar._backfills;
    pause interval := '50 ms';
BEGIN
    -- No pause is longer than a second, unless the clock has been set back.
    SELECT * INTO job FROM pulsar._backfills WHERE due_at NOT BETWEEN clock_timestamp() AND clock_timestamp() + '1 s'
    ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN (SELECT 50 FROM pulsar._backfills LIMIT 1);
    END IF;

    BEGIN
        IF pulsar._outbox_has_room(job.server, job.topic) THEN
            job.sent := job.sent + pulsar._advance_backfill(job);
            job.progress_at := clock_timestamp();
            pause := '0';
        END IF;
        job.sqlstate := NULL;
    EXCEPTION
        WHEN lock_not_available THEN
            job.sqlstate := SQLSTATE;
            job.error := format('table %s, or its next row, is locked', job.source);
            job.error_at := clock_timestamp();
        WHEN OTHERS THEN
            job.sqlstate := SQLSTATE;
            job.error := SQLERRM;
            job.error_at := clock_timestamp();
            pause := '1 s';
    END;

    IF job.sent IS NULL THEN
        DELETE FROM pulsar._backfill_heaps WHERE (source, server, topic) = (job.source, job.server, job.topic);
        DELETE FROM pulsar._backfills WHERE (source, server, topic) = (job.source, job.server, job.topic);
    ELSE
        UPDATE pulsar._backfills b
        SET (sqlstate, error, error_at, sent, progress_at, due_at)
            = (job.sqlstate, job.error, job.error_at, job.sent, job.progress_at, clock_timestamp() + pause),
            stalled_since = CASE WHEN job.sqlstate IS NOT NULL THEN coalesce(b.stalled_since, job.error_at) END
        WHERE (b.source, b.server, b.topic) = (job.source, job.server, job.topic);
    END IF;
    RETURN 0;
END $$;

CREATE VIEW pulsar._published_tables AS
SELECT s.source, p.server, p.topic, s.format, s.envelope, pulsar._split_names(s.columns) AS columns,
       pulsar._split_names(s.key) AS key,
       EXISTS (SELECT FROM pulsar._backfills b
               WHERE (b.source, b.server, b.topic) = (s.source, s.server, s.topic)) AS backfilling,
       c.relowner::regrole AS owner
FROM pulsar._streams s JOIN pg_catalog.pg_class c ON c.oid = s.source, pulsar._stream_place(s.server, s.topic) p
WHERE NOT s.inherited;

CREATE FUNCTION pulsar.published_tables() RETURNS SETOF pulsar._published_tables
LANGUAGE pulsar SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY SELECT * FROM pulsar._published_tables
                 WHERE pg_has_role(pulsar._caller(), owner, 'USAGE') OR pulsar._may_watch(server, topic, NULL);
END $$;
COMMENT ON FUNCTION pulsar.published_tables IS 'The rows of the view pulsar.published_tables';

CREATE VIEW pulsar.published_tables AS SELECT * FROM pulsar.published_tables();
COMMENT ON VIEW pulsar.published_tables IS 'The tables whose changes are streamed, and how';

-- Locks a table, once it is known to be one that the caller can stream.
CREATE FUNCTION pulsar._lock_source(source regclass, mode text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    class pg_class;
BEGIN
    SELECT * INTO class FROM pg_class WHERE oid = pulsar._require('source', source);
    IF NOT FOUND THEN
        PERFORM pulsar._missing('table', source::text);
    ELSIF class.relkind NOT IN ('r', 'p') OR class.relpersistence = 't' THEN
        RAISE wrong_object_type USING MESSAGE = format('"%s" is not a permanent table', class.relname);
    ELSIF NOT pg_has_role(pulsar._caller(), class.relowner, 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', class.relname);
    END IF;
    PERFORM pulsar._execute_as_caller(format('LOCK TABLE %s IN %s MODE', source, mode));
END $$;

-- Names of columns as a trigger's argument has them.
CREATE FUNCTION pulsar._join_names(argument text, names text[]) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM unnest(names) name WHERE name IS NULL) THEN
        RAISE null_value_not_allowed USING MESSAGE = format('argument "%s" cannot hold a null', argument);
    END IF;
    RETURN argument || '=' || array_to_string(ARRAY(SELECT quote_ident(name) FROM unnest(names) name), ',');
END $$;

CREATE FUNCTION pulsar.publish_table(
    source regclass, topic text, format text = 'json', envelope text = 'none', columns text[] = NULL,
    key text[] = NULL, backfill boolean = false, server text = NULL) RETURNS void
LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pulsar._target := pulsar._resolve(server, pulsar._require('topic', topic));
    name text;
BEGIN
    server := coalesce(server, 'pulsar');
    format := pulsar._choose('format', format, '{json,avro}');
    envelope := pulsar._choose('envelope', envelope, '{none,debezium}');
    PERFORM pulsar._require('backfill', backfill);
    IF topic ~ '[{}]' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'the topic of a published table cannot hold a brace',
            HINT = 'To choose a topic for each row, use the trigger pulsar.publish_row().';
    END IF;

    PERFORM pulsar._lock_source(source, 'SHARE ROW EXCLUSIVE');
    PERFORM pulsar._check_stream(source, server, topic);
    IF EXISTS (SELECT FROM pulsar._streams s, pulsar._stream_place(s.server, s.topic) p
               WHERE s.source IN (SELECT pulsar._family(publish_table.source))
                 AND (p.server, p.topic) = (target.server, target.topic)) THEN
        RAISE duplicate_object USING
            MESSAGE = format('table %s is already published to topic "%s"', source, target.topic);
    ELSIF EXISTS (SELECT FROM pg_inherits JOIN pg_class c ON c.oid = inhparent
                  WHERE inhparent = source AND c.relkind = 'r') THEN
        RAISE feature_not_supported USING
            MESSAGE = format('cannot publish table %s, from which others inherit', source),
            DETAIL = 'Their rows would be left out.';
    ELSIF EXISTS (SELECT FROM pulsar._family(source) f JOIN pg_foreign_table ON ftrelid = f) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('cannot publish table %s, which has a foreign partition', source);
    END IF;

    columns := coalesce(columns, ARRAY(
        SELECT attname::text COLLATE "default" FROM pg_attribute
        WHERE attrelid = source AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v' ORDER BY attnum));
    key := coalesce(key, ARRAY(
        SELECT attname::text COLLATE "default"
        FROM pg_constraint c, unnest(c.conkey) WITH ORDINALITY k (attnum, place), pg_attribute a
        WHERE c.conrelid = source AND c.contype = 'p' AND (a.attrelid, a.attnum) = (source, k.attnum)
        ORDER BY k.place));

    name := '_pulsar_' || left(encode(sha256(convert_to(server || ' ' || topic, 'UTF8')), 'hex'), 12);
    PERFORM pulsar._execute_as_caller(format(
        'CREATE TRIGGER %I AFTER INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW
         EXECUTE FUNCTION pulsar._stream_row(%L, %L, %L, %L, %L, %L)',
        name, source, topic, 'server=' || server, 'format=' || format, 'envelope=' || envelope,
        pulsar._join_names('columns', columns), pulsar._join_names('key', key)));
    PERFORM pulsar._check_trigger(source, oid), pulsar._prepare_trigger(source, oid)
    FROM pg_trigger WHERE tgrelid = source AND tgname = name;
    PERFORM pulsar._execute_as_caller(format('ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', source, name));
    PERFORM pulsar._guard_family(source);

    IF backfill THEN
        INSERT INTO pulsar._backfills VALUES (source, server, topic);
        PERFORM pulsar._plan_backfill(source, server, topic, pulsar._next_xid());
    END IF;
END $$;
COMMENT ON FUNCTION pulsar.publish_table IS 'Streams a table''s changes to a topic, and its present rows if asked';

CREATE FUNCTION pulsar.unpublish_table(source regclass, topic text, server text = NULL) RETURNS void
LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    place record := pulsar._stream_place(coalesce(server, 'pulsar'), pulsar._require('topic', topic));
    member regclass;
    name text;
BEGIN
    PERFORM pulsar._lock_source(source, 'ACCESS EXCLUSIVE');
    FOR name IN SELECT s.name FROM pulsar._streams s, pulsar._stream_place(s.server, s.topic) p
                WHERE s.source = unpublish_table.source AND NOT s.inherited
                  AND (p.server, p.topic) = (place.server, place.topic)
    LOOP
        PERFORM pulsar._execute_as_caller(format('DROP TRIGGER %I ON %s', name, source));
    END LOOP;
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format('table %s is not published to topic "%s"', source, place.topic);
    END IF;

    FOR member IN SELECT f FROM pulsar._family(source) f JOIN pg_trigger ON tgrelid = f
                  WHERE tgname = '_pulsar_truncate' AND NOT EXISTS (SELECT FROM pulsar._streams s WHERE s.source = f)
    LOOP
        EXECUTE format('DROP TRIGGER _pulsar_truncate ON %s', member);
    END LOOP;
END $$;
COMMENT ON FUNCTION pulsar.unpublish_table IS 'Stops streaming a table to a topic, and any backfill';

-- Refuses a change of a table's columns, or of those that inherit them, that would break a trigger of ours.
CREATE FUNCTION pulsar._check_triggers(tables oid[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    item record;
BEGIN
    FOR item IN WITH RECURSIVE affected (id) AS (
                    SELECT unnest(tables) UNION SELECT inhrelid FROM pg_inherits JOIN affected ON inhparent = id)
                SELECT t.oid, t.tgrelid::regclass, t.tgname, t.tgfoid = 'pulsar._stream_row'::regproc AS streams
                FROM pg_trigger t
                WHERE t.tgrelid = ANY (ARRAY(TABLE affected)) AND t.tgparentid = 0
                  AND t.tgfoid IN ('pulsar.publish_row'::regproc, 'pulsar._stream_row'::regproc)
    LOOP
        BEGIN
            PERFORM pulsar._check_trigger(item.tgrelid, item.oid);
        EXCEPTION WHEN undefined_column OR datatype_mismatch THEN
            RAISE dependent_objects_still_exist USING
                MESSAGE = format('cannot change a column that table %s publishes', item.tgrelid),
                DETAIL = format('Trigger "%s" would fail: %s.', item.tgname, SQLERRM),
                HINT = CASE WHEN item.streams
                            THEN 'In one transaction, unpublish the table, change it, and publish it again.'
                            ELSE 'In one transaction, drop the trigger, change the table, and create it again.' END;
        END;
    END LOOP;
END $$;

CREATE FUNCTION pulsar._drop_orphan_backfills() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM pulsar._backfills
    WHERE (source, server, topic) NOT IN (SELECT source, server, topic FROM pulsar._streams);
    DELETE FROM pulsar._backfill_heaps
    WHERE (source, server, topic) NOT IN (SELECT source, server, topic FROM pulsar._backfills);
EXCEPTION WHEN serialization_failure THEN
    NULL;  -- it is running, and will end when it finds its trigger gone
END $$;

CREATE FUNCTION pulsar._follow_tables() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    tables oid[];
BEGIN
    IF tg_event = 'sql_drop' THEN
        tables := ARRAY(SELECT objid FROM pg_event_trigger_dropped_objects() WHERE object_type = 'table column');
        IF EXISTS (SELECT FROM pg_event_trigger_dropped_objects() WHERE object_type = 'trigger') THEN
            PERFORM pulsar._drop_orphan_backfills();
        END IF;
        IF tg_tag = 'ALTER TABLE' THEN
            RETURN;  -- it may yet add the column again
        END IF;
    ELSE
        tables := ARRAY(SELECT objid FROM pg_event_trigger_ddl_commands() WHERE classid = 'pg_class'::regclass);
        IF tg_tag = 'ALTER TYPE' THEN
            tables := ARRAY(SELECT t.oid FROM pg_class t JOIN pg_class c ON c.reltype = t.reloftype
                            WHERE c.oid = ANY (tables) AND c.relkind = 'c');
        END IF;

        -- A dump turns this off, and has the guards in it.
        IF current_setting('check_function_bodies')::boolean THEN
            PERFORM pulsar._guard_family(source) FROM pulsar._streams WHERE source = ANY (tables);
        END IF;
    END IF;
    IF tables <> '{}' THEN
        PERFORM pulsar._check_triggers(tables);
    END IF;
END $$;

-- Each of these can rename a table's column, or make a partition.
CREATE EVENT TRIGGER pulsar_follow_tables ON ddl_command_end
    WHEN TAG IN ('CREATE TABLE', 'CREATE SCHEMA', 'ALTER TABLE', 'ALTER TYPE', 'ALTER VIEW',
                 'ALTER MATERIALIZED VIEW', 'ALTER FOREIGN TABLE')
    EXECUTE FUNCTION pulsar._follow_tables();
CREATE EVENT TRIGGER pulsar_follow_drops ON sql_drop EXECUTE FUNCTION pulsar._follow_tables();
ALTER EVENT TRIGGER pulsar_follow_tables ENABLE ALWAYS;
ALTER EVENT TRIGGER pulsar_follow_drops ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER pulsar_follow_tables IS 'Guards the columns and partitions of published tables';
COMMENT ON EVENT TRIGGER pulsar_follow_drops IS 'Guards published columns, and ends the backfill of a dropped trigger';

--------------------------------------------------------------------------------------------------
-- Status
--------------------------------------------------------------------------------------------------

CREATE FUNCTION pulsar.servers()
RETURNS TABLE (server text, url text, admin_url text, options jsonb, is_default boolean, owner regrole)
LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT s.server COLLATE "default", s.options->>'url', s.options->>'admin_url', s.options - '{url,admin_url}'::text[],
           s.server = coalesce((SELECT d.server FROM pulsar._default_server d), 'embedded'), s.owner::regrole
    FROM (SELECT DISTINCT ON (1) CASE f.server WHEN 'pulsar' THEN 'embedded' ELSE f.server END AS server,
                 f.options, f.owner, f.is_cluster
          FROM pulsar._servers f ORDER BY 1, f.server) s
    WHERE pulsar._allowed('any', CASE WHEN s.is_cluster THEN s.server ELSE 'embedded' END);
END $$;
COMMENT ON FUNCTION pulsar.servers IS 'The rows of the view pulsar.servers';

CREATE VIEW pulsar.servers AS SELECT * FROM pulsar.servers();
COMMENT ON VIEW pulsar.servers IS 'The clusters and the embedded engine, with their options';

CREATE FUNCTION pulsar._leases() RETURNS TABLE (
    server text, topic text, subscription text, pid int, leased_at timestamptz, expires_at timestamptz,
    message_id text, key text)
    AS 'MODULE_PATHNAME', 'pulsar_leases' LANGUAGE C;

CREATE FUNCTION pulsar._may_watch(server text, topic text, subscription text) RETURNS boolean LANGUAGE sql STABLE
RETURN pg_catalog.pg_has_role(pulsar._caller(), 'pg_monitor', 'USAGE')
       OR pulsar._allowed(CASE WHEN topic IS NULL THEN 'owner' ELSE 'any' END, server, topic, subscription);

CREATE FUNCTION pulsar.leases() RETURNS TABLE (
    server text, topic text, subscription text, message_id text, key text, pid int, leased_at timestamptz,
    expires_at timestamptz)
LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT l.server, l.topic, l.subscription, l.message_id,
           CASE WHEN pulsar._allowed('read', l.server, l.topic, l.subscription) THEN l.key END,
           l.pid, l.leased_at, l.expires_at
    FROM pulsar._leases() l WHERE pulsar._may_watch(l.server, l.topic, l.subscription);
END $$;
COMMENT ON FUNCTION pulsar.leases IS 'The rows of the view pulsar.leases';

CREATE VIEW pulsar.leases AS SELECT * FROM pulsar.leases();
COMMENT ON VIEW pulsar.leases IS 'The messages that transactions and receipts hold';

-- The row of status for each topic that is published to, and each subscription, as they are in themselves.
CREATE TYPE pulsar._item AS (
    server text, kind text, topic text, subscription text, state text, guarantee text, backlog bigint,
    oldest_at timestamptz, leased bigint, dead_letters bigint, total_messages bigint, last_progress_at timestamptz,
    last_error text, last_error_at timestamptz, warning text, stalled_since timestamptz);

CREATE FUNCTION pulsar._publishing() RETURNS SETOF pulsar._item LANGUAGE sql
BEGIN ATOMIC
    SELECT server, 'publish', topic, NULL::text, coalesce(a.state, 'ok'),
           CASE WHEN topic LIKE 'non-%' THEN 'at most once'
                WHEN a.exactly_once OR server = 'embedded' THEN 'exactly once'
                WHEN NOT a.exactly_once THEN 'at least once' END,
           coalesce(u.backlog, 0), u.since, NULL::bigint, NULL::bigint, coalesce(a.total_messages, 0), a.last_progress_at,
           a.last_error, a.last_error_at,
           nullif(pg_catalog.concat_ws('; ',
               CASE WHEN NOT a.exactly_once THEN 'deduplication is off, so a message can be stored twice after a fault' END,
               a.warning,
               CASE WHEN a.keyed_consumers THEN
                   CASE coalesce(pulsar._stored_policies(server, topic)->>'batching',
                                 pulsar._inherited_policies(server, topic, '')->>'batching', 'ordered')
                   WHEN 'ordered' THEN 'batches mix keys, which outside key_shared consumers need apart: set batching to by_key'
                   END END), ''),
           a.stalled_since
    FROM (SELECT server, topic, sum(messages) AS backlog, min(enqueued_at) AS since
          FROM pulsar._outbox GROUP BY server, topic) u
    FULL JOIN (SELECT * FROM pulsar._activity() WHERE kind = 'publish') a USING (server, topic);
END;

CREATE FUNCTION pulsar._consuming() RETURNS SETOF pulsar._item LANGUAGE sql
BEGIN ATOMIC
    WITH known AS (
        SELECT server, topic, subscription, NULL::bigint AS backlog, NULL::timestamptz AS oldest_at, NULL AS warning
        FROM pulsar._subscriptions WHERE server <> 'embedded' AND topic NOT LIKE '~%'
        UNION ALL
        SELECT 'embedded', l.topic, m.subscription,
               CASE WHEN l.topic NOT LIKE 'non-%' THEN pulsar._embedded_backlog(l.topic, m.subscription) END,
               pg_catalog.to_timestamp(min((SELECT e.publish_time FROM pulsar._entries e
                                            WHERE (e.ledger, e.entry) = (m.ledger, m.entry))) / 1000.0),
               CASE WHEN max(m.skipped_at) > pg_catalog.now() - interval '1 day'
                    THEN 'messages were skipped by a TTL or a quota' END
        FROM pulsar._marks m JOIN pulsar._ledgers l USING (ledger) GROUP BY l.topic, m.subscription),
    letters AS (
        SELECT server, topic, subscription, count(*) FILTER (WHERE NOT replaying) AS dead,
               count(*) FILTER (WHERE replaying) AS replaying
        FROM pulsar._dead_letters GROUP BY server, topic, subscription),
    notices AS (
        SELECT server, topic, subscription, pg_catalog.string_agg(DISTINCT warning, '; ') AS warning
        FROM (SELECT *, bool_or(kind = 'shared') OVER (PARTITION BY server, topic, subscription) AS shared
              FROM pulsar._notices WHERE noticed_at > pg_catalog.now() - interval '1 day') recent
        WHERE warning <> '' AND NOT (kind = 'passed' AND shared) GROUP BY server, topic, subscription)
    SELECT server, 'subscription', topic, subscription, coalesce(a.state, 'ok'),
           CASE WHEN topic LIKE 'non-%' THEN 'at most once' ELSE 'exactly once' END,
           coalesce(k.backlog, a.backlog) + coalesce(d.replaying, 0),
           coalesce(a.oldest_at, CASE WHEN k.backlog > 0 THEN k.oldest_at END),
           coalesce(a.leased, 0), coalesce(d.dead, 0), coalesce(a.total_messages, 0), a.last_progress_at,
           a.last_error, a.last_error_at, nullif(pg_catalog.concat_ws('; ', k.warning, n.warning, a.warning), ''),
           a.stalled_since
    FROM known k
    FULL JOIN (SELECT * FROM pulsar._activity() WHERE kind = 'subscription') a USING (server, topic, subscription)
    FULL JOIN letters d USING (server, topic, subscription)
    FULL JOIN notices n USING (server, topic, subscription);
END;

-- The rows that are left are estimated from the share of the blocks that has been read.
CREATE FUNCTION pulsar._backfilling() RETURNS SETOF pulsar._item LANGUAGE sql
BEGIN ATOMIC
    SELECT p.server, 'backfill', p.topic, NULL::text,
           CASE WHEN b.sqlstate IS NULL THEN 'ok' WHEN b.sqlstate = '55P03' THEN 'retrying' ELSE 'blocked' END,
           NULL::text, (b.sent * (h.blocks - h.done) / nullif(h.done, 0))::bigint, b.started_at, NULL::bigint,
           NULL::bigint, b.sent, b.progress_at, b.error, b.error_at,
           pg_catalog.format('the backfill of table %s is %s%% done', b.source,
                             coalesce(pg_catalog.div(100 * h.done, nullif(h.blocks, 0)), 0)),
           b.stalled_since
    FROM pulsar._backfills b, pulsar._stream_place(b.server, b.topic) p, LATERAL (
        SELECT sum(blocks) AS blocks, sum(coalesce((next::text::point)[0]::bigint, blocks)) AS done
        FROM pulsar._backfill_heaps WHERE (source, server, topic) = (b.source, b.server, b.topic)) h;
END;

CREATE VIEW pulsar._status AS
WITH worker AS (SELECT * FROM pulsar._activity() WHERE kind = 'worker'),
own AS (
    SELECT * FROM pulsar._publishing() UNION ALL SELECT * FROM pulsar._consuming()
    UNION ALL SELECT * FROM pulsar._backfilling()),
-- What closes a topic, a subscription or, with no scope, a whole server.
closures AS MATERIALIZED (
    SELECT DISTINCT server, '' AS scope, '' AS subscription, 'quarantined' AS state, NULL::timestamptz AS since,
           'this database is a restore or a copy: see pulsar.adopt()' AS reason
    FROM pulsar._strangers
    UNION ALL
    SELECT server, '', '', 'paused', NULL, 'pulsar.network is off' FROM pulsar._servers
    WHERE is_cluster AND NOT pg_catalog.current_setting('pulsar.network')::boolean
    UNION ALL
    SELECT server, scope, subscription, 'paused', paused_at, coalesce('paused: ' || reason, 'paused') FROM pulsar._pauses),
piping AS MATERIALIZED (SELECT * FROM pulsar._pipe_activity()),
listed AS (
    TABLE own
    UNION ALL
    SELECT server, CASE subscription WHEN '' THEN 'publish' ELSE 'subscription' END, scope, nullif(subscription, ''), 'ok',
           NULL, CASE subscription WHEN '' THEN 0 END, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL
    FROM (SELECT server, scope, subscription FROM closures WHERE scope ~ '^[^~]'
          UNION
          SELECT server, scope, subscription FROM piping p
          WHERE NOT EXISTS (SELECT FROM own o WHERE (o.server, o.subscription) = (p.server, p.subscription)
                                                AND pulsar._scope_has(p.scope, o.topic, p.subscription))
          EXCEPT SELECT server, topic, coalesce(subscription, '') FROM own) idle),
-- A subscription has a row for each of its pipes, which shows the pipe's trouble if it has any.
piped AS (
    SELECT i.server, i.kind, i.topic, i.subscription, p.pipe, coalesce(nullif(p.state, 'ok'), i.state) AS state,
           i.guarantee, i.backlog, i.oldest_at, i.leased, i.dead_letters, i.total_messages, i.last_progress_at,
           CASE WHEN of_pipe THEN p.last_error ELSE i.last_error END AS last_error,
           CASE WHEN of_pipe THEN p.last_error_at ELSE i.last_error_at END AS last_error_at,
           i.warning, coalesce(p.stalled_since, i.stalled_since) AS stalled_since
    FROM listed i
    LEFT JOIN piping p ON (p.server, p.subscription) = (i.server, coalesce(i.subscription, ''))
                          AND (p.scope = i.topic OR pulsar._scope_has(p.scope, i.topic, p.subscription)),
    LATERAL (SELECT p.state <> 'ok' OR (i.state = 'ok' AND p.last_error_at > coalesce(i.last_error_at, '-infinity'))) _ (of_pipe)),
-- One that has work and no trouble of its own shares the worker's.
items AS (
    SELECT i.server, i.kind, i.topic, i.subscription, i.pipe, coalesce(c.state, w.state, i.state) AS state, i.guarantee,
           i.backlog, i.oldest_at, i.leased, i.dead_letters, i.total_messages, i.last_progress_at,
           coalesce(w.last_error, i.last_error) AS last_error, coalesce(w.last_error_at, i.last_error_at) AS last_error_at,
           nullif(pg_catalog.concat_ws('; ', c.reason, i.warning), '') AS warning,
           coalesce(c.since, w.stalled_since, i.stalled_since) AS stalled_since
    FROM piped i
    LEFT JOIN worker w ON i.backlog > 0 AND i.state = 'ok' AND w.state <> 'ok'
    LEFT JOIN LATERAL (
        SELECT * FROM closures c
        WHERE c.server = i.server
          AND (c.scope = '' OR (c.subscription = coalesce(i.subscription, '')
                                AND pulsar._scope_has(c.scope, i.topic, c.subscription)))
        ORDER BY c.state DESC LIMIT 1) c ON true),
servers AS (
    SELECT server COLLATE "C" FROM pulsar._servers WHERE is_cluster
    UNION SELECT server FROM items
    UNION SELECT server FROM closures
    UNION SELECT 'embedded' WHERE NOT EXISTS (
        SELECT FROM pulsar._default_server JOIN pulsar._servers USING (server) WHERE is_cluster))
-- A server that is open is as well as the worker, and then as the worst of its rows that are open.
SELECT s.server COLLATE "default", 'server' AS kind, NULL::text AS topic, NULL::text AS subscription,
       NULL::text AS pipe, coalesce(c.state, worst.state) AS state, NULL::text AS guarantee, sums.backlog,
       pg_catalog.clock_timestamp() - sums.oldest_at AS oldest_age, sums.leased, sums.dead_letters,
       NULL::bigint AS total_messages, sums.last_progress_at, worst.last_error, worst.last_error_at,
       nullif(pg_catalog.concat_ws('; ', c.reason, (SELECT warning FROM worker)), '') AS warning,
       coalesce(c.since, worst.stalled_since) AS stalled_since
FROM servers s
LEFT JOIN LATERAL (SELECT * FROM closures WHERE server = s.server AND scope = '' ORDER BY state DESC LIMIT 1) c ON true,
LATERAL (
    SELECT coalesce(sum(backlog) FILTER (WHERE kind = 'publish'), 0)::bigint AS backlog,
           min(oldest_at) FILTER (WHERE kind = 'publish') AS oldest_at, sum(leased)::bigint AS leased,
           sum(dead_letters)::bigint AS dead_letters, max(last_progress_at) AS last_progress_at
    FROM listed WHERE server = s.server) sums,
LATERAL (
    SELECT * FROM (SELECT state, last_error, last_error_at, stalled_since, state <> 'ok' AS first FROM worker
                   UNION ALL
                   SELECT state, last_error, last_error_at, stalled_since, false FROM items
                   WHERE server = s.server AND state IN ('ok', 'retrying', 'blocked')) candidates
    ORDER BY first DESC, state = 'blocked' DESC, state = 'ok', stalled_since, last_error_at DESC NULLS LAST LIMIT 1) worst
UNION ALL
SELECT server COLLATE "default", kind, topic COLLATE "default", subscription COLLATE "default", pipe COLLATE "default",
       state, guarantee, backlog, pg_catalog.clock_timestamp() - oldest_at, leased, dead_letters,
       total_messages, last_progress_at, last_error, last_error_at, warning, stalled_since
FROM items;

-- Its plan's cost is a wild guess, which must not set off compilation.
CREATE FUNCTION pulsar.status() RETURNS SETOF pulsar._status SET jit = off LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM pulsar._status WHERE pulsar._may_watch(server, topic, subscription);
END $$;
COMMENT ON FUNCTION pulsar.status IS 'The rows of the view pulsar.status';

CREATE VIEW pulsar.status AS SELECT * FROM pulsar.status();
COMMENT ON VIEW pulsar.status
    IS 'Whether anything is stuck, and why, for each server, topic and subscription';

--------------------------------------------------------------------------------------------------
-- Privileges
--------------------------------------------------------------------------------------------------

-- Checks the arguments of a grant, and gives its row.  A wildcard may stop anywhere in a full name.
CREATE FUNCTION pulsar._grant(privilege text, topic text, grantee regrole, subscription text, server text)
RETURNS pulsar._grants LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pulsar._target := pulsar._resolve(server);
    scope text := pulsar._require('topic', topic);
BEGIN
    PERFORM pulsar._authorize('owner', target.server);
    privilege := pulsar._choose('privilege', privilege, '{publish,read,consume,manage}');
    IF pulsar._require('grantee', grantee)::oid = 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a grant needs a role, and cannot be to PUBLIC';
    ELSIF subscription IS NOT NULL AND privilege = 'publish' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the privilege "publish" has no subscription';
    END IF;
    PERFORM pulsar._check_name('subscription', subscription) WHERE subscription IS NOT NULL;

    IF topic ~ '^((non-)?persistent://([^/*]*/)?|[^/*:]+/)[A-Za-z0-9_=:.-]*[*]$' THEN
        scope := CASE WHEN topic LIKE '%://%' THEN topic ELSE 'persistent://' || topic END;
    ELSE
        scope := (pulsar._resolve(server, topic)).topic;
    END IF;

    -- A role's grants go when it does, lest its OID come round again.
    DELETE FROM pulsar._grants g WHERE g.grantee::oid NOT IN (SELECT oid FROM pg_roles);
    RETURN ROW(target.server, scope, coalesce(subscription, ''), privilege, grantee)::pulsar._grants;
END $$;

CREATE FUNCTION pulsar.grant_access(privilege text, topic text, grantee regrole, subscription text = NULL,
                                    server text = NULL) RETURNS void LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    given pulsar._grants := pulsar._grant(privilege, topic, grantee, subscription, server);
BEGIN
    PERFORM pulsar._missing('role', grantee::text) WHERE NOT EXISTS (SELECT FROM pg_roles WHERE oid = grantee);
    INSERT INTO pulsar._grants SELECT given.* ON CONFLICT DO NOTHING;
END $$;
COMMENT ON FUNCTION pulsar.grant_access IS 'Lets a role publish to, read, consume or manage topics';

CREATE FUNCTION pulsar.revoke_access(privilege text, topic text, grantee regrole, subscription text = NULL,
                                     server text = NULL) RETURNS void LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    given pulsar._grants := pulsar._grant(privilege, topic, grantee, subscription, server);
BEGIN
    DELETE FROM pulsar._grants g WHERE g = given;
    IF NOT FOUND THEN
        RAISE WARNING SQLSTATE '01006' USING
            MESSAGE = format('role %s has no such grant', grantee), HINT = 'See the view pulsar.grants.';
    END IF;
END $$;
COMMENT ON FUNCTION pulsar.revoke_access IS 'Undoes the grant_access that had the same arguments';

CREATE VIEW pulsar.grants WITH (security_barrier) AS
SELECT g.server COLLATE "default", privilege COLLATE "default", scope COLLATE "default" AS topic,
       nullif(subscription, '') COLLATE "default" AS subscription, grantee,
       (SELECT s.owner::regrole FROM pulsar._servers s
        WHERE s.server = CASE g.server WHEN 'embedded' THEN 'pulsar' ELSE g.server END)
FROM pulsar._grants g JOIN pg_catalog.pg_roles r ON r.oid = g.grantee
WHERE pg_catalog.pg_has_role(r.oid, 'USAGE')
   OR EXISTS (SELECT FROM pulsar._servers s
              WHERE s.server IN (g.server, CASE g.server WHEN 'embedded' THEN 'pulsar' END)
                AND pg_catalog.pg_has_role(s.owner, 'USAGE'));
COMMENT ON VIEW pulsar.grants IS 'The reader''s own grants, and all those on the servers that it owns';

-- Anyone may call what is public, and the grants decide.  The rest is closed, even to default privileges.
DO $$
DECLARE
    object record;
    grantee text;
BEGIN
    FOR object IN
        SELECT 'ROUTINE' AS kind, oid::regprocedure::text AS name, proname AS base, 'EXECUTE' AS privilege, proacl AS acl,
               proowner AS owner
        FROM pg_proc WHERE pronamespace = 'pulsar'::regnamespace
        UNION ALL
        SELECT 'TABLE', oid::regclass::text, relname, 'SELECT', relacl, relowner
        FROM pg_class WHERE relnamespace = 'pulsar'::regnamespace AND relkind IN ('r', 'v', 'S')
    LOOP
        FOR grantee IN SELECT a.grantee::regrole::text FROM aclexplode(object.acl) a WHERE a.grantee NOT IN (0, object.owner)
                       UNION SELECT 'PUBLIC'
        LOOP
            EXECUTE format('REVOKE ALL ON %s %s FROM %s', object.kind, object.name, grantee);
        END LOOP;
        IF NOT starts_with(object.base, '_') THEN
            EXECUTE format('GRANT %s ON %s %s TO PUBLIC', object.privilege, object.kind, object.name);
        END IF;
    END LOOP;
END $$;
-- Whoever makes a partition of a published table, or restores one, makes these triggers.
GRANT EXECUTE ON FUNCTION pulsar._stream_row, pulsar._refuse_truncate TO PUBLIC;
GRANT USAGE ON SCHEMA pulsar TO PUBLIC;
GRANT USAGE ON FOREIGN SERVER pulsar TO PUBLIC;
