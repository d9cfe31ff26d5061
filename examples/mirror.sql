-- A copy of a table that keeps itself up to date. The two halves can run in different databases,
-- once both have called pulsar.connect() with the same cluster.

-- The source. The subscription comes first, so that the topic keeps every message for it.
CREATE TABLE accounts (id bigint PRIMARY KEY, owner text, balance numeric);
INSERT INTO accounts VALUES (1, 'ada', 100), (2, 'bob', 50), (3, 'cyd', 0);

SELECT pulsar.create_topic('accounts', partitions => 4);
SELECT pulsar.create_subscription('accounts', 'copy');
SELECT pulsar.publish_table('accounts', 'accounts', backfill => true);

UPDATE accounts SET balance = balance - 30 WHERE id = 1;
UPDATE accounts SET id = 20 WHERE id = 2;
DELETE FROM accounts WHERE id = 3;

-- The copy.
CREATE TABLE accounts_copy (id bigint PRIMARY KEY, owner text, balance numeric);
CREATE FOREIGN TABLE account_changes (id bigint, owner text, balance numeric)
  SERVER pulsar OPTIONS (topic 'accounts', subscription 'copy');
SELECT pulsar.create_pipe('copy_accounts', 'account_changes', target => 'accounts_copy', mode => 'mirror');

-- Only to show the result: wait until all is sent, and then until all is consumed.
SELECT pulsar.flush();
DO $$ BEGIN
  WHILE EXISTS (SELECT FROM account_changes) LOOP
    PERFORM pg_sleep(0.05);
  END LOOP;
END $$;
SELECT * FROM accounts_copy ORDER BY id;
