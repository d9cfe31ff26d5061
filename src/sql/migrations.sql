-- Topics and subscriptions that have migrated to another cluster; see src/tables/migration.h.

-- A replayed dead letter is consumed under its message id.  So those of another cluster get ids that no cluster issues, lest
-- their replay acknowledge a message of this one.  So do scheduled messages.  A NULL partition stands for all.
CREATE FUNCTION pulsar._renumber_dead_letters(server text, topic text, subscription text, partition int) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    UPDATE pulsar._dead_letters d SET ledger = 0, entry = 1000000000 + id
    WHERE (d.server, d.topic, d.subscription, d.partition) = ($1, $2, $3, coalesce($4, d.partition));
    UPDATE pulsar._scheduled m SET ledger = 0, entry = 1000000000 + renumbered.id
    FROM (SELECT o.ctid AS row, pg_catalog.nextval('pulsar._dead_letter_ids') AS id
          FROM pulsar._schedules s JOIN pulsar._scheduled o ON o.schedule = s.id
          WHERE (s.server, s.topic, s.subscription, s.partition) = ($1, $2, $3, coalesce($4, s.partition))
          ORDER BY o.schedule, o.ledger, o.entry, o.index) renumbered
    WHERE m.ctid = renumbered.row;
END;

-- Moves the scheduled messages of a partition that no longer exists to another schedule.
CREATE FUNCTION pulsar._merge_schedule(server text, topic text, subscription text, partition int, into_id bigint) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
    SELECT pulsar._renumber_dead_letters($1, $2, $3, $4);
    WITH gone AS (DELETE FROM pulsar._schedules s WHERE (s.server, s.topic, s.subscription, s.partition) = ($1, $2, $3, $4) RETURNING id),
         schemas AS (DELETE FROM pulsar._schedule_schemas WHERE schedule = (TABLE gone) RETURNING id, schema),
         moved AS (INSERT INTO pulsar._schedule_schemas SELECT $5, id, schema FROM schemas ON CONFLICT DO NOTHING)
    UPDATE pulsar._scheduled SET schedule = $5 WHERE schedule = (TABLE gone);
    UPDATE pulsar._schedules SET due_from = 0 WHERE id = $5;
END;

CREATE FUNCTION pulsar._record_migration(server text, topic text, subscription text, server_url text, url text,
                                         partitions int) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    INSERT INTO pulsar._migrations VALUES ($1, $2, $3, $4, $5, $6)
    ON CONFLICT ON CONSTRAINT _migrations_pkey DO UPDATE SET server_url = $4, url = $5, partitions = $6;
    DELETE FROM pulsar._tails t WHERE (t.server, t.topic, '') = ($1, $2, $3);
    DELETE FROM pulsar._cursors c WHERE (c.server, c.topic, c.subscription) = ($1, $2, $3);
    DELETE FROM pulsar._cursor_bitmaps c WHERE (c.server, c.topic, c.subscription) = ($1, $2, $3);
    DELETE FROM pulsar._redeliveries r WHERE (r.server, r.topic, r.subscription) = ($1, $2, $3);
    DELETE FROM pulsar._backlogs b WHERE (b.server, b.topic, b.subscription) = ($1, $2, $3);
    SELECT pulsar._renumber_dead_letters($1, $2, $3, NULL);
END;

-- What pulsar.status says of the migrations that count.
CREATE VIEW pulsar._migration_warnings AS
SELECT m.server, m.topic, m.subscription, 'migrated to ' || m.url || ' (nothing is lost)' AS warning
FROM pulsar._migrations m JOIN pulsar._servers s ON s.server = m.server AND s.options->>'url' = m.server_url;
