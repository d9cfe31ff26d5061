# A consumer whose snapshot cannot see the commit of the one before it

setup
{
  CREATE FOREIGN TABLE snapshots (n int) SERVER pulsar OPTIONS (topic 'snapshots', subscription 'main');
  DO $$
  BEGIN
    PERFORM pulsar.create_subscription('snapshots', 'main', if_not_exists => true);
    PERFORM pulsar.publish('snapshots', json_build_object('n', n)) FROM generate_series(1, 4) n;
  END
  $$;
}

teardown
{
  DELETE FROM snapshots;
  DROP FOREIGN TABLE snapshots;
}

session a
step a_begin      { BEGIN; }
step a_serial     { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step a_consume    { SELECT * FROM pulsar.consume(NULL::snapshots, 2); }
step a_lock       { DO $$ BEGIN PERFORM pg_advisory_xact_lock(1); END $$; }
step a_publish    { DO $$ BEGIN PERFORM pulsar.publish('snapshots', json_build_object('n', 5)); END $$; }
step a_commit     { COMMIT; }
step a_rollback   { ROLLBACK; }

session b
# Each takes its snapshot at once.
step b_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; DO $$ BEGIN END $$; }
step b_serial     { BEGIN ISOLATION LEVEL SERIALIZABLE; DO $$ BEGIN END $$; }
step b_consume    { SELECT * FROM pulsar.consume(NULL::snapshots); }
# Takes the statement's snapshot, and then waits for the other transaction.
step b_stalled    { SELECT * FROM pulsar.consume(NULL::snapshots, 9 + length(pg_advisory_xact_lock(1)::text)); }
step b_select     { SELECT * FROM snapshots ORDER BY n; }
step b_publish    { DO $$ BEGIN PERFORM pulsar.publish('snapshots', json_build_object('n', 6)); END $$; }
step b_commit     { COMMIT; }

# READ COMMITTED comes back short, and its next statement goes on.
permutation a_begin a_consume a_lock b_stalled a_commit b_consume

# Higher levels fail, and a retry gets the rest.
permutation b_repeatable a_consume b_consume b_commit b_repeatable b_consume b_commit
permutation b_serial a_consume b_consume b_commit b_serial b_consume b_commit
permutation a_begin a_consume b_repeatable a_commit b_consume b_commit b_select

# A consumer that rolled back is no conflict.
permutation b_repeatable a_begin a_consume a_rollback b_consume b_commit b_select

# Nor is a publisher, and the topic is not under the snapshot.
permutation b_repeatable b_select a_publish b_select b_consume b_commit b_select
permutation a_serial b_serial a_publish b_publish a_consume a_commit b_commit b_select
