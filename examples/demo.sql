-- A topic of four partitions, and a subscription that keeps its messages until they are consumed.
SELECT pulsar.create_topic('orders', partitions => 4);
SELECT pulsar.create_subscription('orders', 'billing');

-- Each change to this table is published, keyed by customer, if and only if it commits.
CREATE TABLE orders (id bigint PRIMARY KEY, customer_id text, total numeric);
CREATE TRIGGER to_pulsar AFTER INSERT OR UPDATE OR DELETE ON orders
  FOR EACH ROW EXECUTE FUNCTION pulsar.publish_row('orders', 'key=customer_id');

INSERT INTO orders VALUES (1, 'ada', 9.50), (2, 'bob', 20.00), (3, 'ada', 4.25), (4, 'cyd', 13.00);

BEGIN;
INSERT INTO orders VALUES (5, 'eve', 1000000);
ROLLBACK;

-- The subscription's backlog is a table. Reading it changes nothing, and order 5 is not there.
CREATE FOREIGN TABLE billing (id bigint, total numeric, _key text, _partition int)
  SERVER pulsar OPTIONS (topic 'orders', subscription 'billing');
SELECT * FROM billing ORDER BY id;

-- Consuming moves the subscription's cursor in the same commit that stores the rows.
CREATE TABLE invoices (order_id bigint PRIMARY KEY, customer_id text, total numeric);
INSERT INTO invoices SELECT id, _key, total FROM pulsar.consume(NULL::billing, 1000);
SELECT * FROM invoices ORDER BY order_id;
SELECT count(*) AS backlog FROM billing;

-- What is moving, and what is not.
SELECT server, kind, topic, subscription, state, guarantee, backlog
  FROM pulsar.status ORDER BY server, kind;
