# Two transactions on a failover subscription: the second gets nothing of a partition that is held

setup
{
  CREATE FOREIGN TABLE two_failover (n int) SERVER pulsar OPTIONS (topic 'two_failover', subscription 'main');
  DO $$
  BEGIN
    PERFORM pulsar.create_subscription('two_failover', 'main', 'failover', if_not_exists => true);
    PERFORM pulsar.publish('two_failover', json_build_object('n', n), key => n % 2) FROM generate_series(1, 4) n;
  END
  $$;
}

teardown
{
  DELETE FROM two_failover;
  DROP FOREIGN TABLE two_failover;
}

session a
step a_begin      { BEGIN; }
step a_serial     { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step a_one        { SELECT * FROM pulsar.consume(NULL::two_failover, 1); }
step a_savepoint  { SAVEPOINT s; }
step a_undo       { ROLLBACK TO s; }
step a_lock       { DO $$ BEGIN PERFORM pg_advisory_xact_lock(1); END $$; }
step a_commit     { COMMIT; }
step a_rollback   { ROLLBACK; }

session b
step b_begin      { BEGIN; }
step b_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; DO $$ BEGIN END $$; }
step b_serial     { BEGIN ISOLATION LEVEL SERIALIZABLE; DO $$ BEGIN END $$; }
step b_all        { SELECT * FROM pulsar.consume(NULL::two_failover); }
# Takes the statement's snapshot, and then waits for the other transaction.
step b_stalled    { SELECT * FROM pulsar.consume(NULL::two_failover, 9 + length(pg_advisory_xact_lock(1)::text)); }
step b_seek       { SELECT pulsar.seek('two_failover', 'main', 'infinity'); }
step b_left       { SELECT * FROM two_failover ORDER BY n; }
step b_commit     { COMMIT; }

# Either may commit first, or roll back.
permutation a_begin a_one b_begin b_all b_commit b_left a_commit b_all
permutation a_begin a_one b_begin b_all a_rollback b_all b_commit b_left

# A savepoint gives back only its own.
permutation a_begin a_one a_savepoint a_one a_undo b_all a_commit b_all
permutation a_begin a_savepoint a_one a_undo b_all a_commit

# Behind a commit that the snapshot cannot see, at each level
permutation a_begin a_one a_lock b_stalled a_commit b_all
permutation b_repeatable a_one b_all b_all b_commit b_all
permutation a_serial b_serial a_one b_all a_commit b_all b_commit b_all

# A seek waits for the holders.
permutation a_begin a_one b_seek a_rollback b_all
