# DELETE beside consume and beside another DELETE: no message goes to both.

setup
{
  CREATE FOREIGN TABLE contested (n int) SERVER pulsar OPTIONS (topic 'contested', subscription 'main');
  DO $$
  BEGIN
    PERFORM pulsar.create_subscription('contested', 'main', if_not_exists => true);
    PERFORM pulsar.publish('contested', json_build_object('n', n)) FROM generate_series(1, 5) n;
  END
  $$;
}

teardown
{
  DELETE FROM contested;
  DROP FOREIGN TABLE contested;
}

session a
setup           { BEGIN; }
step a_consume  { SELECT * FROM pulsar.consume(NULL::contested, 2); }
step a_delete   { DELETE FROM contested WHERE n IN (2, 3) RETURNING n; }
step a_lock     { DO $$ BEGIN PERFORM pg_advisory_xact_lock(1); END $$; }
step a_commit   { COMMIT; }
step a_rollback { ROLLBACK; }

session b
setup           { BEGIN; }
step b_delete   { DELETE FROM contested WHERE n < 5 RETURNING n; }
# Waits for the other transaction after its scan has read the first message.
step b_stalled  { DELETE FROM contested WHERE pg_advisory_xact_lock(1) IS NOT NULL RETURNING n; }
step b_fourth   { DELETE FROM contested WHERE n = 4 RETURNING n; }
step b_consume  { SELECT * FROM pulsar.consume(NULL::contested); }
step b_commit   { COMMIT; }
step b_rollback { ROLLBACK; }

session reader
step backlog    { SELECT * FROM contested ORDER BY n; }

# DELETE skips what another transaction holds, and each one's outcome is its own.
permutation a_consume b_delete backlog a_commit b_commit backlog
permutation a_consume b_delete b_commit a_rollback backlog
permutation a_consume b_delete a_commit b_rollback backlog
permutation a_delete b_delete a_rollback b_delete b_commit backlog

# What DELETE holds keeps a consumer out, as what consume holds does.
permutation a_delete b_consume b_rollback a_commit backlog
permutation a_delete a_commit b_consume b_commit backlog

# One that has begun goes on, but not past what a DELETE may yet give back.
permutation a_consume b_fourth a_consume b_rollback a_consume a_commit backlog

# Messages that are consumed after a DELETE has read them are not reported again.
permutation a_lock b_stalled a_consume a_commit b_commit backlog
permutation a_lock b_stalled a_consume a_rollback b_commit backlog
