\echo Use "CREATE EXTENSION pulsar" to load this file. \quit

-- Names that begin with an underscore are internal.  docs/reference.md describes the others.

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

-- Every policy.  The broker's are kept by the engine, and the others always here.
CREATE TABLE pulsar._policy_kinds (
    policy text COLLATE "C" PRIMARY KEY,
    default_value jsonb,
    owner text NOT NULL,
    type text NOT NULL,
    bounds int8range,  -- in milliseconds or bytes
    choices text[]
);
INSERT INTO pulsar._policy_kinds VALUES
    ('retention_time',       NULL,          'broker',       'duration', '[-1,)',            NULL),
    ('retention_size',       NULL,          'broker',       'size',     '[-1,)',            NULL),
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
    ranges bytea NOT NULL
);
CREATE INDEX _cursors_idx ON pulsar._cursors (server, topic, subscription, partition);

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
    data bytea NOT NULL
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
SELECT pg_catalog.pg_extension_config_dump('pulsar._policies', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._outbox', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._claims', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._subscriptions', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._cursors', '');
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

-- Only C writes these four tables, and it fires no trigger.  So a trigger means a restore.
CREATE FUNCTION pulsar._on_restore() RETURNS trigger
    AS 'MODULE_PATHNAME', 'pulsar_on_restore' LANGUAGE C;

CREATE TRIGGER restore BEFORE INSERT ON pulsar._outbox EXECUTE FUNCTION pulsar._on_restore();
CREATE TRIGGER restore BEFORE INSERT ON pulsar._claims EXECUTE FUNCTION pulsar._on_restore();
CREATE TRIGGER restore BEFORE INSERT ON pulsar._cursors EXECUTE FUNCTION pulsar._on_restore();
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

-- Whatever session_replication_role is.
ALTER TABLE pulsar._outbox ENABLE ALWAYS TRIGGER restore, ENABLE ALWAYS TRIGGER age;
ALTER TABLE pulsar._claims ENABLE ALWAYS TRIGGER restore, ENABLE ALWAYS TRIGGER age;
ALTER TABLE pulsar._cursors ENABLE ALWAYS TRIGGER restore;
ALTER TABLE pulsar._entries ENABLE ALWAYS TRIGGER restore;
ALTER TABLE pulsar._default_server ENABLE ALWAYS TRIGGER change;
ALTER TABLE pulsar._policies ENABLE ALWAYS TRIGGER change;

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
COMMENT ON FUNCTION pulsar.publish_row IS 'Trigger that publishes each changed row as JSON';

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
    SELECT s.oid, s.srvname::text AS server, s.srvoptions AS options,
           EXISTS (SELECT FROM pg_catalog.pg_options_to_table(s.srvoptions)
                   WHERE option_name = 'url') AS is_cluster
    FROM pg_catalog.pg_foreign_server s
    JOIN pg_catalog.pg_foreign_data_wrapper w ON w.oid = s.srvfdw
    WHERE w.fdwname = 'pulsar';

CREATE FUNCTION pulsar._has_admin_url(server text) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pulsar._servers s, pg_catalog.pg_options_to_table(s.options) o
               WHERE s.server = _has_admin_url.server AND o.option_name = 'admin_url');

CREATE FUNCTION pulsar._check_foreign_table(regclass) RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_check_foreign_table' LANGUAGE C STRICT;
CREATE FUNCTION pulsar._check_trigger(regclass, oid) RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_check_trigger' LANGUAGE C STRICT;

