import java.util.HashMap;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.stream.LongStream;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.ShellBolt;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.IRichBolt;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/** Word count on the tuple API. Every word is anchored and acked. */
final class TupleWords {
    private static final Queue<Map<String, long[]>> TABLES = new ConcurrentLinkedQueue<>();

    static StormTopology topology(boolean splitsInPython) {
        int tasks = Integer.getInteger("tasks", 2);
        TopologyBuilder builder = new TopologyBuilder();
        builder.setSpout("lines", new Lines(), 1);
        (splitsInPython ? builder.setBolt("split", new PythonSplit(), 2) : builder.setBolt("split", new Split(), tasks))
                .shuffleGrouping("lines");
        builder.setBolt("count", new Count(), tasks).fieldsGrouping("split", new Fields("word"));
        return builder.createTopology();
    }

    static LongStream counts() {
        return TABLES.stream().flatMap(table -> table.values().stream()).mapToLong(count -> count[0]);
    }

    static final class Lines extends BaseRichSpout {
        private static final long serialVersionUID = 1;
        private transient SpoutOutputCollector collector;
        private long sent;
        private long acked;

        @Override
        public void open(Map<String, Object> config, TopologyContext context, SpoutOutputCollector given) {
            collector = given;
        }

        @Override
        public void nextTuple() {
            if (sent < (acked < Run.warmLines ? Run.warmLines : Run.allLines)) {
                collector.emit(new Values(Run.line(sent)), sent++);
            }
        }

        @Override
        public void ack(Object id) {
            if (++acked == Run.warmLines) {
                Run.startNanos = System.nanoTime();
            } else if (acked == Run.allLines) {
                Run.DONE.countDown();
            }
        }

        @Override
        public void fail(Object id) {
            System.err.println("a tuple failed");
            Runtime.getRuntime().halt(1);
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("sentence"));
        }
    }

    static final class Split extends BaseBasicBolt {
        private static final long serialVersionUID = 1;

        @Override
        public void execute(Tuple tuple, BasicOutputCollector collector) {
            for (String word : tuple.getString(0).split(" ")) {
                collector.emit(new Values(word));
            }
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("word"));
        }
    }

    static final class PythonSplit extends ShellBolt implements IRichBolt {
        private static final long serialVersionUID = 1;

        PythonSplit() {
            super("python3", "examples/multilang/split_sentence.py");
            changeChildCWD(false);
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("word"));
        }

        @Override
        public Map<String, Object> getComponentConfiguration() {
            return null;
        }
    }

    static final class Count extends BaseBasicBolt {
        private static final long serialVersionUID = 1;
        private final HashMap<String, long[]> counts = new HashMap<>();

        @Override
        public void prepare(Map<String, Object> config, TopologyContext context) {
            TABLES.add(counts);
        }

        @Override
        public void execute(Tuple tuple, BasicOutputCollector collector) {
            counts.computeIfAbsent(tuple.getString(0), word -> new long[1])[0]++;
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {}
    }
}
