-- Tables.
--
-- The C code knows their columns by position, and their indexes by name.  A "server" is the name
-- of a foreign server, or 'embedded'; a "topic" is a full name; partition -1 is the one log of a
-- topic that is not partitioned.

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

-- A random id that is not dumped.  Together with the database's OID, it tells this database from a restore or a copy.
CREATE TABLE pulsar._installation (id uuid PRIMARY KEY);
INSERT INTO pulsar._installation VALUES (pg_catalog.gen_random_uuid());

-- The databases in which each cluster was set up, and its URLs there; see src/tables/quarantine.c.
CREATE TABLE pulsar._homes (
    server text COLLATE "C",
    installation uuid,
    database oid,
    url text NOT NULL,
    admin_url text,
    PRIMARY KEY (server, installation, database)
);

-- A scope is a topic, or a prefix of topics' names followed by a star.  The subscription is '' for all of them.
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

-- The policies that exist.  A cluster stores those whose owner is 'broker', and has its own defaults for them.
CREATE TABLE pulsar._policy_kinds (
    policy text COLLATE "C" PRIMARY KEY,
    default_value jsonb,
    owner text NOT NULL,
    type text NOT NULL,
    bounds int8range,  -- in milliseconds or bytes
    choices text[]
);

-- The policies that are set.  A scope is a namespace, a topic or a pattern.  The subscription is '' for the scope itself.
CREATE TABLE pulsar._policies (
    server text COLLATE "C",
    scope text COLLATE "C",
    subscription text COLLATE "C",
    policy text COLLATE "C",
    value jsonb NOT NULL,
    PRIMARY KEY (server, scope, subscription, policy)
);

-- Committed messages that are not yet stored; see src/tables/outbox.c.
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

-- The rows of small commits, until the worker merges them; see src/tables/outbox_staging.h.
CREATE TABLE pulsar._outbox_staging () INHERITS (pulsar._outbox) WITH (toast_tuple_target = 8160);
ALTER TABLE pulsar._outbox_staging REPLICA IDENTITY FULL;

-- How some outbox rows are being sent; see src/tables/claim.h.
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

-- Where in each partition the entries of those claims can be; see src/tables/tail.h.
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

-- An embedded topic's schemas, and the latest that is known of a cluster's; see src/tables/schema.h.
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

-- What this database has consumed; see src/tables/cursor.h.
CREATE TABLE pulsar._cursors (
    server text COLLATE "C" NOT NULL,
    topic text COLLATE "C" NOT NULL,
    subscription text COLLATE "C" NOT NULL,
    partition int NOT NULL,
    settled boolean NOT NULL,
    publish_time bigint NOT NULL,
    history bigint NOT NULL,
    ranges bytea NOT NULL,
    ledger bigint NOT NULL DEFAULT 0,  -- these three are a fingerprint
    entry bigint NOT NULL DEFAULT 0,
    digest int NOT NULL DEFAULT 0,
    span bytea NOT NULL DEFAULT ''  -- a range that covers "ranges", if a fold may pass over the row
);
CREATE INDEX _cursors_idx ON pulsar._cursors (server, topic, subscription, partition);
-- It has no key, and a publication FOR ALL TABLES allows no DELETE without a replica identity.
ALTER TABLE pulsar._cursors REPLICA IDENTITY FULL;

-- What has been moved out of those rows; see src/tables/cursor_bitmap.h.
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

-- The state of the messages that have failed and are not yet consumed; see src/tables/redelivery.h.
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

-- One row, unless a crash or a promotion has emptied the table and the worker has yet to notice.
CREATE UNLOGGED TABLE pulsar._last_crash (noticed_at timestamptz PRIMARY KEY);
INSERT INTO pulsar._last_crash VALUES ('-infinity');

-- The subscription is '' for shipping; see src/tables/migration.h.
CREATE TABLE pulsar._migrations (
    server text COLLATE "C",
    topic text COLLATE "C",
    subscription text COLLATE "C",
    server_url text NOT NULL,
    url text NOT NULL,
    partitions int NOT NULL,
    PRIMARY KEY (server, topic, subscription)
);

-- See src/tables/notice.h.
CREATE TABLE pulsar._notices (
    server text COLLATE "C",
    topic text COLLATE "C",
    subscription text COLLATE "C",
    kind text COLLATE "C",
    warning text NOT NULL,
    noticed_at timestamptz NOT NULL,
    PRIMARY KEY (server, topic, subscription, kind)
);

-- The backlogs of clusters' subscriptions; see src/tables/backlog.h.
CREATE TABLE pulsar._backlogs (
    server text COLLATE "C",
    topic text COLLATE "C",
    subscription text COLLATE "C",
    partition int,
    partitions int NOT NULL,
    index int NOT NULL,  -- this and the next two are an unconsumed message
    ledger bigint NOT NULL,
    entry bigint NOT NULL,
    messages bigint NOT NULL,
    oldest bigint NOT NULL,
    inputs bigint NOT NULL,
    measured_at timestamptz NOT NULL,
    PRIMARY KEY (server, topic, subscription, partition)
) WITH (fillfactor = 50);

-- See src/tables/dead_letter.h.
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

