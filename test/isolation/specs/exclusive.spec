# Two consumers of one exclusive subscription

setup
{
  CREATE FOREIGN TABLE exclusive (n int) SERVER pulsar OPTIONS (topic 'exclusive', subscription 'main');
  DO $$
  BEGIN
    PERFORM pulsar.create_subscription('exclusive', 'main', if_not_exists => true);
    PERFORM pulsar.publish('exclusive', json_build_object('n', n)) FROM generate_series(1, 4) n;
  END
  $$;
}

teardown
{
  DELETE FROM exclusive;
  DROP FOREIGN TABLE exclusive;
}

session a
setup           { BEGIN; }
step a_consume  { SELECT * FROM pulsar.consume(NULL::exclusive, 2); }
step a_drain    { SELECT * FROM pulsar.consume(NULL::exclusive); }
step a_save     { SAVEPOINT s; }
step a_undo     { ROLLBACK TO s; }
step a_publish  { DO $$ BEGIN PERFORM pulsar.publish('exclusive', json_build_object('n', 5)); END $$; }
step a_commit   { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_consume  { SELECT * FROM pulsar.consume(NULL::exclusive); }
step b_brief    { SELECT * FROM pulsar.consume(NULL::exclusive, wait => '50 ms'); }
step b_wait     { SELECT * FROM pulsar.consume(NULL::exclusive, wait => '1 min'); }
step b_select   { SELECT * FROM exclusive ORDER BY n; }

# While one holds messages the other is refused, but can still look.
permutation a_consume b_consume b_brief b_select a_commit b_select b_consume
permutation a_drain b_consume a_rollback b_consume

# A savepoint frees its own messages, and the subscription if those were all.
permutation a_save a_consume a_undo b_consume a_commit
permutation a_consume a_save a_drain a_undo b_consume a_commit b_consume

# A transaction that got nothing holds nothing.
permutation b_consume a_consume b_consume a_commit

# A wait ends at a rollback, or at a publisher's commit.  It is not on a lock, so it is marked.
permutation a_consume b_wait(*) a_rollback
permutation b_consume a_publish b_wait(*) a_commit
