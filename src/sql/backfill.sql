-- Backfills; see src/capture/backfill.c.

CREATE FUNCTION pulsar._next_xid() RETURNS xid8
    AS 'MODULE_PATHNAME', 'pulsar_sql_next_xid' LANGUAGE C;
CREATE FUNCTION pulsar._backfill_chunk(server text, topic text, heap oid, filenode oid, horizon xid8,
                                       INOUT next tid, blocks bigint, source oid, stream uuid, OUT sent int)
    AS 'MODULE_PATHNAME', 'pulsar_sql_backfill_chunk' LANGUAGE C;

-- These tell the stream's readers.  The first returns 0, or NULL if the stream no longer has the table.
CREATE FUNCTION pulsar._restart_stream_backfill(stream uuid, source oid) RETURNS int
    AS 'MODULE_PATHNAME', 'pulsar_sql_restart_stream_backfill' LANGUAGE C STRICT;
CREATE FUNCTION pulsar._finish_stream_backfill(stream uuid, source oid) RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_sql_finish_stream_backfill' LANGUAGE C STRICT;

-- Records each heap of the table and its partitions as still to be scanned.  Returns true, or NULL if there is no heap.
CREATE FUNCTION pulsar._add_backfill_heaps(source regclass, server text, topic text, horizon xid8) RETURNS boolean
LANGUAGE sql BEGIN ATOMIC
    INSERT INTO pulsar._backfill_heaps
    SELECT source, server, topic, heap, pg_catalog.pg_relation_filenode(heap), horizon,
           coalesce(pg_catalog.pg_relation_size(heap), 0) / pg_catalog.current_setting('block_size')::int, '(0,1)'
    FROM pulsar._partition_tree(source) heap
    WHERE pg_catalog.pg_relation_filenode(heap) IS NOT NULL
    RETURNING true;
END;

-- Publishes the next chunk of rows, and returns their number; or NULL if the backfill is complete.
CREATE FUNCTION pulsar._advance_backfill(job pulsar._backfills) RETURNS int
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    part pulsar._backfill_heaps;
    chunk record;
BEGIN
    SELECT * INTO part FROM pulsar._backfill_heaps
    WHERE (source, server, topic) = (job.source, job.server, job.topic) ORDER BY next IS NULL, heap LIMIT 1;
    IF NOT FOUND AND job.stream IS NOT NULL THEN
        RETURN pulsar._restart_stream_backfill(job.stream, job.source);  -- it was restored from a dump
    ELSIF NOT FOUND THEN
        -- No heap is recorded: the backfill was restored from a dump, or its partitioned table has no partitions.
        IF EXISTS (SELECT FROM pg_class WHERE oid = job.source) AND NOT EXISTS (
            SELECT FROM pulsar._streams WHERE (source, server, topic) = (job.source, job.server, job.topic)) THEN
            RAISE undefined_object USING MESSAGE = format('the trigger of table %s has yet to be restored', job.source);
        END IF;
        RETURN CASE WHEN pulsar._add_backfill_heaps(job.source, job.server, job.topic, '0') THEN 0 END;
    ELSIF part.next IS NULL THEN
        PERFORM pulsar._finish_stream_backfill(job.stream, job.source), pulsar._write_pending();
        RETURN NULL;
    END IF;

    SELECT * INTO chunk FROM pulsar._backfill_chunk(job.server, job.topic, part.heap, part.filenode,
                                                    part.horizon, part.next, part.blocks, job.source, job.stream);
    part.next := chunk.next;
    IF chunk.sent IS NULL AND job.exact THEN
        RETURN pulsar._restart_stream_backfill(job.stream, job.source);
    ELSIF chunk.sent IS NULL THEN
        -- The heap has been rewritten, so its rows have moved and may have new xids.  Start it again.
        part.filenode := pg_relation_filenode(part.heap);
        part.horizon := '0';
        part.blocks := pg_relation_size(part.heap) / current_setting('block_size')::int;
        part.next := '(0,1)';
    END IF;
    UPDATE pulsar._backfill_heaps
    SET (filenode, horizon, blocks, next) = (part.filenode, part.horizon, part.blocks, part.next)
    WHERE (source, server, topic, heap) = (job.source, job.server, job.topic, part.heap);
    PERFORM pulsar._write_pending();
    RETURN coalesce(chunk.sent, 0);
END $$;

-- A backfill keeps only a little ahead of shipping, so it neither fills the disk nor delays new changes.
CREATE FUNCTION pulsar._outbox_has_room(server text, topic text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_sort = off AS $$
DECLARE
    resolved record := pulsar._resolve_published_topic(server, topic);
BEGIN
    RETURN (SELECT count(*) < 5000 AND coalesce(sum(size), 0) < 8000000
            FROM (SELECT pg_column_size(o.data) AS size FROM ONLY pulsar._outbox o
                  WHERE (o.server, o.topic) = (resolved.server, resolved.topic)
                  ORDER BY o.generation, o.lsn LIMIT 5000) unsent);
END $$;

-- With check_function_bodies off it leaves out a stream that is being restored.
CREATE FUNCTION pulsar._follow_missed_tables() RETURNS void
    AS 'MODULE_PATHNAME', 'pulsar_sql_follow_missed_tables' LANGUAGE C SET check_function_bodies = off;

-- Adds the tables that have come while no event trigger fired.  Returns the milliseconds until another try, or NULL.
CREATE FUNCTION pulsar._catch_up_streams() RETURNS int
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pulsar._follow_missed_tables();
    RETURN NULL;
EXCEPTION WHEN OTHERS THEN
    RETURN 1000;  -- pulsar.status names the table meanwhile
END $$;

-- One transaction of the backfill process.  Returns the milliseconds to wait before the next, or NULL if no backfill is left.
CREATE FUNCTION pulsar._backfill_step() RETURNS int
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job pulsar._backfills;
    pause interval := '50 ms';
BEGIN
    -- A backfill is never put off for more than a second.  A later due_at means that the clock has been set back.
    SELECT * INTO job FROM pulsar._backfills WHERE due_at NOT BETWEEN clock_timestamp() AND clock_timestamp() + '1 s'
    ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN CASE WHEN EXISTS (SELECT FROM pulsar._backfills) THEN 50 ELSE pulsar._catch_up_streams() END;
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
            IF job.exact THEN
                pause := '1 s';  -- other writers queue behind each attempt
            END IF;
        WHEN OTHERS THEN
            job.sqlstate := SQLSTATE;
            job.error := SQLERRM;
            job.error_at := clock_timestamp();
            pause := '1 s';
    END;

    IF job.sent IS NULL THEN
        DELETE FROM pulsar._backfill_moves WHERE (source, server, topic) = (job.source, job.server, job.topic);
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

-- Deletes the backfills whose triggers have been dropped.
CREATE FUNCTION pulsar._drop_orphan_backfills() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM pulsar._backfills
    WHERE stream IS NULL AND (source, server, topic) NOT IN (SELECT source, server, topic FROM pulsar._streams);
    DELETE FROM pulsar._backfill_heaps
    WHERE (source, server, topic) NOT IN (SELECT source, server, topic FROM pulsar._backfills);
EXCEPTION WHEN serialization_failure THEN
    NULL;  -- the backfill is running, and will end when it finds its trigger gone
END $$;
