package interop;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

final class Consumer implements Actor, ConsumerRebalanceListener {
    private final KafkaConsumer<byte[], byte[]> consumer;
    private final List<Integer> revoked = new ArrayList<>();
    private Object pinned;

    Consumer(Map<String, Object> config) {
        var bytes = new ByteArrayDeserializer();
        consumer = new KafkaConsumer<>(config, bytes, bytes);
    }

    @Override
    public synchronized Object run(Wire.Request request) {
        List<Wire.Position> positions = request.positions();
        switch (request.op()) {
            case "subscribe" -> consumer.subscribe(List.of(request.topic()), this);
            case "subscribe_pattern" -> Version.subscribe(consumer, request.topic());
            case "pin_generation" -> pinned = Version.member(consumer);
            case "assign" -> {
                consumer.assign(positions.stream().map(Wire.Position::at).toList());
                positions.stream()
                        .filter(it -> it.offset() >= 0)
                        .forEach(it -> consumer.seek(it.at(), it.offset()));
            }
            case "commit" -> {
                if (positions.isEmpty()) {
                    consumer.commitSync();
                } else {
                    consumer.commitSync(Wire.Position.commits(positions));
                }
            }
            default -> {
                return ask(request);
            }
        }
        return null;
    }

    /** Its place in its group, as a transaction names it. */
    synchronized Object member() {
        return pinned == null ? Version.member(consumer) : pinned;
    }

    private Object ask(Wire.Request request) {
        return switch (request.op()) {
            case "poll" -> {
                List<Wire.Received> received = new ArrayList<>();
                consumer.poll(Duration.ofMillis(request.millis()))
                        .forEach(record -> received.add(describe(record)));
                yield received;
            }
            case "assignment" ->
                    consumer.assignment().stream().map(TopicPartition::partition).toList();
            case "revoked" -> List.copyOf(revoked);
            case "committed" -> {
                TopicPartition at = request.positions().get(0).at();
                var commit = Version.committed(consumer, at);
                yield commit == null ? null : Wire.Position.of(at, commit);
            }
            case "bounds" -> {
                TopicPartition at = request.positions().get(0).at();
                yield List.of(
                        consumer.beginningOffsets(List.of(at)).get(at),
                        consumer.endOffsets(List.of(at)).get(at));
            }
            case "offset_at" -> {
                TopicPartition at = request.positions().get(0).at();
                var found = consumer.offsetsForTimes(Map.of(at, request.millis())).get(at);
                yield found == null ? null : found.offset();
            }
            default -> throw new IllegalArgumentException(request.op());
        };
    }

    private static Wire.Received describe(ConsumerRecord<byte[], byte[]> record) {
        return new Wire.Received(
                record.topic(),
                record.partition(),
                record.offset(),
                Wire.text(record.key()),
                Wire.text(record.value()),
                Arrays.stream(record.headers().toArray())
                        .map(header -> Arrays.asList(header.key(), Wire.text(header.value())))
                        .toList(),
                record.timestamp(),
                record.timestampType().toString().equals("LogAppendTime"),
                record.leaderEpoch().orElse(null));
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        partitions.forEach(it -> revoked.add(it.partition()));
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {}

    @Override
    public synchronized void close() {
        consumer.close();
    }
}
