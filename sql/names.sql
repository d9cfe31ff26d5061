-- The names of topics, subscriptions, namespaces and tenants
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never

-- Three spellings of one topic, which is shown in full
SELECT pulsar.create_subscription('names', 'keep');
SELECT count(pulsar.publish(name, name))
  FROM unnest('{names,public/default/names,persistent://public/default/names}'::text[]) name;
CREATE FOREIGN TABLE names (_topic text, _payload text, _position numeric)
  SERVER pulsar OPTIONS (topic 'public/default/names');
SELECT _topic, _payload FROM names ORDER BY _position;
SELECT pulsar.create_topic('persistent://public/default/names'); \echo :SQLSTATE

-- Names that need quoting somewhere on their way, each as a topic and as its subscription
CREATE FUNCTION pg_temp.round_trip(name text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('ALTER FOREIGN TABLE names OPTIONS (SET topic %L, SET subscription %1$L)', name);
  RETURN (SELECT array_agg(_topic || ' ' || _payload) FROM names)
         = ARRAY['persistent://public/default/' || name || ' ' || name];
END
$$;
ALTER FOREIGN TABLE names OPTIONS (subscription 'keep');
CREATE TEMP TABLE odd (n serial, name text);
INSERT INTO odd (name) VALUES ('NAMES'), ('names a b'), ('names+a'), ('names%2Fa'), ('names?a#b&c;d'),
  ('names''"{}'), (U&'names\00E9\+01F600'), ('names-partition'), (rpad('names', 255, 'x'));
SELECT bool_and(pulsar.create_topic(name) AND pulsar.create_subscription(name, name)) FROM odd;
SELECT count(pulsar.publish(name, name)) FROM odd;
SELECT n, pg_temp.round_trip(name) FROM odd ORDER BY n;

-- A partition can be read, but not published to, subscribed to or created.
SELECT pulsar.create_topic('names_split', 2), pulsar.create_subscription('names_split', 'keep');
SELECT pulsar.publish('names_split', 'even', 'b'), pulsar.publish('names_split', 'odd', 'a') \gset
ALTER FOREIGN TABLE names OPTIONS (SET topic 'names_split-partition-1', DROP subscription);
SELECT _topic, _payload FROM names;
INSERT INTO names (_payload) VALUES ('x'); \echo :SQLSTATE
ALTER FOREIGN TABLE names OPTIONS (subscription 'keep'); \echo :SQLSTATE
SELECT pulsar.publish('names_split-partition-1', 'x'); \echo :SQLSTATE
SELECT pulsar.create_subscription('names_split-partition-1', 'one'); \echo :SQLSTATE
SELECT pulsar.create_topic('names_split-partition-2'); \echo :SQLSTATE
ALTER FOREIGN TABLE names OPTIONS (SET topic 'names_split-partition-2');
SELECT _payload FROM names; \echo :SQLSTATE

-- Bad names
CREATE FUNCTION pg_temp.refusal(call text, name text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE 'SELECT pulsar.' || call USING name;
  RETURN 'accepted';
EXCEPTION WHEN OTHERS THEN
  RETURN SQLSTATE || ' ' || regexp_replace(translate(SQLERRM, E'\t', '^'), 'x{20,}', 'x...');
END
$$;
SELECT pg_temp.refusal('publish($1, 1)', name) FROM unnest(ARRAY[
  NULL, '', 'a/b', 'a/b/c/d', 'a//c', 'a/b/', 'persistent://a', 'http://a/b/c', 'a b/c/d', '..',
  ' a', 'a ', E'a\tb', 'a\b', 'a,b', '~a', 'a-partition-', 'a-partition-01', 'a-partition-1x',
  repeat('x', 256)]) name;
SELECT pg_temp.refusal($$create_subscription('names', $1)$$, name) FROM unnest(ARRAY[
  NULL, '', 'a/b', '.', ' a', 'a\b', '__compaction', 'pulsar.dedup', repeat('x', 256)]) name;
SELECT pg_temp.refusal('create_namespace($1)', name) FROM unnest(ARRAY[
  NULL, 'public', 'public/', 'public/a/b', 'public/a b', 'public/..']) name;
SELECT pg_temp.refusal('create_tenant($1)', name) FROM unnest(ARRAY[
  NULL, '', 'a/b', 'a?b', '..', repeat('x', 256)]) name;

DROP FOREIGN TABLE names;
