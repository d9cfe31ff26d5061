-- What src/sql/install has gained since 1.0.

ALTER TABLE pulsar._cursors REPLICA IDENTITY FULL;

ALTER TABLE pulsar._ledgers ADD routing int NOT NULL DEFAULT 0, ADD routed_from bigint NOT NULL DEFAULT 0;
ALTER TABLE pulsar._entries ADD ordered_from bigint NOT NULL DEFAULT 9223372036854775807;

CREATE TABLE pulsar._redeliveries (
    server text COLLATE "C",
    topic text COLLATE "C",
    subscription text COLLATE "C",
    partition int,
    upper_bound bytea,
    settled boolean NOT NULL,
    items bytea NOT NULL,
    PRIMARY KEY (server, topic, subscription, partition, upper_bound)
);

CREATE TABLE pulsar._set_aside (
    relation regclass,
    step int,
    kind text NOT NULL,  -- 'values', 'saved', 'other' or 'foreign key', the order in which they run
    statement text NOT NULL,
    transaction xid8 NOT NULL,
    PRIMARY KEY (relation, step)
);
SELECT pg_catalog.pg_extension_config_dump('pulsar._set_aside',
                                           'WHERE relation::pg_catalog.oid IN (SELECT oid FROM pg_catalog.pg_class)');

CREATE UNLOGGED TABLE pulsar._last_crash (noticed_at timestamptz PRIMARY KEY);
INSERT INTO pulsar._last_crash VALUES ('-infinity');
SELECT pg_catalog.pg_extension_config_dump('pulsar._redeliveries', '');
CREATE TRIGGER restore BEFORE INSERT ON pulsar._redeliveries EXECUTE FUNCTION pulsar._on_restore();
ALTER TABLE pulsar._redeliveries ENABLE ALWAYS TRIGGER restore;

-- The delayed messages that subscriptions have moved out of the log; see src/tables/scheduled.h.
CREATE SEQUENCE pulsar._schedule_ids;
CREATE TABLE pulsar._schedules (
    server text COLLATE "C",
    topic text COLLATE "C",
    subscription text COLLATE "C",
    partition int,
    id bigint NOT NULL,
    due_from bigint NOT NULL,  -- none of its messages is due before this
    PRIMARY KEY (server, topic, subscription, partition)
);

CREATE TABLE pulsar._scheduled (
    schedule bigint,
    due bigint NOT NULL,
    ledger bigint,
    entry bigint,
    index bigint,
    publish_time bigint NOT NULL,
    schema bigint NOT NULL,  -- 0 for none
    key_hash int NOT NULL,
    version int NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (schedule, ledger, entry, index)
);
CREATE INDEX _scheduled_due_idx ON pulsar._scheduled (schedule, due, ledger, entry, index);
CREATE INDEX _scheduled_key_idx ON pulsar._scheduled (schedule, key_hash, ledger, entry, index);

