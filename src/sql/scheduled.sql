-- Scheduled messages: those whose deliver_at has yet to come.

-- How many messages each subscription has in its schedules, and when the first is due; see src/tables/scheduled.h.
CREATE VIEW pulsar._schedule_totals AS
SELECT server, topic, subscription, sum((SELECT count(*) FROM pulsar._scheduled m WHERE m.schedule = s.id))::bigint AS messages,
       pg_catalog.to_timestamp(least(min((SELECT min(due) FROM pulsar._scheduled m WHERE m.schedule = s.id AND due >= due_from)),
                                     1e15) / 1000.0)
           AS first_due
FROM pulsar._schedules s GROUP BY server, topic, subscription;

CREATE FUNCTION pulsar._count_scheduled(server text, topic text, subscription text) RETURNS bigint LANGUAGE sql STABLE
RETURN coalesce((SELECT t.messages FROM pulsar._schedule_totals t WHERE (t.server, t.topic, t.subscription) = ($1, $2, $3)), 0);

CREATE FUNCTION pulsar._read_scheduled(server text, topic text, subscription text, key text) RETURNS SETOF pulsar.message
    AS 'MODULE_PATHNAME', 'pulsar_read_scheduled' LANGUAGE C;

CREATE FUNCTION pulsar._cancel_scheduled(server text, topic text, subscription text, key text, message_id text)
    RETURNS TABLE (id text) AS 'MODULE_PATHNAME', 'pulsar_cancel_scheduled' LANGUAGE C;

-- The one subscription or, for NULL, all that this database has of the topic.  Raises an error if there is none.
CREATE FUNCTION pulsar._own_subscriptions(target pulsar._target, name text) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    names text[] := ARRAY[name];
BEGIN
    IF name IS NULL THEN
        names := ARRAY(
            SELECT s.subscription FROM pulsar._subscriptions s
            WHERE s.server = target.server AND pulsar._scope_matches(s.topic, target.topic, s.subscription)
            UNION
            SELECT c.subscription FROM pulsar._cursors c WHERE (c.server, c.topic) = (target.server, target.topic)
            ORDER BY 1);
    END IF;
    IF names = '{}' THEN
        RAISE undefined_object USING MESSAGE = format('topic "%s" has no subscription in this database', target.topic);
    END IF;
    RETURN names;
END $$;

CREATE FUNCTION pulsar.scheduled(topic text, subscription text = NULL, key text = NULL, server text = NULL)
RETURNS SETOF pulsar.message LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pulsar._target := pulsar._resolve(server, pulsar._require('topic', topic), false);
BEGIN
    PERFORM pulsar._authorize('read', target.server, target.topic, subscription);
    RETURN QUERY
    SELECT DISTINCT ON (m.deliver_at, m.partition, m.position) m.*
    FROM unnest(pulsar._own_subscriptions(target, subscription)) own (name),
         pulsar._read_scheduled(target.server, target.topic, own.name, $3) m
    ORDER BY m.deliver_at, m.partition, m.position;
END $$;
COMMENT ON FUNCTION pulsar.scheduled IS 'Lists the messages that are not yet due, the soonest first';

CREATE FUNCTION pulsar.cancel_scheduled(topic text, subscription text = NULL, key text = NULL, message_id text = NULL,
                                        server text = NULL) RETURNS bigint
LANGUAGE pulsar SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target pulsar._target := pulsar._resolve(server, pulsar._require('topic', topic), false);
BEGIN
    PERFORM pulsar._authorize('consume, manage', target.server, target.topic, subscription);
    IF (key IS NULL) = (message_id IS NULL) THEN
        RAISE invalid_parameter_value USING MESSAGE = 'pulsar.cancel_scheduled() needs either "key" or "message_id"';
    END IF;
    RETURN (SELECT count(DISTINCT cancelled.id)
            FROM unnest(pulsar._own_subscriptions(target, subscription)) own (name),
                 pulsar._cancel_scheduled(target.server, target.topic, own.name, key, message_id) cancelled);
END $$;
COMMENT ON FUNCTION pulsar.cancel_scheduled IS 'Acknowledges messages that are not yet due at commit, and says how many';
