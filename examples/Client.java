// Calls with bound parameters, from JDBC. Run it on an empty database:
//
//   java -cp postgresql.jar Client.java 'jdbc:postgresql://localhost/shop?user=me'

import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;

public class Client {
    static final String SETUP = """
        CREATE EXTENSION IF NOT EXISTS pulsar;
        SELECT pulsar.create_subscription('jobs', 'workers', type => 'shared');
        SELECT pulsar.create_subscription('orders', 'billing');
        CREATE FOREIGN TABLE orders (id bigint, total numeric) SERVER pulsar OPTIONS (topic 'orders');
        CREATE FOREIGN TABLE billing (id bigint, total numeric)
          SERVER pulsar OPTIONS (topic 'orders', subscription 'billing');
        CREATE TABLE invoices (id bigint PRIMARY KEY, total numeric)""";

    public static void main(String[] arguments) throws SQLException {
        try (var db = DriverManager.getConnection(arguments[0]); var setup = db.createStatement()) {
            setup.execute(SETUP);
            publish(db);
            send(db);
            work(db);
            invoice(db);
        }
    }

    // These are published when the transaction commits. JDBC has no jsonb or interval, so cast a string.
    static void publish(Connection db) throws SQLException {
        db.setAutoCommit(false);
        try (var publish = db.prepareStatement("SELECT pulsar.publish(?, ?, key => ?, properties => ?::jsonb)");
             var insert = db.prepareStatement("INSERT INTO orders VALUES (?, ?)")) {
            publish.setString(1, "jobs");
            publish.setString(2, "{\"do\": \"resize\"}"); // or setBytes
            publish.setLong(3, 7);
            publish.setString(4, "{\"origin\": \"web\"}");
            publish.execute();

            long id = 0;
            for (var total : new String[] {"9.50", "20.00"}) {
                insert.setLong(1, ++id);
                insert.setBigDecimal(2, new BigDecimal(total));
                insert.addBatch();
            }
            insert.executeBatch();
        }
        db.commit();
        db.setAutoCommit(true);
    }

    // send() commits by itself, so it needs autocommit.
    static void send(Connection db) throws SQLException {
        try (var send = db.prepareStatement("CALL pulsar.send(?, ?, key => ?, properties => ?::jsonb)")) {
            send.setString(1, "jobs");
            send.setString(2, "{\"do\": \"crop\"}");
            send.setString(3, "8");
            send.setString(4, "{\"origin\": \"web\"}");
            for (var rows = send.executeQuery(); rows.next();)
                System.out.println("stored as " + rows.getString("message_id"));
        }
    }

    // Work outside the database: a job comes back unless it is acknowledged within its lease.
    static void work(Connection db) throws SQLException {
        try (var receive = db.prepareStatement("SELECT receipt, key, properties->>'origin', value->>'do'"
                                               + " FROM pulsar.receive(?, ?, ?, lease => ?::interval)");
             var ack = db.prepareStatement("SELECT pulsar.ack(?)")) {
            receive.setString(1, "jobs");
            receive.setString(2, "workers");
            receive.setInt(3, 10);
            receive.setString(4, "5 min");
            for (var jobs = receive.executeQuery(); jobs.next();) {
                System.out.printf("job %s from %s: %s%n", jobs.getString(2), jobs.getString(3), jobs.getString(4));
                ack.setString(1, jobs.getString("receipt"));
                ack.execute();
            }
        }
    }

    // Work inside it: the rows and the cursor commit together.
    static void invoice(Connection db) throws SQLException {
        try (var consume = db.prepareStatement(
                 "INSERT INTO invoices SELECT * FROM pulsar.consume(NULL::billing, ?, ?::interval) RETURNING *")) {
            consume.setInt(1, 100);
            consume.setString(2, "5 s");
            for (var rows = consume.executeQuery(); rows.next();)
                System.out.printf("invoiced %d: %s%n", rows.getLong("id"), rows.getBigDecimal("total"));
        }
    }
}