-- Each pipe also has a function, whose definition names the source and the target; see src/tables/pipe.c.
CREATE TABLE pulsar._pipes (
    name text COLLATE "C" PRIMARY KEY,
    version int NOT NULL,
    mode text NOT NULL,
    batch_size bigint NOT NULL,
    omitted text[] NOT NULL
);

-- What pipes remember of their messages; see src/tables/pipe_history.h.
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

-- Statements that put back what a change of a mirror's table had to remove; see mirror_ddl_dependents.sql.
CREATE TABLE pulsar._set_aside (
    relation regclass,
    step int,
    kind text NOT NULL,  -- 'values', 'saved', 'other' or 'foreign key', the order in which they run
    statement text NOT NULL,
    transaction xid8 NOT NULL,
    PRIMARY KEY (relation, step)
);

-- The streams that create_stream() has made; see src/tables/stream.h.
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

-- Each stream's tables, as it last described them.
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

-- See src/tables/sequence_id.h.
CREATE TABLE pulsar._sequence_ids (
    server text COLLATE "C",
    topic text COLLATE "C",
    next bigint NOT NULL,
    PRIMARY KEY (server, topic)
) WITH (fillfactor = 50);

-- A mirror is a pipe with no source, and these rows; see src/tables/mirror.h.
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

CREATE TABLE pulsar._mirror_tables (
    mirror text COLLATE "C",
    schema text COLLATE "C",  -- in the source
    name text COLLATE "C",
    state text NOT NULL,
    definition jsonb NOT NULL,
    horizon xid8 NOT NULL,
    installation bigint NOT NULL,
    PRIMARY KEY (mirror, schema, name)
);

-- The changes that mirrors have made to enums and composite types; see mirror_ddl_shared_types.sql.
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

-- What pulsar.migrate() has done so far; see src/migrate/README.md.
CREATE TABLE pulsar._moves (
    id bigint PRIMARY KEY,  -- random
    source text COLLATE "C" NOT NULL,
    target text COLLATE "C" NOT NULL,
    state text NOT NULL,  -- 'copying', 'switching', 'switched' or 'finished'
    pid int NOT NULL,
    started_at timestamptz NOT NULL,
    progress_at timestamptz NOT NULL,
    error text,
    error_at timestamptz,
    UNIQUE (source, target)
);

-- The tenants, namespaces, topics and subscriptions that it has made or found on the target.
CREATE TABLE pulsar._moved_scopes (
    move bigint,
    scope text COLLATE "C",
    subscription text COLLATE "C",  -- '' for the scope itself
    policies jsonb NOT NULL DEFAULT '{}',  -- the broker's, as they have been set there
    schema_version bigint NOT NULL DEFAULT -1,  -- the source's last that is registered there
    from_earliest boolean NOT NULL DEFAULT false,  -- the subscription also has what lies before the copies
    abandoned boolean NOT NULL DEFAULT false,  -- the source no longer had it at the switch
    PRIMARY KEY (move, scope, subscription)
);

-- Each position is a ledger, an entry and an index.
CREATE TABLE pulsar._moved_partitions (
    move bigint,
    topic text COLLATE "C",
    partition int,
    copy_from bigint[] NOT NULL,  -- in the source, what is to be copied next
    first_copy bigint[] NOT NULL,  -- in the target, where the partition ended at first
    find_from bigint[] NOT NULL,  -- and where to look for the next copy
    copied bigint NOT NULL DEFAULT 0,
    found bigint NOT NULL DEFAULT 0,
    skipped bytea NOT NULL DEFAULT '',  -- the ranges before copy_from that were consumed, and so not copied
    PRIMARY KEY (move, topic, partition)
) WITH (fillfactor = 50);

-- See src/tables/moved_messages.h.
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

-- See src/tables/moved_receipt.h.  No receipt is valid in a copy of the database, so this is not dumped.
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
    stream uuid,  -- NULL for a table of publish_table()
    exact boolean NOT NULL DEFAULT false,  -- see src/capture/exact_backfill.c
    PRIMARY KEY (source, server, topic)
);

-- How far each backfill has come in each heap.  A position means nothing after a restore, so this is not dumped.
CREATE TABLE pulsar._backfill_heaps (
    source regclass,
    server text COLLATE "C",
    topic text COLLATE "C",
    heap oid,
    filenode oid,
    horizon xid8 NOT NULL,  -- the trigger has published the rows of this and later transactions; or 0
    blocks bigint NOT NULL,
    next tid,  -- NULL once the heap is done
    PRIMARY KEY (source, server, topic, heap)
);

-- The row versions that updates have put ahead of an exact backfill, although their rows have been sent.  Not dumped either.
CREATE TABLE pulsar._backfill_moves (
    source regclass,
    server text COLLATE "C",
    topic text COLLATE "C",
    heap oid,
    version tid,
    PRIMARY KEY (source, server, topic, heap, version)
);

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
    routing int NOT NULL DEFAULT 0,
    routed_from bigint NOT NULL DEFAULT 0,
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
    ordered_from bigint NOT NULL DEFAULT 9223372036854775807,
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

-- These columns are compressed already.
ALTER TABLE pulsar._outbox ALTER data SET STORAGE EXTERNAL;
ALTER TABLE pulsar._entries ALTER data SET STORAGE EXTERNAL;
