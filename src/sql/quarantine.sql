-- Keeping a restored or copied database away from its origin's clusters.
--
-- A cluster is quarantined while _homes has a row for it that names another database.  A template's copy
-- and a dump's data bring such rows.  DDL brings none, so each cluster's server also has the option
-- "created_in", which a dump of the schema carries, and from which _record_servers() makes the row.

CREATE VIEW pulsar._this_database AS
    SELECT i.id AS installation, d.oid AS database, i.id || '/' || d.oid AS created_in
    FROM pulsar._installation i, pg_catalog.pg_database d WHERE d.datname = pg_catalog.current_database();

-- The test that the C code applies before it connects; see src/tables/quarantine.c.
CREATE FUNCTION pulsar._is_this_database(installation uuid, database oid) RETURNS boolean
    AS 'MODULE_PATHNAME', 'pulsar_sql_is_this_database' LANGUAGE C STRICT STABLE;

-- The clusters that are quarantined, with the URLs that they had where they came from.
CREATE VIEW pulsar._quarantined AS
    SELECT server, url FROM pulsar._homes WHERE NOT pulsar._is_this_database(installation, database);

CREATE FUNCTION pulsar._set_created_in(server pulsar._servers, value text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('ALTER SERVER %I OPTIONS (%s created_in %L)', server.server,
                   CASE WHEN server.options ? 'created_in' THEN 'SET' ELSE 'ADD' END, value);
END $$;

-- Brings _homes up to date with the servers.  A later server of the same name inherits no grant, migration or home.
CREATE FUNCTION pulsar._record_servers() RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    here pulsar._this_database := (SELECT h FROM pulsar._this_database h);
    unmarked pulsar._servers;
    moved text[] := ARRAY(SELECT h.server FROM pulsar._homes h LEFT JOIN pulsar._servers s USING (server)
                          WHERE (h.installation, h.database) = (here.installation, here.database)
                            AND h.url IS DISTINCT FROM s.options->>'url');
BEGIN
    -- Another URL may be another cluster's, so its limit and its schemas must be learned again.
    DELETE FROM pulsar._server_limits WHERE server = ANY (moved);
    DELETE FROM pulsar._schemas WHERE server = ANY (moved);

    PERFORM pulsar._forget_moves(ARRAY[name])
    FROM (SELECT source FROM pulsar._moves UNION SELECT target FROM pulsar._moves) named (name)
    WHERE name <> 'embedded' AND name NOT IN (SELECT server FROM pulsar._servers);
    DELETE FROM pulsar._homes WHERE server NOT IN (SELECT server FROM pulsar._servers);
    DELETE FROM pulsar._grants WHERE server <> 'embedded' AND server NOT IN (SELECT server FROM pulsar._servers);

    -- This runs for the servers of every wrapper, so it must not lock a row that is already right.
    INSERT INTO pulsar._homes
    SELECT server, here.installation, here.database, options->>'url', options->>'admin_url' FROM pulsar._servers WHERE is_cluster
    EXCEPT TABLE pulsar._homes
    ON CONFLICT (server, installation, database) DO UPDATE SET url = excluded.url, admin_url = excluded.admin_url;

    -- The key is random, so that it cannot collide with the rows that a dump's data will bring.
    INSERT INTO pulsar._homes
    SELECT server, gen_random_uuid(), 0, options->>'url', options->>'admin_url' FROM pulsar._servers
    WHERE is_cluster AND options->>'created_in' <> here.created_in AND server NOT IN (SELECT server FROM pulsar._quarantined);

    -- ALTER SERVER calls this function again, so one is taken at a time.
    LOOP
        SELECT * INTO unmarked FROM pulsar._servers WHERE is_cluster AND NOT options ? 'created_in';
        EXIT WHEN NOT FOUND;
        PERFORM pulsar._set_created_in(unmarked, CASE WHEN unmarked.server IN (SELECT server FROM pulsar._quarantined)
                                                      THEN 'unknown' ELSE here.created_in END);
    END LOOP;
END $$;

-- Each host:port of a broker URL.
CREATE FUNCTION pulsar._hosts_of(url text) RETURNS text[] LANGUAGE sql IMMUTABLE STRICT
RETURN ARRAY(SELECT host || CASE WHEN host ~ ':[0-9]+$' THEN '' WHEN url ~* '^[a-z]*[+]ssl' THEN ':6651' ELSE ':6650' END
             FROM pg_catalog.regexp_split_to_table(pg_catalog.lower(pg_catalog.split_part(url, '/', 3)), ' *, *') host);

CREATE FUNCTION pulsar.adopt(mode text) RETURNS void LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    chosen text := pulsar._choose('mode', mode, '{successor,copy,embedded}');
    servers text[];
    partition_counts jsonb;
    unchanged text;
BEGIN
    PERFORM pulsar._record_servers();  -- in case a restore ran with event triggers off
    PERFORM FROM pulsar._quarantined FOR UPDATE;  -- a concurrent call then finds nothing left to do
    servers := ARRAY(SELECT DISTINCT server FROM pulsar._quarantined);
    PERFORM pulsar._authorize('owner', server) FROM unnest(coalesce(nullif(servers, '{}'), '{embedded}')) server;
    PERFORM pulsar._resolve('embedded');
    IF chosen = 'embedded' THEN
        PERFORM pulsar._authorize('owner', 'embedded');
        -- A subscription that another tool has created is known only by its cursor.
        INSERT INTO pulsar._subscriptions SELECT server, topic, subscription FROM pulsar._cursors c
        WHERE server = ANY (servers) AND (server, subscription) NOT IN (SELECT server, subscription FROM pulsar._pattern_subscriptions)
        ON CONFLICT DO NOTHING;
        SELECT jsonb_object_agg(topic, count) INTO partition_counts
        FROM (SELECT topic, max(partition) + 1 AS count
              FROM (SELECT server, topic, partition FROM pulsar._cursors
                    UNION ALL SELECT server, topic, partition FROM pulsar._dead_letters
                    UNION ALL SELECT server, topic, partitions - 1 FROM pulsar._claims
                    UNION ALL SELECT server, topic, -1 FROM pulsar._outbox) known
              WHERE server = ANY (servers) GROUP BY topic) counts;
    END IF;
    IF chosen <> 'successor' THEN
        PERFORM pulsar._require_read_committed('adopt');
        SELECT s.server INTO unchanged FROM pulsar._servers s
        WHERE s.server = ANY (servers) AND chosen = 'copy'
          AND pulsar._hosts_of(s.options->>'url') && ARRAY(SELECT unnest(pulsar._hosts_of(url)) FROM pulsar._quarantined);
        IF FOUND THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('server "%s" still has the URL of the database that this is a copy of', unchanged),
                HINT = 'Point it at another cluster with pulsar.connect(), or drop it.';
        END IF;
        PERFORM pulsar._discard(server, topic)
        FROM (SELECT DISTINCT server, topic FROM pulsar._outbox WHERE server = ANY (servers)) unsent;
        PERFORM pulsar._detach_subscription(server, topic, subscription)
        FROM (SELECT server, topic, subscription FROM pulsar._cursors
              UNION SELECT server, topic, subscription FROM pulsar._redeliveries) consumed WHERE server = ANY (servers);
        DELETE FROM pulsar._cursors WHERE server = ANY (servers);
        DELETE FROM pulsar._cursor_bitmaps WHERE server = ANY (servers);
        DELETE FROM pulsar._redeliveries WHERE server = ANY (servers);
        WITH gone AS (DELETE FROM pulsar._schedules WHERE server = ANY (servers) RETURNING id),
             schemas AS (DELETE FROM pulsar._schedule_schemas WHERE schedule = ANY (ARRAY(TABLE gone)))
        DELETE FROM pulsar._scheduled WHERE schedule = ANY (ARRAY(TABLE gone));
        PERFORM pulsar._embed_cluster(server, coalesce(partition_counts, '{}')) FROM unnest(servers) server WHERE chosen = 'embedded';
        PERFORM pulsar._forget_moves(servers);
        DELETE FROM pulsar._notices WHERE server = ANY (servers);
    END IF;
    PERFORM pulsar._cover_claims();
    PERFORM pulsar._set_created_in(s, h.created_in)
    FROM pulsar._servers s, pulsar._this_database h WHERE s.server = ANY (servers) AND s.is_cluster;
    DELETE FROM pulsar._homes WHERE server = ANY (servers);
    PERFORM pulsar._record_servers();
END $$;
COMMENT ON FUNCTION pulsar.adopt IS 'Lets a restored or copied database reach its clusters, or do without them';