-- What a validator cannot check, since it sees only a list of options.
CREATE FUNCTION pulsar._check_ddl() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF tg_tag LIKE '% SERVER' OR tg_tag LIKE '% USER MAPPING' THEN
        IF EXISTS (SELECT FROM pulsar._servers s
                   WHERE s.server = 'pulsar'
                     AND (s.options IS NOT NULL
                          OR EXISTS (SELECT FROM pg_user_mapping WHERE umserver = s.oid))) THEN
            RAISE invalid_parameter_value USING
                MESSAGE = 'server "pulsar" cannot have options or user mappings',
                DETAIL = 'It stands for the default server, and pg_dump would drop them.',
                HINT = 'Use pulsar.connect().';
        END IF;
        IF EXISTS (SELECT FROM pulsar._servers WHERE server = 'embedded' AND is_cluster) THEN
            RAISE reserved_name USING MESSAGE = 'a server named "embedded" cannot have a URL';
        END IF;
        IF EXISTS (SELECT FROM pg_user_mapping m JOIN pulsar._servers s ON s.oid = m.umserver
                   WHERE m.umuser <> 0) THEN
            RAISE invalid_parameter_value USING
                MESSAGE = 'a server of the wrapper "pulsar" can have a mapping only FOR PUBLIC';
        END IF;

    -- A dump turns this off, and gives columns their options after it has created their table.
    ELSIF current_setting('check_function_bodies')::boolean THEN
        PERFORM pulsar._check_foreign_table(t.ftrelid)
        FROM pg_event_trigger_ddl_commands() c
        JOIN pg_foreign_table t ON c.classid = 'pg_class'::regclass AND t.ftrelid = c.objid
        JOIN pulsar._servers s ON s.oid = t.ftserver;

        PERFORM pulsar._check_trigger(t.tgrelid, t.oid)
        FROM pg_event_trigger_ddl_commands() c
        JOIN pg_trigger t ON c.classid = 'pg_trigger'::regclass AND t.oid = c.objid
        WHERE t.tgfoid = 'pulsar.publish_row'::regproc;
    END IF;
END $$;

CREATE EVENT TRIGGER pulsar_check_ddl ON ddl_command_end
    WHEN TAG IN ('CREATE SERVER', 'ALTER SERVER', 'CREATE USER MAPPING', 'CREATE FOREIGN TABLE',
                 'ALTER FOREIGN TABLE', 'CREATE TRIGGER')
    EXECUTE FUNCTION pulsar._check_ddl();

--------------------------------------------------------------------------------------------------
-- Helpers of the admin functions; see src/api/admin.c
--------------------------------------------------------------------------------------------------

CREATE TYPE pulsar._target AS (
    server text, embedded boolean, auto_create_topics boolean, topic text, namespace text);

CREATE FUNCTION pulsar._resolve(server text, topic text = NULL) RETURNS pulsar._target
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
CREATE FUNCTION pulsar._count_backlog(server text, topic text, subscription text, at_most int)
    RETURNS int AS 'MODULE_PATHNAME', 'pulsar_sql_count_backlog' LANGUAGE C STRICT;
CREATE FUNCTION pulsar._write_buffer() RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_sql_write_buffer' LANGUAGE C;
CREATE FUNCTION pulsar._wake_worker() RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_sql_wake_worker' LANGUAGE C;
CREATE FUNCTION pulsar._revise() RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_sql_revise' LANGUAGE C;

CREATE FUNCTION pulsar._cluster_check(server text) RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_sql_cluster_check' LANGUAGE C STRICT;
CREATE FUNCTION pulsar._cluster_create_topic(server text, topic text, partitions int)
    RETURNS boolean AS 'MODULE_PATHNAME', 'pulsar_sql_cluster_create_topic' LANGUAGE C STRICT;
CREATE FUNCTION pulsar._cluster_subscribe(server text, topic text, subscription text, latest boolean)
    RETURNS boolean AS 'MODULE_PATHNAME', 'pulsar_sql_cluster_subscribe' LANGUAGE C STRICT;

-- A status outside 2xx and "tolerated" raises: could not <action> "<name>".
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
            backlog := pulsar._count_backlog(server, item.topic, item.subscription, enough);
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
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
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
    IF server = coalesce((SELECT d.server FROM pulsar._default_server d), 'embedded') THEN
        RETURN;
    END IF;

    -- Waits for every transaction that has used the default.
    LOCK TABLE pulsar._default_server;
    former := coalesce((SELECT d.server FROM pulsar._default_server d), 'embedded');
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

