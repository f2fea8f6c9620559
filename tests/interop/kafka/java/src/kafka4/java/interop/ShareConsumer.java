package interop;

import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** A member of a share group. */
final class ShareConsumer implements Actor {
    private record Delivery(String topic, int partition, long offset, String value, int count) {}

    private final KafkaShareConsumer<byte[], byte[]> consumer;
    private final Map<Wire.Position, ConsumerRecord<byte[], byte[]>> held = new HashMap<>();

    ShareConsumer(Map<String, Object> config) {
        var bytes = new ByteArrayDeserializer();
        consumer = new KafkaShareConsumer<>(config, bytes, bytes);
    }

    @Override
    public synchronized Object run(Wire.Request request) {
        switch (request.op()) {
            case "subscribe" -> consumer.subscribe(List.of(request.topic()));
            case "poll" -> {
                List<Delivery> deliveries = new ArrayList<>();
                held.clear();
                for (var it : consumer.poll(Duration.ofMillis(request.millis()))) {
                    held.put(new Wire.Position(it.topic(), it.partition(), it.offset(), ""), it);
                    deliveries.add(describe(it));
                }
                return deliveries;
            }
            case "acknowledge" -> {
                var type = AcknowledgeType.valueOf(request.name());
                request.positions().forEach(at -> consumer.acknowledge(held.get(at), type));
            }
            case "commit" -> {
                for (Optional<KafkaException> failure : consumer.commitSync().values()) {
                    if (failure.isPresent()) {
                        throw failure.get();
                    }
                }
            }
            case "lock_millis" -> {
                return consumer.acquisitionLockTimeoutMs().orElse(null);
            }
            default -> throw new IllegalArgumentException(request.op());
        }
        return null;
    }

    private static Delivery describe(ConsumerRecord<byte[], byte[]> record) {
        return new Delivery(
                record.topic(),
                record.partition(),
                record.offset(),
                Wire.text(record.value()),
                record.deliveryCount().orElseThrow());
    }

    @Override
    public synchronized void close() {
        consumer.close();
    }
}
