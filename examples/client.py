"""Calls with bound parameters, from psycopg 3. Run it on an empty database:

python client.py 'dbname=shop'
"""

import sys
from datetime import timedelta
from decimal import Decimal

import psycopg
from psycopg.types.json import Jsonb

SETUP = """
    CREATE EXTENSION IF NOT EXISTS pulsar;
    SELECT pulsar.create_subscription('jobs', 'workers', type => 'shared');
    SELECT pulsar.create_subscription('orders', 'billing');
    CREATE FOREIGN TABLE orders (id bigint, total numeric) SERVER pulsar OPTIONS (topic 'orders');
    CREATE FOREIGN TABLE billing (id bigint, total numeric)
      SERVER pulsar OPTIONS (topic 'orders', subscription 'billing');
    CREATE TABLE invoices (id bigint PRIMARY KEY, total numeric)"""

with psycopg.connect(sys.argv[1], autocommit=True) as db:
    db.execute(SETUP)

    # These are published when the transaction commits. A payload can also be str or bytes.
    with db.transaction():
        db.execute(
            "SELECT pulsar.publish(%s, %s, key => %s, properties => %s)",
            ["jobs", Jsonb({"do": "resize"}), 7, Jsonb({"origin": "web"})],
        )
        db.cursor().executemany(
            "INSERT INTO orders VALUES (%s, %s)", [(1, Decimal("9.50")), (2, Decimal("20.00"))]
        )

    # send() commits by itself, so it needs autocommit.
    for (message_id,) in db.execute(
        "CALL pulsar.send(%s, %s, key => %s, properties => %s)",
        ["jobs", Jsonb({"do": "crop"}), "8", Jsonb({"origin": "web"})],
    ):
        print("stored as", message_id)

    # Work outside the database: a job comes back unless it is acknowledged within its lease.
    for receipt, key, properties, job in db.execute(
        "SELECT receipt, key, properties, value FROM pulsar.receive(%s, %s, %s, lease => %s)",
        ["jobs", "workers", 10, timedelta(minutes=5)],
    ):
        print(f"job {key} from {properties['origin']}: {job['do']}")
        db.execute("SELECT pulsar.ack(%s)", [receipt])

    # Work inside it: the rows and the cursor commit together.
    for order, total in db.execute(
        "INSERT INTO invoices SELECT * FROM pulsar.consume(NULL::billing, %s, %s) RETURNING *",
        [100, timedelta(seconds=5)],
    ):
        print(f"invoiced {order}: {total}")
