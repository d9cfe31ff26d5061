# Concurrent publishers: none waits for another, none is passed over, and causes precede effects.

setup
{
  CREATE FOREIGN TABLE commit_order (_op text, _key text, _payload text)
    SERVER pulsar OPTIONS (topic 'commit_order', subscription 'main');
  CREATE TABLE commit_order_rows (id int PRIMARY KEY, writer text);
  INSERT INTO commit_order_rows VALUES (1, NULL), (2, NULL);
  CREATE TRIGGER publish AFTER INSERT OR UPDATE OR DELETE ON commit_order_rows
    FOR EACH ROW EXECUTE FUNCTION pulsar.publish_row('commit_order');
  DO $$ BEGIN PERFORM pulsar.create_subscription('commit_order', 'main', if_not_exists => true); END $$;
}

teardown
{
  DROP TABLE commit_order_rows;
  DROP FOREIGN TABLE commit_order;
}

session a
setup           { BEGIN; }
step a_other    { UPDATE commit_order_rows SET writer = 'a' WHERE id = 2; }
step a_update   { UPDATE commit_order_rows SET writer = 'a' WHERE id = 1; }
# Over 1 MB, so all that it has published goes to the outbox before the commit.
step a_spill    { DO $$ BEGIN PERFORM pulsar.publish('commit_order', repeat('x', 1100000), 'spill'); END $$; }
step a_commit   { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_update   { UPDATE commit_order_rows SET writer = 'b' WHERE id = 1; }
step b_delete   { DELETE FROM commit_order_rows WHERE id = 1; }

session reader
step consume    { SELECT _op, _key, left(_payload, 21) AS payload FROM pulsar.consume(NULL::commit_order); }

# The later publisher commits first and is consumed.  The earlier still arrives.
permutation a_other b_update consume a_commit consume
permutation a_other a_spill b_update consume a_commit consume
permutation a_other a_spill b_update a_rollback consume

# Changes of one row arrive in the order of their commits, whichever transaction began first.
permutation a_update b_delete a_commit consume
permutation a_update b_update a_rollback consume
permutation a_other b_update a_update a_commit consume
permutation a_other a_spill consume b_update consume a_update a_commit consume