CREATE TABLE pulsar._schedule_schemas (
    schedule bigint,
    id bigint,
    schema bytea NOT NULL,
    PRIMARY KEY (schedule, id)
);
SELECT pg_catalog.pg_extension_config_dump('pulsar._schedule_ids', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._schedules', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._scheduled', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._schedule_schemas', '');
CREATE TRIGGER restore BEFORE INSERT ON pulsar._schedules EXECUTE FUNCTION pulsar._on_restore();
CREATE TRIGGER restore BEFORE INSERT ON pulsar._scheduled EXECUTE FUNCTION pulsar._on_restore();
CREATE TRIGGER restore BEFORE INSERT ON pulsar._schedule_schemas EXECUTE FUNCTION pulsar._on_restore();
ALTER TABLE pulsar._schedules ENABLE ALWAYS TRIGGER restore;
ALTER TABLE pulsar._scheduled ENABLE ALWAYS TRIGGER restore;
ALTER TABLE pulsar._schedule_schemas ENABLE ALWAYS TRIGGER restore;

-- What has been moved out of cursor rows; see src/tables/cursor_bitmap.h.
CREATE TABLE pulsar._cursor_bitmaps (
    server text COLLATE "C",
    topic text COLLATE "C",
    subscription text COLLATE "C",
    partition int,
    ledger bigint,
    first_entry bigint,
    bits bytea NOT NULL,
    PRIMARY KEY (server, topic, subscription, partition, ledger, first_entry)
) WITH (fillfactor = 50);
SELECT pg_catalog.pg_extension_config_dump('pulsar._cursor_bitmaps', '');
CREATE TRIGGER restore BEFORE INSERT ON pulsar._cursor_bitmaps EXECUTE FUNCTION pulsar._on_restore();
ALTER TABLE pulsar._cursor_bitmaps ENABLE ALWAYS TRIGGER restore;

CREATE TABLE pulsar._sequence_ids (
    server text COLLATE "C",
    topic text COLLATE "C",
    next bigint NOT NULL,
    PRIMARY KEY (server, topic)
) WITH (fillfactor = 50);
SELECT pg_catalog.pg_extension_config_dump('pulsar._sequence_ids', '');
CREATE TRIGGER restore BEFORE INSERT ON pulsar._sequence_ids EXECUTE FUNCTION pulsar._on_restore();
ALTER TABLE pulsar._sequence_ids ENABLE ALWAYS TRIGGER restore;

CREATE TABLE pulsar._mirrors (
    name text COLLATE "C" PRIMARY KEY,
    server text COLLATE "C" NOT NULL,
    topic text COLLATE "C" NOT NULL,
    subscription text COLLATE "C" NOT NULL,
    schema text COLLATE "C",
    owns_subscription boolean NOT NULL
);

CREATE TABLE pulsar._mirror_progress (
    mirror text COLLATE "C" PRIMARY KEY,
    stream text NOT NULL,
    started boolean NOT NULL,
    partition int NOT NULL,
    ledger bigint NOT NULL,
    entry bigint NOT NULL,
    index int NOT NULL,
    publish_time bigint NOT NULL,
    producer bigint NOT NULL,
    sequence_id bigint NOT NULL,
    transaction bigint NOT NULL,
    applied_at timestamptz NOT NULL
);

CREATE TABLE pulsar._backfill_moves (
    source regclass,
    server text COLLATE "C",
    topic text COLLATE "C",
    heap oid,
    version tid,
    PRIMARY KEY (source, server, topic, heap, version)
);
CREATE TABLE pulsar._mirror_tables (
    mirror text COLLATE "C",
    schema text COLLATE "C",
    name text COLLATE "C",
    state text NOT NULL,
    definition jsonb NOT NULL,
    horizon xid8 NOT NULL,
    installation bigint NOT NULL,
    PRIMARY KEY (mirror, schema, name)
);
SELECT pg_catalog.pg_extension_config_dump('pulsar._mirrors', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._mirror_progress', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._mirror_tables', '');

CREATE TABLE pulsar._type_changes (
    type regtype,
    step int,
    former text[] NOT NULL,  -- the labels or attributes before the change
    names text[] NOT NULL,  -- those after it
    was text[] NOT NULL,  -- for each of those, its former name, or NULL
    behind text[] NOT NULL,  -- the copies that have yet to meet it
    passed text[] NOT NULL,  -- those that have
    PRIMARY KEY (type, step)
);
SELECT pg_catalog.pg_extension_config_dump('pulsar._type_changes',
                                           'WHERE type::pg_catalog.oid IN (SELECT oid FROM pg_catalog.pg_type)');

ALTER TABLE pulsar._cursors
    ADD ledger bigint NOT NULL DEFAULT 0, ADD entry bigint NOT NULL DEFAULT 0, ADD digest int NOT NULL DEFAULT 0,
    ADD span bytea NOT NULL DEFAULT '';

CREATE TABLE pulsar._backlogs (
    server text COLLATE "C",
    topic text COLLATE "C",
    subscription text COLLATE "C",
    partition int,
    partitions int NOT NULL,
    index int NOT NULL,
    ledger bigint NOT NULL,
    entry bigint NOT NULL,
    messages bigint NOT NULL,
    oldest bigint NOT NULL,
    inputs bigint NOT NULL,
    measured_at timestamptz NOT NULL,
    PRIMARY KEY (server, topic, subscription, partition)
) WITH (fillfactor = 50);

CREATE TABLE pulsar._publication_streams (
    id uuid PRIMARY KEY,
    publication name NOT NULL,
    server text COLLATE "C" NOT NULL,
    topic text COLLATE "C" NOT NULL,
    format text NOT NULL,
    envelope text NOT NULL,
    backfill boolean NOT NULL,
    schemas boolean NOT NULL,
    unknown_types boolean NOT NULL
);

CREATE TABLE pulsar._streamed_tables (
    stream uuid,
    relation oid,
    root oid NOT NULL,
    kind "char" NOT NULL,
    names jsonb NOT NULL,
    definition text NOT NULL,
    filter text NOT NULL,
    column_list text NOT NULL,
    PRIMARY KEY (stream, relation)
);

SELECT pg_catalog.pg_extension_config_dump('pulsar._publication_streams', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._streamed_tables', '');
CREATE TRIGGER change AFTER INSERT OR UPDATE OR DELETE ON pulsar._publication_streams
    EXECUTE FUNCTION pulsar._on_configuration_change();
ALTER TABLE pulsar._publication_streams ENABLE ALWAYS TRIGGER change;

CREATE TABLE pulsar._pipe_history (
    pipe text COLLATE "C" PRIMARY KEY,
    signature bigint NOT NULL,
    last_letter bigint NOT NULL,
    other_fields int[] NOT NULL,
    seen_after int[] NOT NULL,
    optional int[] NOT NULL
);

CREATE TABLE pulsar._applied_changes (
    server text COLLATE "C",
    topic text COLLATE "C",
    subscription text COLLATE "C",
    key bigint,
    partition int NOT NULL,
    ledger bigint NOT NULL,
    entry bigint NOT NULL,
    index int NOT NULL,
    publish_time bigint NOT NULL,
    incomplete boolean NOT NULL,
    PRIMARY KEY (server, topic, subscription, key)
);

CREATE TABLE pulsar._deleted_versions (
    target regclass,
    key bigint,
    version text NOT NULL,
    PRIMARY KEY (target, key)
);
SELECT pg_catalog.pg_extension_config_dump('pulsar._pipe_history', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._applied_changes', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._deleted_versions',
                                           'WHERE target::pg_catalog.oid IN (SELECT oid FROM pg_catalog.pg_class)');
CREATE TRIGGER restore BEFORE INSERT ON pulsar._pipe_history EXECUTE FUNCTION pulsar._on_restore();
ALTER TABLE pulsar._pipe_history ENABLE ALWAYS TRIGGER restore;
CREATE TRIGGER restore BEFORE INSERT ON pulsar._applied_changes EXECUTE FUNCTION pulsar._on_restore();
ALTER TABLE pulsar._applied_changes ENABLE ALWAYS TRIGGER restore;
CREATE TRIGGER restore BEFORE INSERT ON pulsar._deleted_versions EXECUTE FUNCTION pulsar._on_restore();
ALTER TABLE pulsar._deleted_versions ENABLE ALWAYS TRIGGER restore;
CREATE TABLE pulsar._moves (
    id bigint PRIMARY KEY,
    source text COLLATE "C" NOT NULL,
    target text COLLATE "C" NOT NULL,
    state text NOT NULL,
    pid int NOT NULL,
    started_at timestamptz NOT NULL,
    progress_at timestamptz NOT NULL,
    error text,
    error_at timestamptz,
    UNIQUE (source, target)
);

CREATE TABLE pulsar._moved_scopes (
    move bigint,
    scope text COLLATE "C",
    subscription text COLLATE "C",
    policies jsonb NOT NULL DEFAULT '{}',
    schema_version bigint NOT NULL DEFAULT -1,
    from_earliest boolean NOT NULL DEFAULT false,
    abandoned boolean NOT NULL DEFAULT false,
    PRIMARY KEY (move, scope, subscription)
);

CREATE TABLE pulsar._moved_partitions (
    move bigint,
    topic text COLLATE "C",
    partition int,
    copy_from bigint[] NOT NULL,
    first_copy bigint[] NOT NULL,
    find_from bigint[] NOT NULL,
    copied bigint NOT NULL DEFAULT 0,
    found bigint NOT NULL DEFAULT 0,
    skipped bytea NOT NULL DEFAULT '',
    PRIMARY KEY (move, topic, partition)
) WITH (fillfactor = 50);

CREATE TABLE pulsar._moved_messages (
    move bigint,
    topic text COLLATE "C",
    partition int,
    ledger bigint,
    entry bigint,
    index int,
    summary bytea NOT NULL,
    spans bytea NOT NULL,
    PRIMARY KEY (move, topic, partition, ledger, entry, index)
);

CREATE TABLE pulsar._moved_receipts (
    receipt text COLLATE "C" PRIMARY KEY,
    server text COLLATE "C" NOT NULL,
    topic text COLLATE "C" NOT NULL,
    subscription text COLLATE "C" NOT NULL,
    ledger bigint NOT NULL,
    entry bigint NOT NULL,
    index int NOT NULL,
    ends_entry boolean NOT NULL,
    redeliveries int NOT NULL
);
SELECT pg_catalog.pg_extension_config_dump('pulsar._moves', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._moved_scopes', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._moved_partitions', '');
SELECT pg_catalog.pg_extension_config_dump('pulsar._moved_messages', '');

CREATE TABLE pulsar._migrations (
    server text COLLATE "C",
    topic text COLLATE "C",
    subscription text COLLATE "C",
    server_url text NOT NULL,
    url text NOT NULL,
    partitions int NOT NULL,
    PRIMARY KEY (server, topic, subscription)
);
SELECT pg_catalog.pg_extension_config_dump('pulsar._migrations', '');
CREATE TRIGGER change AFTER INSERT OR UPDATE ON pulsar._migrations
    EXECUTE FUNCTION pulsar._on_configuration_change();
ALTER TABLE pulsar._migrations ENABLE ALWAYS TRIGGER change;

CREATE TABLE pulsar._tails (
    server text COLLATE "C",
    topic text COLLATE "C",
    partition int,
    producer_name text COLLATE "C",
    sequence_id bigint NOT NULL,
    ledger bigint NOT NULL,
    entry bigint NOT NULL,
    PRIMARY KEY (server, topic, partition, producer_name)
);
SELECT pg_catalog.pg_extension_config_dump('pulsar._tails',
                                           'WHERE (server, topic) IN (SELECT server, topic FROM pulsar._claims)');
CREATE TRIGGER restore BEFORE INSERT ON pulsar._tails EXECUTE FUNCTION pulsar._on_restore();
ALTER TABLE pulsar._tails ENABLE ALWAYS TRIGGER restore;
CREATE TRIGGER restore BEFORE INSERT ON pulsar._publication_streams
    FOR EACH ROW EXECUTE FUNCTION pulsar._restore_stream();
CREATE TRIGGER restore BEFORE INSERT ON pulsar._streamed_tables
    FOR EACH ROW EXECUTE FUNCTION pulsar._restore_streamed_table();
ALTER TABLE pulsar._publication_streams ENABLE ALWAYS TRIGGER restore;
ALTER TABLE pulsar._streamed_tables ENABLE ALWAYS TRIGGER restore;

ALTER TABLE pulsar._backfills ADD stream uuid, ADD exact boolean NOT NULL DEFAULT false;

-- TRUNCATE is followed whatever session_replication_role is.  ALTER TABLE would wait for the tables' writers, while
-- this takes effect in each session when it next loads the table.
UPDATE pg_trigger SET tgenabled = 'A' WHERE tgfoid = 'pulsar._refuse_truncate()'::regprocedure AND tgenabled = 'O';

-- The rows of small commits, until the worker merges them; see src/tables/outbox_staging.h.
CREATE TABLE pulsar._outbox_staging () INHERITS (pulsar._outbox) WITH (toast_tuple_target = 8160);
ALTER TABLE pulsar._outbox_staging REPLICA IDENTITY FULL;
SELECT pg_catalog.pg_extension_config_dump('pulsar._outbox_staging', '');
CREATE TRIGGER restore BEFORE INSERT ON pulsar._outbox_staging EXECUTE FUNCTION pulsar._on_restore();
CREATE TRIGGER age BEFORE INSERT ON pulsar._outbox_staging
    FOR EACH ROW EXECUTE FUNCTION pulsar._age_restored_row();
ALTER TABLE pulsar._outbox_staging ENABLE ALWAYS TRIGGER restore, ENABLE ALWAYS TRIGGER age;
