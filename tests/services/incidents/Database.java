package example.incidents;

import com.zaxxer.hikari.HikariDataSource;
import example.Work;
import java.sql.Connection;
import java.sql.SQLException;
import java.sql.Statement;

/** Incidents around PostgreSQL and a pool of two connections to it. */
final class Database {
    private static final int MILLIS_PER_LINE = 4;
    private static final HikariDataSource POOL = new HikariDataSource();

    static {
        POOL.setDriverClassName("org.postgresql.Driver");
        POOL.setJdbcUrl(System.getProperty("spring.datasource.url"));
        POOL.setUsername("postgres");
        POOL.setPoolName("orders-db");
        POOL.setMaximumPoolSize(2);
        try (Connection connection = POOL.getConnection(); Statement statement = connection.createStatement()) {
            statement.execute("create table stock as select 1 as units");
        } catch (SQLException e) {
            throw new IllegalStateException(e);
        }
    }

    private Database() {}

    static void findOrder(int millis) throws SQLException {
        try (Connection connection = POOL.getConnection(); Statement statement = connection.createStatement()) {
            statement.execute("select pg_sleep(" + millis / 1e3 + ")");
        }
    }

    static void listLines(int millis) throws SQLException {
        for (int line = 0; line < millis / MILLIS_PER_LINE; line++) findOrder(MILLIS_PER_LINE);
    }

    /** Keeps a connection while it waits for another server. */
    static void exportOrders(int millis) throws SQLException {
        try (Connection connection = POOL.getConnection(); Statement statement = connection.createStatement()) {
            statement.execute("select 1");
            Work.call(millis);
        }
    }

    static void reserveStock() throws SQLException {
        try (Connection connection = POOL.getConnection(); Statement statement = connection.createStatement()) {
            statement.execute("update stock set units = 1");
        }
    }

    /** Keeps the row locked that `reserveStock` needs. */
    static void countStock(int millis) throws SQLException {
        try (Connection connection = POOL.getConnection(); Statement statement = connection.createStatement()) {
            connection.setAutoCommit(false);
            statement.execute("select * from stock for update");
            Work.sleep(millis);
            connection.commit();
        }
    }
}
