# Two transactions on a key_shared subscription, where 1 and 3 share a key, and so do 2 and 4

setup
{
  CREATE FOREIGN TABLE two_key_shared (n int) SERVER pulsar OPTIONS (topic 'two_key_shared', subscription 'main');
  DO $$
  BEGIN
    PERFORM pulsar.create_subscription('two_key_shared', 'main', 'key_shared', if_not_exists => true);
    PERFORM pulsar.publish('two_key_shared', json_build_object('n', n), key => n % 2) FROM generate_series(1, 4) n;
  END
  $$;
}

teardown
{
  DELETE FROM two_key_shared;
  DROP FOREIGN TABLE two_key_shared;
}

session a
step a_begin      { BEGIN; }
step a_serial     { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step a_one        { SELECT * FROM pulsar.consume(NULL::two_key_shared, 1); }
step a_savepoint  { SAVEPOINT s; }
step a_undo       { ROLLBACK TO s; }
step a_lock       { DO $$ BEGIN PERFORM pg_advisory_xact_lock(1); END $$; }
step a_commit     { COMMIT; }
step a_rollback   { ROLLBACK; }

session b
step b_begin      { BEGIN; }
step b_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; DO $$ BEGIN END $$; }
step b_serial     { BEGIN ISOLATION LEVEL SERIALIZABLE; DO $$ BEGIN END $$; }
step b_all        { SELECT * FROM pulsar.consume(NULL::two_key_shared); }
# Takes the statement's snapshot, and then waits for the other transaction.
step b_stalled    { SELECT * FROM pulsar.consume(NULL::two_key_shared, 9 + length(pg_advisory_xact_lock(1)::text)); }
step b_seek       { SELECT pulsar.seek('two_key_shared', 'main', 'infinity'); }
step b_left       { SELECT * FROM two_key_shared ORDER BY n; }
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