CREATE FUNCTION pulsar.connect(url text, admin_url text = NULL, options jsonb = NULL,
                               server text = 'cluster') RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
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

    IF NOT EXISTS (SELECT FROM pulsar._servers s WHERE s.server = connect.server) THEN
        EXECUTE format('CREATE SERVER %I FOREIGN DATA WRAPPER pulsar', server);
    END IF;
    IF NOT EXISTS (SELECT FROM pg_user_mappings WHERE srvname = server) THEN
        EXECUTE format('CREATE USER MAPPING FOR PUBLIC SERVER %I', server);
    END IF;

    -- Options that are not mentioned stay, and a JSON null removes one.
    SELECT coalesce(jsonb_object_agg(o.option_name, o.option_value), '{}') INTO kept
    FROM pulsar._servers s, pg_options_to_table(s.options) o WHERE s.server = connect.server;
    SELECT string_agg(CASE WHEN value IS NULL THEN format('DROP %I', key)
                           WHEN kept ? key THEN format('SET %I %L', key, value)
                           ELSE format('ADD %I %L', key, value) END, ', ') INTO changes
    FROM jsonb_each_text(given) WHERE value IS DISTINCT FROM kept->>key;

    -- Giving the default a URL is a switch too.
    IF NOT kept ? 'url' AND EXISTS (SELECT FROM pulsar._default_server d WHERE d.server = connect.server) THEN
        PERFORM pulsar.set_default_server('embedded');
        make_default := true;
    END IF;
    IF changes IS NOT NULL THEN
        EXECUTE format('ALTER SERVER %I OPTIONS (%s)', server, changes);
    END IF;

    PERFORM pulsar._cluster_check(server);
    IF make_default THEN
        PERFORM pulsar.set_default_server(server);
    END IF;
    PERFORM pulsar._wake_worker();
END $$;
COMMENT ON FUNCTION pulsar.connect
    IS 'Makes or updates the server of a cluster, checks that it answers, and makes it the default';

--------------------------------------------------------------------------------------------------
-- The embedded engine's catalog
--------------------------------------------------------------------------------------------------

CREATE FUNCTION pulsar._namespace_of(topic text) RETURNS text
LANGUAGE sql IMMUTABLE STRICT
RETURN pg_catalog.split_part(topic, '/', 3) || '/' || pg_catalog.split_part(topic, '/', 4);

-- False if it exists already.
CREATE FUNCTION pulsar._embedded_create_topic(name text, partitions int) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pulsar._namespaces WHERE namespace = pulsar._namespace_of(name)) THEN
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
    IF NOT EXISTS (SELECT FROM pulsar._topics WHERE topic = target.topic) THEN
        RAISE undefined_object USING
            MESSAGE = format('topic "%s" does not exist', target.topic),
            DETAIL = 'Its namespace is missing, or it cannot be created automatically.';
    END IF;

    INSERT INTO pulsar._marks
    SELECT l.ledger, name,
           coalesce((SELECT max(e.entry) + 1 FROM pulsar._entries e WHERE latest AND e.ledger = l.ledger),
                    l.first_entry)
    FROM pulsar._ledgers l WHERE l.topic = target.topic
    ON CONFLICT DO NOTHING;
    RETURN FOUND;
END $$;

-- The retention in force on a topic or namespace, in milliseconds and bytes; -1 is no limit.
CREATE FUNCTION pulsar._embedded_retention(scope text, OUT retention_time bigint, OUT retention_size bigint)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT p.value['time'], p.value['size'] INTO retention_time, retention_size
    FROM pulsar._policies p
    WHERE p.server = 'embedded' AND p.policy = 'retention'
      AND p.scope IN (_embedded_retention.scope, pulsar._namespace_of(_embedded_retention.scope))
    ORDER BY p.scope = _embedded_retention.scope DESC LIMIT 1;
    IF NOT FOUND THEN
        retention_time := pulsar._milliseconds('retention_time', '1 day');
        retention_size := pulsar._bytes('retention_size', '1 GB');
    END IF;
END $$;

--------------------------------------------------------------------------------------------------
-- Policies
--------------------------------------------------------------------------------------------------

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
        RETURN to_jsonb((pulsar._resolve(target.server, value)).topic);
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
    RETURN to_jsonb(number);
END $$;

-- Checks the policies of a subscription, or else of a topic or namespace.
CREATE FUNCTION pulsar._parse_policies(target pulsar._target, policies jsonb, of_subscription boolean)
RETURNS jsonb LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parsed jsonb := '{}';
    kind pulsar._policy_kinds;
    name text;
    value text;
