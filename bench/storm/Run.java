import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.storm.Config;
import org.apache.storm.LocalCluster;

/**
 * {@code Run tuples|shell|trident FILE WARM_PASSES PASSES [SETTING=NUMBER]...} counts the file's words in one worker.
 * It prints the seconds of the passes that follow the warm-up, their words, and the distinct words.
 */
public final class Run {
    private static final int PATIENCE_SECONDS = 50;
    static List<String> lines;
    static long warmLines;
    static long allLines;
    static volatile long startNanos;
    static final CountDownLatch DONE = new CountDownLatch(1);

    static String line(long number) {
        return lines.get((int) (number % lines.size()));
    }

    public static void main(String[] arguments) throws Exception {
        lines = Files.readAllLines(Path.of(arguments[1]));
        int warmPasses = Integer.parseInt(arguments[2]);
        int passes = Integer.parseInt(arguments[3]);
        warmLines = (long) lines.size() * warmPasses;
        allLines = warmLines + (long) lines.size() * passes;

        Config config = new Config();
        config.setNumWorkers(1);
        config.setNumEventLoggers(0);
        config.setMessageTimeoutSecs(300);
        config.put(Config.TOPOLOGY_DISABLE_LOADAWARE_MESSAGING, true);
        config.put(Config.TOPOLOGY_STATS_SAMPLE_RATE, 0.001);
        for (int at = 4; at < arguments.length; at++) {
            String[] setting = arguments[at].split("=");
            config.put(setting[0], Integer.parseInt(setting[1]));
        }
        boolean isTrident = arguments[0].equals("trident");
        var topology = isTrident ? TridentWords.topology() : TupleWords.topology(arguments[0].equals("shell"));
        new LocalCluster().submitTopology("words", config, topology);
        if (!DONE.await(PATIENCE_SECONDS, TimeUnit.SECONDS)) {
            System.err.println("the topology did not finish");
            Runtime.getRuntime().halt(1);
        }
        double seconds = (System.nanoTime() - startNanos) / 1e9;

        var counts = (isTrident ? TridentWords.counts() : TupleWords.counts()).summaryStatistics();
        long words = counts.getSum() / (warmPasses + passes) * passes;
        System.out.println("result " + seconds + " " + words + " " + counts.getCount());
        ProcessHandle.current().descendants().forEach(ProcessHandle::destroyForcibly);
        // An orderly shutdown of a local cluster takes many seconds.
        Runtime.getRuntime().halt(0);
    }
}
