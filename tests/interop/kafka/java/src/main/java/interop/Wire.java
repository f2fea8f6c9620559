package interop;

import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.stream.Collectors;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.ApiException;
import org.apache.kafka.common.protocol.Errors;

/** The JSON objects of harness/kafka/model.py. Bytes are strings of Latin-1. */
final class Wire {
    private Wire() {}

    record Request(
            long id,
            String op,
            String actor,
            String kind,
            Map<String, Object> config,
            Map<String, String> changes,
            String topic,
            String group,
            String name,
            String input,
            List<String> words,
            List<Record> records,
            List<Position> positions,
            int count,
            int replicas,
            boolean dryRun,
            long millis) {}

    /** Each header is a name and a value. */
    record Record(
            String value,
            String key,
            List<List<String>> headers,
            Integer partition,
            Long timestamp) {}

    record Sent(int partition, long offset, long timestamp, Failure error) {}

    record Received(
            String topic,
            int partition,
            long offset,
            String key,
            String value,
            List<List<String>> headers,
            long timestamp,
            boolean appendTime,
            Integer leaderEpoch) {}

    record Position(String topic, int partition, long offset, String metadata) {
        static Position of(TopicPartition at, OffsetAndMetadata commit) {
            return new Position(at.topic(), at.partition(), commit.offset(), commit.metadata());
        }

        static Map<TopicPartition, OffsetAndMetadata> commits(List<Position> positions) {
            return positions.stream()
                    .collect(
                            Collectors.toMap(
                                    Position::at,
                                    it -> new OffsetAndMetadata(it.offset, it.metadata)));
        }

        TopicPartition at() {
            return new TopicPartition(topic, partition);
        }
    }

    /** The code is that of the first of Kafka's errors among the causes. */
    record Failure(Integer code, String text) {
        static Failure of(Throwable thrown) {
            Integer code = null;
            List<String> texts = new ArrayList<>();
            for (Throwable cause = thrown; cause != null; cause = cause.getCause()) {
                if (code == null && cause instanceof ApiException) {
                    code = (int) Errors.forException(cause).code();
                }
                if (!(cause instanceof ExecutionException)) {
                    texts.add(cause.toString());
                }
            }
            return new Failure(code, String.join("; ", texts));
        }
    }

    static byte[] bytes(String text) {
        return text == null ? null : text.getBytes(StandardCharsets.ISO_8859_1);
    }

    static String text(byte[] bytes) {
        return bytes == null ? null : new String(bytes, StandardCharsets.ISO_8859_1);
    }
}