BEGIN
    FOR name, value IN SELECT * FROM jsonb_each_text(pulsar._flat_object('policies', policies)) LOOP
        name := pulsar._choose('policy', name, ARRAY(SELECT policy FROM pulsar._policy_kinds ORDER BY 1));
        SELECT * INTO kind FROM pulsar._policy_kinds WHERE policy = name;
        IF of_subscription AND kind.owner <> 'subscription' THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('"%s" is a policy of topics and namespaces, not of subscriptions', name);
        END IF;
        parsed := parsed || jsonb_build_object(name, pulsar._parse_policy(target, kind, value));
    END LOOP;
    IF ((parsed->>'retention_time')::bigint = 0) <> ((parsed->>'retention_size')::bigint = 0) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'retention_time and retention_size must both be 0, or neither',
            HINT = 'A 0 keeps nothing. For no limit, write -1.';
    END IF;
    RETURN parsed;
END $$;

-- The REST path of a topic or namespace.
CREATE FUNCTION pulsar._scope_path(scope text) RETURNS text
LANGUAGE sql IMMUTABLE STRICT
RETURN CASE WHEN scope LIKE '%://%' THEN pg_catalog.replace(scope, '://', '/')
            ELSE 'namespaces/' || scope END;

-- The retention in force, in milliseconds and bytes.
CREATE FUNCTION pulsar._retention(target pulsar._target, scope text,
                                  OUT retention_time bigint, OUT retention_size bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    answer jsonb;
    level text;
BEGIN
    IF target.embedded THEN
        SELECT * INTO retention_time, retention_size FROM pulsar._embedded_retention(scope);
        RETURN;
    END IF;
    FOREACH level IN ARRAY array_remove(ARRAY[scope, target.namespace], NULL) LOOP
        answer := (pulsar._cluster_request(target.server, 'read the policies of', level, 'GET',
                                           pulsar._scope_path(level) || '/retention')).answer;
        EXIT WHEN jsonb_typeof(answer) = 'object';
    END LOOP;
    retention_time := greatest(coalesce((answer->>'retentionTimeInMinutes')::bigint, 0) * 60000, -1);
    retention_size := greatest(coalesce((answer->>'retentionSizeInMB')::bigint, 0) << 20, -1);
END $$;

-- With NULLs, the scope inherits again.  A cluster counts in minutes and megabytes, so we round up.
CREATE FUNCTION pulsar._store_retention(target pulsar._target, scope text, milliseconds bigint, bytes bigint)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF target.embedded THEN
        DELETE FROM pulsar._policies p
        WHERE p.server = target.server AND p.scope = _store_retention.scope AND p.policy = 'retention';
        INSERT INTO pulsar._policies
        SELECT target.server, scope, '', 'retention', jsonb_build_object('time', milliseconds, 'size', bytes)
        WHERE milliseconds IS NOT NULL;
        PERFORM pulsar._wake_worker();
        RETURN;
    END IF;
    PERFORM pulsar._cluster_request(
        target.server, 'set the policies of', scope,
        CASE WHEN milliseconds IS NULL THEN 'DELETE' ELSE 'POST' END,
        pulsar._scope_path(scope) || '/retention',
        jsonb_build_object(
            'retentionTimeInMinutes', CASE WHEN milliseconds < 0 THEN -1 ELSE (milliseconds + 59999) / 60000 END,
            'retentionSizeInMB', CASE WHEN bytes < 0 THEN -1 ELSE (bytes + 1048575) >> 20 END)::text);
END $$;

-- Pulsar sets and inherits the two limits as a pair, in which a lone 0 is not allowed.
CREATE FUNCTION pulsar._apply_retention(target pulsar._target, scope text, parsed jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    milliseconds bigint := parsed->>'retention_time';
    bytes bigint := parsed->>'retention_size';
    former record;
BEGIN
    IF 'null' IN (parsed->'retention_time', parsed->'retention_size') THEN
        PERFORM pulsar._store_retention(target, scope, NULL, NULL);
    END IF;
    IF milliseconds = 0 OR bytes = 0 THEN
        PERFORM pulsar._store_retention(target, scope, 0, 0);
    ELSIF milliseconds IS NOT NULL OR bytes IS NOT NULL THEN
        former := pulsar._retention(target, scope);
        PERFORM pulsar._store_retention(target, scope,
                                        coalesce(milliseconds, nullif(former.retention_time, 0), -1),
                                        coalesce(bytes, nullif(former.retention_size, 0), -1));
    END IF;
END $$;

CREATE FUNCTION pulsar._apply_policies(target pulsar._target, scope text, subscription text, parsed jsonb)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pulsar._apply_retention(target, scope, parsed);
    parsed := parsed - ARRAY(SELECT policy FROM pulsar._policy_kinds WHERE owner = 'broker');
    IF parsed = '{}' THEN
        RETURN;
    END IF;

    DELETE FROM pulsar._policies p
    WHERE (p.server, p.scope, p.subscription) = (target.server, _apply_policies.scope, _apply_policies.subscription)
      AND parsed->p.policy = 'null';
    INSERT INTO pulsar._policies
    SELECT target.server, scope, subscription, key, value FROM jsonb_each(jsonb_strip_nulls(parsed))
    ON CONFLICT ON CONSTRAINT _policies_pkey DO UPDATE SET value = excluded.value;
    PERFORM pulsar._revise();

    -- Without a subscription, a dead letter topic would keep nothing.
    IF subscription <> '' AND jsonb_typeof(parsed->'dead_letter_topic') = 'string' THEN
        PERFORM pulsar.create_subscription(parsed->>'dead_letter_topic', subscription,
                                           if_not_exists => true, server => target.server);
    ELSIF subscription <> '' AND parsed->'dead_letter_topic' = 'true' AND scope NOT LIKE '~%' THEN
        PERFORM pulsar.create_subscription(format('%s-%s-DLQ', scope, subscription), subscription,
                                           if_not_exists => true, server => target.server);
    END IF;
END $$;

-- Raises an error if a topic or namespace is missing.  With no admin_url, a cluster cannot be asked.
CREATE FUNCTION pulsar._require_scope(target pulsar._target, scope text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_topic boolean := scope LIKE '%://%';
    present boolean := true;
BEGIN
    IF target.embedded AND is_topic THEN
        PERFORM FROM pulsar._topics WHERE topic = scope FOR NO KEY UPDATE;
        present := FOUND;
    ELSIF target.embedded THEN
        PERFORM FROM pulsar._namespaces WHERE namespace = scope FOR NO KEY UPDATE;
        present := FOUND;
    ELSIF pulsar._has_admin_url(target.server) AND scope NOT LIKE 'non-persistent://%' THEN
        present := (pulsar._cluster_request(
            target.server, 'read the policies of', scope, 'GET',
            pulsar._scope_path(scope) || CASE WHEN is_topic THEN '/partitions' ELSE '/retention' END,
            tolerated => '{404}')).status <> 404;
    END IF;
    IF NOT present THEN
        PERFORM pulsar._missing(CASE WHEN is_topic THEN 'topic' ELSE 'namespace' END, scope);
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
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_topic boolean := pulsar._require('scope', scope) !~ '^[^/]*/[^/]*$' OR subscription IS NOT NULL;
    target pulsar._target := pulsar._resolve(server, CASE WHEN is_topic AND subscription IS NULL THEN scope END);
    name text := coalesce(target.topic, scope);
    parsed jsonb := pulsar._parse_policies(target, pulsar._require('policies', policies), subscription IS NOT NULL);
BEGIN
    IF subscription IS NOT NULL THEN
        FOREACH name IN ARRAY pulsar._scopes(target.server, scope, subscription) LOOP
            PERFORM pulsar._require_subscription(target.server, name, subscription);
            PERFORM pulsar._apply_policies(target, name, subscription, parsed);
        END LOOP;
        RETURN;
    ELSIF NOT is_topic THEN
        PERFORM pulsar._check_name('namespace', scope);
    END IF;
    PERFORM pulsar._require_scope(target, name);
    PERFORM pulsar._apply_policies(target, name, '', parsed);
END $$;
COMMENT ON FUNCTION pulsar.set_policies IS 'Merges policies into those of a namespace, a topic or a subscription';

--------------------------------------------------------------------------------------------------
-- Tenants, namespaces, topics and subscriptions
--------------------------------------------------------------------------------------------------

CREATE FUNCTION pulsar.create_tenant(tenant text, if_not_exists boolean = false, server text = NULL)
RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pulsar._target := pulsar._resolve(server);
    clusters jsonb;
    created boolean;
BEGIN
    PERFORM pulsar._check_name('tenant', tenant);
    IF target.embedded THEN
        INSERT INTO pulsar._tenants VALUES (tenant) ON CONFLICT DO NOTHING;
        created := FOUND;
    ELSE
        clusters := (pulsar._cluster_request(target.server, 'create tenant', tenant, 'GET', 'clusters')).answer;
        created := (pulsar._cluster_request(
            target.server, 'create tenant', tenant, 'PUT', 'tenants/' || tenant,
            jsonb_build_object('adminRoles', '[]'::jsonb, 'allowedClusters', clusters)::text,
            '{409}')).status <> 409;
    END IF;
    RETURN pulsar._created(created, if_not_exists, 'tenant', tenant);
END $$;
COMMENT ON FUNCTION pulsar.create_tenant IS 'Creates a tenant, and says whether it did';

CREATE FUNCTION pulsar.create_namespace(namespace text, if_not_exists boolean = false,
                                        server text = NULL) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pulsar._target := pulsar._resolve(server);
    owner text := split_part(namespace, '/', 1);
    status int;
BEGIN
    PERFORM pulsar._check_name('namespace', namespace);
    IF NOT target.embedded THEN
        status := (pulsar._cluster_request(target.server, 'create namespace', namespace, 'PUT',
                                           pulsar._scope_path(namespace), NULL, '{404,409}')).status;
    ELSIF EXISTS (SELECT FROM pulsar._tenants WHERE tenant = owner) THEN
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
RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pulsar._target := pulsar._resolve(server, pulsar._require('topic', topic));
    parsed jsonb := pulsar._parse_policies(target, policies, false);
    created boolean;
BEGIN
    IF pulsar._require('partitions', partitions) NOT BETWEEN 0 AND 4096 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a topic can have 0 to 4096 partitions';
    END IF;
    created := CASE WHEN target.embedded
                    THEN pulsar._embedded_create_topic(target.topic, partitions::int)
                    ELSE pulsar._cluster_create_topic(target.server, target.topic, partitions::int) END;
    IF created THEN
        PERFORM pulsar._apply_policies(target, target.topic, '', parsed);
    END IF;
    RETURN pulsar._created(created, if_not_exists, 'topic', target.topic);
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
                ELSE pulsar._cluster_subscribe(server, topic, subscription, latest) END;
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
        created := pulsar._subscribe(target.server, scope, subscription, latest);

        -- Where a cluster cannot be asked, our own record is the only way to know that it existed.
        RETURN created AND NOT (recorded AND (scope LIKE 'non-%' OR NOT pulsar._has_admin_url(target.server)));
    END IF;

    PERFORM pulsar._require_scope(target, pulsar._namespace_of(scope));
    IF latest THEN
        PERFORM pulsar.flush(server => target.server);
    END IF;
    IF target.embedded THEN
        LOCK TABLE pulsar._topics IN SHARE MODE;  -- a new topic is seen here, or sees the pattern
    END IF;
    PERFORM pulsar._subscribe(target.server, topic, subscription, latest AND NOT recorded)
    FROM unnest(pulsar._scopes(target.server, scope, subscription, expand => true)) topic;
    RETURN NOT recorded;
END $$;

CREATE FUNCTION pulsar.create_subscription(
    topic text, subscription text, type text = 'exclusive', start_at text = 'earliest',
    policies jsonb = NULL, if_not_exists boolean = false, server text = NULL) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
<<this>>
DECLARE
    target pulsar._target := pulsar._resolve(server);
    scopes text[] := pulsar._scopes(server, topic, pulsar._require('subscription', subscription));
    latest boolean := pulsar._choose('start_at', start_at, '{earliest,latest}') = 'latest';
    parsed jsonb := pulsar._parse_policies(target, policies, true);
    created boolean := false;
    scope text;
BEGIN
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

--------------------------------------------------------------------------------------------------
-- Dead letters
--------------------------------------------------------------------------------------------------

CREATE FUNCTION pulsar._dead_message(topic text, partition int, ledger bigint, entry bigint, index int,
                                     redeliveries int, version int, data bytea) RETURNS pulsar.message
    AS 'MODULE_PATHNAME', 'pulsar_dead_message' LANGUAGE C STRICT STABLE;

CREATE VIEW pulsar.dead_letters AS
SELECT id, server COLLATE "default", topic COLLATE "default", subscription COLLATE "default",
       pulsar._dead_message(topic, partition, ledger, entry, index, redeliveries, version, data) AS message,
       nullif(sqlstate, '') AS sqlstate, error, failed_at
FROM pulsar._dead_letters WHERE NOT replaying;
COMMENT ON VIEW pulsar.dead_letters IS 'The messages that subscriptions have given up on, and why';

CREATE FUNCTION pulsar.replay_dead_letter(id bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE pulsar._dead_letters d SET replaying = true
    WHERE d.id = pulsar._require('id', replay_dead_letter.id) AND NOT d.replaying;
    IF NOT FOUND THEN
        PERFORM pulsar._missing('dead letter', pulsar._require('id', id)::text);
    END IF;
    PERFORM pulsar._revise();
END $$;
COMMENT ON FUNCTION pulsar.replay_dead_letter IS 'Gives a dead letter back to its own subscription';

CREATE FUNCTION pulsar.discard_dead_letter(id bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM pulsar._dead_letters d
    WHERE d.id = pulsar._require('id', discard_dead_letter.id) AND NOT d.replaying;
    IF NOT FOUND THEN
        PERFORM pulsar._missing('dead letter', pulsar._require('id', id)::text);
    END IF;
END $$;
COMMENT ON FUNCTION pulsar.discard_dead_letter IS 'Deletes a dead letter for good';

--------------------------------------------------------------------------------------------------
-- Status
--------------------------------------------------------------------------------------------------

-- Shared memory: a row of kind 'worker', and one for each topic and subscription in use.
CREATE FUNCTION pulsar._activity() RETURNS TABLE (
    kind text, server text, topic text, subscription text, state text, exactly_once boolean,
    backlog bigint, leased bigint, total_messages bigint, last_progress_at timestamptz,
    last_error text, last_error_at timestamptz, warning text)
    AS 'MODULE_PATHNAME', 'pulsar_activity' LANGUAGE C ROWS 20;
CREATE FUNCTION pulsar._embedded_backlog(topic text, subscription text) RETURNS bigint
    AS 'MODULE_PATHNAME', 'pulsar_embedded_backlog' LANGUAGE C STRICT;

CREATE VIEW pulsar.status AS
WITH activity AS MATERIALIZED (SELECT * FROM pulsar._activity()),
worker AS (SELECT * FROM activity WHERE kind = 'worker'),
unsent AS (
    SELECT server, topic, sum(messages) AS backlog, min(enqueued_at) AS since
    FROM pulsar._outbox GROUP BY server, topic),
publishing AS (
    SELECT server, topic, u.since, coalesce(u.backlog, 0) AS backlog, a.exactly_once,
           coalesce(a.total_messages, 0) AS total_messages, a.last_progress_at,
           coalesce(a.state, 'ok') AS state, a.last_error, a.last_error_at
    FROM unsent u FULL JOIN (SELECT * FROM activity WHERE kind = 'publish') a USING (server, topic)),
subscriptions AS (
    SELECT server, topic, subscription FROM pulsar._subscriptions WHERE server <> 'embedded' AND topic NOT LIKE '~%'
    UNION SELECT 'embedded', topic, subscription FROM pulsar._marks JOIN pulsar._ledgers USING (ledger)),
letters AS (
    SELECT server, topic, subscription, count(*) FILTER (WHERE NOT replaying) AS dead,
           count(*) FILTER (WHERE replaying) AS replaying
    FROM pulsar._dead_letters GROUP BY server, topic, subscription),
items AS (
    -- A topic with unsent messages and no trouble of its own shares the worker's.
    SELECT p.server, 'publish' AS kind, p.topic, NULL AS subscription,
           coalesce(w.state, p.state) AS state,
           CASE WHEN p.topic LIKE 'non-%' THEN 'at most once'
                WHEN p.exactly_once OR p.server = 'embedded' THEN 'exactly once'
                WHEN NOT p.exactly_once THEN 'at least once' END AS guarantee,
           p.backlog, pg_catalog.clock_timestamp() - p.since AS oldest_age, NULL::bigint AS leased,
           NULL::bigint AS dead_letters, p.total_messages, p.last_progress_at, coalesce(w.last_error, p.last_error) AS last_error,
           coalesce(w.last_error_at, p.last_error_at) AS last_error_at,
           CASE WHEN NOT p.exactly_once AND p.topic NOT LIKE 'non-%'
                THEN 'deduplication is off, so a message can be stored twice after a fault' END AS warning
    FROM publishing p LEFT JOIN worker w ON p.backlog > 0 AND p.state = 'ok' AND w.state <> 'ok'
    UNION ALL
    SELECT server, 'subscription', topic, subscription, coalesce(a.state, 'ok'),
           CASE WHEN topic LIKE 'non-%' THEN 'at most once' ELSE 'exactly once' END,
           CASE WHEN server = 'embedded' AND s.topic IS NOT NULL AND topic NOT LIKE 'non-%'
                THEN pulsar._embedded_backlog(topic, subscription) ELSE a.backlog END + coalesce(d.replaying, 0),
           NULL, coalesce(a.leased, 0), coalesce(d.dead, 0), coalesce(a.total_messages, 0), a.last_progress_at,
           a.last_error, a.last_error_at, a.warning
    FROM subscriptions s
    FULL JOIN (SELECT * FROM activity WHERE kind = 'subscription') a USING (server, topic, subscription)
    FULL JOIN letters d USING (server, topic, subscription)),
servers AS (
    SELECT server FROM pulsar._servers WHERE is_cluster
    UNION SELECT server FROM items
    UNION SELECT 'embedded' WHERE NOT EXISTS (
        SELECT FROM pulsar._default_server JOIN pulsar._servers USING (server) WHERE is_cluster))
-- A server is as well as the worker, and then as the worst of its topics and subscriptions.
SELECT s.server COLLATE "default", 'server' AS kind, NULL::text AS topic, NULL::text AS subscription,
       NULL::text AS pipe, worst.state, NULL::text AS guarantee,
       (SELECT coalesce(sum(backlog), 0)::bigint FROM unsent WHERE server = s.server) AS backlog,
       (SELECT pg_catalog.clock_timestamp() - min(since) FROM unsent WHERE server = s.server) AS oldest_age,
       NULL::bigint AS leased, NULL::bigint AS dead_letters, NULL::bigint AS total_messages,
       (SELECT max(last_progress_at) FROM items WHERE server = s.server) AS last_progress_at,
       worst.last_error, worst.last_error_at, (SELECT warning FROM worker) AS warning
FROM servers s, LATERAL (
    SELECT * FROM (SELECT state, last_error, last_error_at, state <> 'ok' AS first FROM worker
                   UNION ALL
                   SELECT state, last_error, last_error_at, false FROM items WHERE server = s.server) candidates
    ORDER BY first DESC, state = 'blocked' DESC, state = 'ok', last_error_at DESC NULLS LAST LIMIT 1) worst
UNION ALL
SELECT server COLLATE "default", kind, topic COLLATE "default", subscription COLLATE "default", NULL,
       state, guarantee, backlog, oldest_age, leased, dead_letters,
       total_messages, last_progress_at, last_error, last_error_at, warning
FROM items;
COMMENT ON VIEW pulsar.status
    IS 'Whether anything is stuck, and why, for each server, topic and subscription';

--------------------------------------------------------------------------------------------------
-- Privileges: only superusers can use the extension.
--------------------------------------------------------------------------------------------------

REVOKE ALL ON ALL ROUTINES IN SCHEMA pulsar FROM PUBLIC;
