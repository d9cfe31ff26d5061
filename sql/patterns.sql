-- Lists and patterns of topics
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never

SELECT pulsar.create_subscription('list_a, list_b', 'main');
CREATE FOREIGN TABLE patterns_list (_value jsonb, _topic text)
  SERVER pulsar OPTIONS (topic 'list_b,list_a, public/default/list_a', subscription 'main');
SELECT pulsar.publish('list_a', 1), pulsar.publish('list_b', 2), pulsar.publish('list_a', 3), pulsar.publish('list_b', 4);
SELECT * FROM patterns_list ORDER BY 1;
DELETE FROM patterns_list WHERE _value IN ('2', '3');
SELECT * FROM pulsar.consume(NULL::patterns_list) ORDER BY 1;
SELECT count(*) FROM patterns_list;

-- A pattern matches whole names, and picks up later topics from their start, wherever it started itself.
SELECT pulsar.create_subscription('event_old', 'keep'), pulsar.publish('event_old', 0);
SELECT pulsar.create_subscription('~event_[a-z]{1,9}', 'main', 'failover', 'latest',
                                  '{"max_redeliveries": 0, "dead_letter_topic": true}');
CREATE FOREIGN TABLE patterns_events (_value jsonb, _topic text)
  SERVER pulsar OPTIONS (topic '~event_[a-z]{1,9}', subscription 'main');
SELECT pulsar.create_topic('event_split', 2);
SELECT pulsar.publish('event_old', 1), pulsar.publish('event_new', 2), pulsar.publish('event_split', 3, 'a'),
       pulsar.publish('event_9', 4), pulsar.publish('my_event_a', 5);
SELECT * FROM patterns_events ORDER BY 1;
BEGIN;
SELECT * FROM pulsar.consume(NULL::patterns_events) ORDER BY 1;
SELECT count(*) FROM patterns_events;
COMMIT;

-- Its policies hold on each topic, and it leaves out its own dead letters.
SELECT pulsar.publish('event_newer', 6);
SELECT value, pulsar.nack(receipt) FROM pulsar.receive('~event_[a-z]{1,9}', 'main');
SELECT value, topic FROM pulsar.read('~event_newer.*') ORDER BY 2;
SELECT count(*) FROM pulsar.read('~event_newer.*', 'main');

-- A list can end in a pattern, and a pattern can name its namespace or match nothing.
SELECT value FROM pulsar.read('list_a, ~public/default/event_[0-9]') ORDER BY 1;
SELECT count(*) FROM pulsar.read('~persistent://public/default/none.*');

-- Bad input
SELECT * FROM pulsar.read('~event_('); \echo :SQLSTATE
SELECT * FROM pulsar.read('~'); \echo :SQLSTATE
SELECT * FROM pulsar.read('~a)|(b'); \echo :SQLSTATE
SELECT * FROM pulsar.read('~public/event.*'); \echo :SQLSTATE
SELECT * FROM pulsar.read('list_a,,list_b'); \echo :SQLSTATE
SELECT * FROM pulsar.read('list_a, list_missing'); \echo :SQLSTATE
SELECT * FROM pulsar.read(repeat('t,', 1000) || 't'); \echo :SQLSTATE
SELECT * FROM pulsar.receive('~list_.', 'missing'); \echo :SQLSTATE
SELECT pulsar.create_subscription('~event_[', 'main'); \echo :SQLSTATE
SELECT pulsar.create_subscription('~event_[a-z]{1,9}', 'main'); \echo :SQLSTATE
SELECT pulsar.publish('~event.*', 1); \echo :SQLSTATE
CREATE FOREIGN TABLE patterns_bad (n int) SERVER pulsar OPTIONS (topic '~*'); \echo :SQLSTATE
ALTER FOREIGN TABLE patterns_list OPTIONS (DROP subscription);
INSERT INTO patterns_list DEFAULT VALUES; \echo :SQLSTATE

DROP FOREIGN TABLE patterns_list, patterns_events;
