import java.io.File;
import java.io.PrintWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Timestamp;
import java.time.LocalDateTime;
import java.util.HashMap;
import java.util.Map;
import java.util.StringJoiner;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.Table;
import org.apache.flink.table.api.TableDescriptor;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;
import org.apache.flink.util.CloseableIterator;

/**
 * Runs Flink SQL scripts in turn, in this JVM, and prints the seconds that each took.
 *
 * <p>An argument is SCRIPT, whose last statement is a query that runs into a blackhole, or SCRIPT:CSV, which keeps the
 * query's final rows. A script starts with its settings, as {@code SET key = value;}.
 */
public final class RunQuery {
    public static void main(String[] jobs) throws Exception {
        for (String job : jobs) {
            String[] paths = job.split(File.pathSeparator);
            // Garbage left by the previous job is not this job's cost.
            System.gc();
            long start = System.nanoTime();
            Configuration settings = new Configuration();
            Table query = define(settings, Files.readString(Path.of(paths[0])).split(";\n"));
            if (paths.length == 1) {
                runWithinPatience(query, settings);
            } else {
                writeFinalRows(query, Path.of(paths[1]));
            }
            System.out.println("seconds " + (System.nanoTime() - start) / 1e9);
        }
        // A cancelled job's threads may linger.
        Runtime.getRuntime().exit(0);
    }

    /** The setting {@code patience} is the seconds after which a job is cancelled. */
    private static void runWithinPatience(Table query, Configuration settings) throws Exception {
        TableResult result = query.executeInsert(TableDescriptor.forConnector("blackhole").build());
        try {
            result.await(Long.parseLong(settings.getString("patience", "1000000")), TimeUnit.SECONDS);
        } catch (TimeoutException unfinished) {
            result.getJobClient().orElseThrow().cancel().get();
        }
    }

    private static Table define(Configuration settings, String[] statements) {
        int next = 0;
        for (; statements[next].startsWith("SET "); next++) {
            String[] setting = statements[next].substring("SET ".length()).split(" = ");
            settings.setString(setting[0], setting[1]);
        }
        TableEnvironment tables = TableEnvironment.create(settings);
        for (; next < statements.length - 1; next++) {
            tables.executeSql(statements[next]);
        }
        return tables.sqlQuery(statements[next]);
    }

    private static void writeFinalRows(Table query, Path csv) throws Exception {
        Map<String, Integer> counts = new HashMap<>();
        try (CloseableIterator<Row> changes = query.execute().collect()) {
            changes.forEachRemaining(row -> {
                boolean adds = row.getKind() == RowKind.INSERT || row.getKind() == RowKind.UPDATE_AFTER;
                counts.merge(csvLine(row), adds ? 1 : -1, (a, b) -> a + b == 0 ? null : a + b);
            });
        }
        try (PrintWriter out = new PrintWriter(Files.newBufferedWriter(csv))) {
            out.println(String.join(",", query.getResolvedSchema().getColumnNames()));
            counts.forEach((line, count) -> out.print((line + "\n").repeat(count)));
        }
    }

    private static String csvLine(Row row) {
        StringJoiner line = new StringJoiner(",");
        for (int i = 0; i < row.getArity(); i++) {
            Object field = row.getField(i);
            // LocalDateTime leaves out seconds that are zero, and Timestamp does not.
            if (field instanceof LocalDateTime time) {
                field = Timestamp.valueOf(time);
            }
            line.add(field == null ? "" : '"' + field.toString().replace("\"", "\"\"") + '"');
        }
        return line.toString();
    }
}
