import java.math.BigDecimal;
import java.sql.*;
import java.util.ArrayList;
import java.util.List;

/** Uses the shop with the JDBC driver, at its default settings. The arguments are its URL and password. */
public class WithJdbc {
    static void expect(Object wanted, Object found) {
        if (!wanted.equals(found)) throw new AssertionError("wanted " + wanted + ", found " + found);
    }

    static String rows(ResultSet results, String... columns) throws SQLException {
        List<String> rows = new ArrayList<>();
        while (results.next()) {
            List<String> values = new ArrayList<>();
            for (String column : columns) values.add(results.getString(column));
            rows.add(String.join(":", values));
        }
        return String.join(" ", rows);
    }

    static String stock(Connection connection) throws SQLException {
        return rows(connection.createStatement().executeQuery("SELECT n FROM stock"), "n");
    }

    static void metadata(Connection connection) throws SQLException {
        DatabaseMetaData data = connection.getMetaData();
        expect("events items", rows(data.getTables(null, null, "%", new String[] {"TABLE"}), "TABLE_NAME"));
        expect("stock:MATERIALIZED VIEW", rows(data.getTables("shop", "public", "s%", null), "TABLE_NAME", "TABLE_TYPE"));
        expect(
                "shop:int4:10:NO:null id:int8:19:NO:null name:text:2147483647:NO:'new' price:numeric:8:YES:null",
                rows(data.getColumns(null, null, "items", "%"),
                        "COLUMN_NAME", "TYPE_NAME", "COLUMN_SIZE", "IS_NULLABLE", "COLUMN_DEF"));
        expect("id:1 shop:2", rows(data.getPrimaryKeys(null, "public", "items"), "COLUMN_NAME", "KEY_SEQ"));
        expect(
                "items_pkey:id items_pkey:shop by_name:name",
                rows(data.getIndexInfo(null, null, "items", false, true), "INDEX_NAME", "COLUMN_NAME"));
        expect("information_schema pg_catalog public", rows(data.getSchemas(), "TABLE_SCHEM"));
        expect("shop tine", rows(data.getCatalogs(), "TABLE_CAT"));
        expect(63, data.getMaxColumnNameLength());
        expect("public", connection.getSchema());
        expect(Connection.TRANSACTION_READ_COMMITTED, connection.getTransactionIsolation());
        expect(true, connection.isValid(60));
        ResultSet interval = connection.createStatement().executeQuery("SELECT INTERVAL '1 day'");
        expect("interval", interval.getMetaData().getColumnTypeName(1));
    }

    static void values(Connection connection) throws SQLException {
        connection.createStatement().execute(
                "CREATE TABLE t (a INT, b DOUBLE, c DECIMAL(9, 3), d BOOLEAN, e DATE, f TIMESTAMP, g TIMESTAMPTZ, h TIME,"
                        + " i TEXT, j BYTEA, k BIGINT[])");
        Timestamp moment = Timestamp.valueOf("2024-02-29 01:02:03.456");
        Object[] values = {
            7, 0.1, new BigDecimal("-12.340"), true, Date.valueOf("2024-01-01"), moment, moment, Time.valueOf("01:02:03"), "\uc0c8"
        };
        PreparedStatement insert = connection.prepareStatement("INSERT INTO t VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)");
        PreparedStatement select = connection.prepareStatement("SELECT * FROM t WHERE a = ?");
        // After five runs the driver prepares a statement on the server, and asks for binary values.
        for (int run = 0; run < 8; run++) {
            values[0] = run;
            for (int column = 0; column < values.length; column++) insert.setObject(column + 1, values[column]);
            insert.setBytes(10, new byte[] {0, -1});
            insert.setArray(11, connection.createArrayOf("int8", new Long[] {1L, 2L}));
            expect(1, insert.executeUpdate());
            select.setInt(1, run);
            ResultSet row = select.executeQuery();
            expect(true, row.next());
            for (int column = 0; column < values.length; column++) expect(values[column], row.getObject(column + 1));
            expect((byte) -1, row.getBytes(10)[1]);
            expect(List.of(1L, 2L), List.of((Long[]) row.getArray(11).getArray()));
        }
    }

    static void batches(Connection connection, Connection other) throws SQLException {
        PreparedStatement insert = connection.prepareStatement("INSERT INTO items (shop, id, name) VALUES (2, ?, ?)");
        for (String last : new String[] {null, "last"}) {
            for (int id = 1; id <= 100; id++) {
                insert.setLong(1, id);
                insert.setString(2, id < 100 ? "item" : last);
                insert.addBatch();
            }
            try {
                expect(100, insert.executeBatch().length);
            } catch (BatchUpdateException error) {
                expect("23502", error.getSQLState());
            }
            expect(last == null ? "1" : "101", stock(other));
        }
        connection.setAutoCommit(false);
        Statement statement = connection.createStatement();
        statement.setFetchSize(7);
        ResultSet ids = statement.executeQuery("SELECT id FROM items WHERE shop = 2");
        while (ids.next()) connection.createStatement().execute("DELETE FROM items WHERE shop = 2 AND id = " + ids.getLong(1));
        expect("101", stock(other));
        connection.commit();
        expect("1", stock(other));
        statement.setFetchSize(1);
        ResultSet changes = statement.executeQuery("SUBSCRIBE TO stock");
        expect(true, changes.next());
        other.createStatement().execute("DELETE FROM items");
        expect(true, changes.next() && changes.getLong("txid") > 0);
        statement.setQueryTimeout(1);
        statement.setFetchSize(0);
        try {
            throw new AssertionError(rows(statement.executeQuery("SUBSCRIBE TO stock"), "n"));
        } catch (SQLException error) {
            expect("57014", error.getSQLState());
        }
    }

    public static void main(String[] arguments) throws SQLException {
        try (Connection connection = DriverManager.getConnection(arguments[0], "tine", arguments[1]);
                Connection other = DriverManager.getConnection(arguments[0], "tine", arguments[1])) {
            metadata(connection);
            values(connection);
            batches(connection, other);
        }
        System.out.println("done");
    }
}
