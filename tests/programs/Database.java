import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.Random;

/** Updates and queries an H2 database in memory. */
public class Database {
    public static void main(String[] args) throws Exception {
        Connection connection = new org.h2.Driver().connect("jdbc:h2:mem:orders", null);
        connection.createStatement().execute("create table orders(id int primary key, customer int, note varchar)");
        connection.createStatement().execute("create index on orders(customer)");
        PreparedStatement write = connection.prepareStatement("merge into orders values(?, ?, ?)");
        PreparedStatement read = connection.prepareStatement(
                "select customer, count(*), max(note) from orders where customer between ? and ? group by customer");
        Random random = new Random(1);
        Workload.run("worker", () -> {
            try {
                int customer = random.nextInt(5000);
                write.setInt(1, random.nextInt(50000));
                write.setInt(2, customer);
                write.setString(3, Long.toHexString(random.nextLong()));
                write.executeUpdate();
                read.setInt(1, customer);
                read.setInt(2, customer + 3);
                try (ResultSet rows = read.executeQuery()) {
                    while (rows.next()) {
                        Split.sink += rows.getInt(2);
                    }
                }
            } catch (SQLException e) {
                throw new IllegalStateException(e);
            }
        });
    }
}
