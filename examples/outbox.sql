-- An application's outbox table, published with no relay.
SELECT pulsar.create_subscription('events-order', 'shipping');
SELECT pulsar.create_subscription('events-customer', 'mailing');

CREATE TABLE outbox (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  kind text NOT NULL,
  entity_id text NOT NULL,
  type text NOT NULL,
  body jsonb,
  created_at timestamptz DEFAULT now());

-- Each kind has its topic, and each entity's events stay in order.
CREATE TRIGGER to_pulsar AFTER INSERT ON outbox FOR EACH ROW
  EXECUTE FUNCTION pulsar.publish_row(
    'events-{kind}', 'key=entity_id', 'payload=body', 'properties=id,type', 'event_time=created_at');

BEGIN;
INSERT INTO outbox (kind, entity_id, type, body) VALUES
  ('customer', 'ada', 'Registered', '{"email": "ada@example.com"}'),
  ('order', '17', 'Placed', '{"total": 9.50}'),
  ('order', '17', 'Paid', '{"method": "card"}');
DELETE FROM outbox;  -- the messages no longer need their rows
COMMIT;

BEGIN;
INSERT INTO outbox (kind, entity_id, type) VALUES ('order', '17', 'Cancelled');
ROLLBACK;

SELECT key, properties->>'type' AS type, value FROM pulsar.read('events-order', 'shipping');
