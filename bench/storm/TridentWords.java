import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.LongStream;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.trident.TridentTopology;
import org.apache.storm.trident.operation.TridentCollector;
import org.apache.storm.trident.operation.builtin.Count;
import org.apache.storm.trident.spout.IBatchSpout;
import org.apache.storm.trident.state.StateFactory;
import org.apache.storm.trident.state.TransactionalValue;
import org.apache.storm.trident.state.map.IBackingMap;
import org.apache.storm.trident.state.map.TransactionalMap;
import org.apache.storm.trident.testing.Split;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Values;

/** Word count on Trident, into transactional state that is only in memory. Storm's own signatures have raw types. */
@SuppressWarnings("rawtypes")
final class TridentWords {
    private static final int BATCH_LINES = 10_000;
    private static final Map<List<Object>, TransactionalValue> STORE = new ConcurrentHashMap<>();

    static StormTopology topology() {
        StateFactory state = (config, metrics, partition, partitions) -> TransactionalMap.build(new Store());
        TridentTopology topology = new TridentTopology();
        topology.newStream("lines", new Lines())
                .each(new Fields("sentence"), new Split(), new Fields("word"))
                .groupBy(new Fields("word"))
                .persistentAggregate(state, new Count(), new Fields("count"))
                .parallelismHint(Integer.getInteger("tasks", 2));
        return topology.build();
    }

    static LongStream counts() {
        return STORE.values().stream().mapToLong(value -> (Long) value.getVal());
    }

    static final class Store implements IBackingMap<TransactionalValue> {
        @Override
        public List<TransactionalValue> multiGet(List<List<Object>> keys) {
            return keys.stream().map(STORE::get).toList();
        }

        @Override
        public void multiPut(List<List<Object>> keys, List<TransactionalValue> values) {
            for (int at = 0; at < keys.size(); at++) {
                STORE.put(keys.get(at), values.get(at));
            }
        }
    }

    /** Batches count from 1. */
    static final class Lines implements IBatchSpout {
        private static final long serialVersionUID = 1;

        @Override
        public void emitBatch(long batch, TridentCollector collector) {
            for (long line = (batch - 1) * BATCH_LINES; line < Math.min(batch * BATCH_LINES, Run.allLines); line++) {
                collector.emit(new Values(Run.line(line)));
            }
        }

        @Override
        public void ack(long batch) {
            if (Run.startNanos == 0 && batch * BATCH_LINES >= Run.warmLines) {
                Run.startNanos = System.nanoTime();
            } else if (batch * BATCH_LINES >= Run.allLines) {
                Run.DONE.countDown();
            }
        }

        @Override
        public Fields getOutputFields() {
            return new Fields("sentence");
        }

        @Override
        public void open(Map<String, Object> config, TopologyContext context) {}

        @Override
        public void close() {}

        @Override
        public Map<String, Object> getComponentConfiguration() {
            return null;
        }
    }
}
