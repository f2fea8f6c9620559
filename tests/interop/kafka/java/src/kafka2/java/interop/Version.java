package interop;

import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import org.apache.kafka.clients.admin.AdminClient;
import org.apache.kafka.clients.admin.TopicDescription;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.KafkaFuture;
import org.apache.kafka.common.TopicPartition;

/** What differs between the clients: this is 2.3's. */
final class Version {
    private Version() {}

    static Actor open(Wire.Request request) {
        throw new IllegalArgumentException(request.kind());
    }

    static void subscribe(KafkaConsumer<?, ?> consumer, String pattern) {
        consumer.subscribe(Pattern.compile(pattern));
    }

    static OffsetAndMetadata committed(KafkaConsumer<?, ?> consumer, TopicPartition at) {
        return consumer.committed(at);
    }

    /** It cannot name a member in a transaction. */
    static Object member(KafkaConsumer<?, ?> consumer) {
        return null;
    }

    static void sendOffsets(
            KafkaProducer<?, ?> producer,
            Map<TopicPartition, OffsetAndMetadata> offsets,
            String group,
            Object member) {
        producer.sendOffsetsToTransaction(offsets, group);
    }

    static KafkaFuture<TopicDescription> describe(AdminClient admin, String topic) {
        return admin.describeTopics(List.of(topic)).values().get(topic);
    }

    static KafkaFuture<?> begin(AdminClient admin, Wire.Request request) {
        throw new IllegalArgumentException(request.op());
    }
}
