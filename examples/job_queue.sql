-- A job queue.  A job is queued if and only if the transaction that asks for it commits, and its
-- work commits together with its removal from the queue.  Run it with psql, on either engine.

CREATE EXTENSION IF NOT EXISTS pulsar;

CREATE TABLE users (id int PRIMARY KEY, email text NOT NULL);
CREATE TABLE mail (recipient text NOT NULL, subject text NOT NULL);

-- On a shared subscription, a job that waits for its next try holds up no other.
SELECT pulsar.create_subscription('jobs', 'workers', type => 'shared',
                                  policies => '{"max_redeliveries": 2, "backoff": "100 ms"}');
CREATE FOREIGN TABLE jobs (user_id int, subject text)
  SERVER pulsar OPTIONS (topic 'jobs', subscription 'workers');

CREATE FUNCTION run_jobs(batch jobs[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  job jobs;
BEGIN
  FOREACH job IN ARRAY batch LOOP
    INSERT INTO mail SELECT email, job.subject FROM users WHERE id = job.user_id;
    IF NOT FOUND THEN
      RAISE 'there is no user %', job.user_id;
    END IF;
  END LOOP;
END $$;

-- Two pipes work side by side, one job at a time each.
SELECT pulsar.create_pipe('worker ' || n, 'jobs', handler => 'run_jobs', batch_size => 1)
FROM generate_series(1, 2) n;

BEGIN;
INSERT INTO users VALUES (1, 'ada@example.com');
SELECT pulsar.publish('jobs', '{"user_id": 1, "subject": "Welcome"}');
SELECT pulsar.publish('jobs', '{"user_id": 1, "subject": "How is it going?"}',
                      deliver_at => now() + interval '1 s');
COMMIT;

BEGIN;
SELECT pulsar.publish('jobs', '{"user_id": 1, "subject": "Never sent"}');
ROLLBACK;

-- This one fails three times, and becomes a dead letter.
SELECT pulsar.publish('jobs', '{"user_id": 2, "subject": "Welcome"}');

-- In a moment:
--   TABLE mail;
--   SELECT id, (message).value, error FROM pulsar.dead_letters;
-- And to run the failed job again:
--   INSERT INTO users VALUES (2, 'grace@example.com');
--   SELECT pulsar.replay_dead_letter(id) FROM pulsar.dead_letters;
