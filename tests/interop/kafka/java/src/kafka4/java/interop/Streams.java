package interop;

import java.time.Duration;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.CloseOptions;
import org.apache.kafka.streams.CloseOptions.GroupMembershipOperation;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.TimeWindows;

/**
 * A Streams application. It joins ID-orders (order, customer) with ID-payments (order, amount), and
 * writes what each customer has paid in each minute to ID-paid, where ID is its application.id.
 */
final class Streams implements Actor {
    private static final Duration MINUTE = Duration.ofMinutes(1);
    private static final Duration GRACE = Duration.ofHours(1);

    private final KafkaStreams streams;
    private volatile Throwable failure;

    Streams(Map<String, Object> config) {
        var all = new Properties();
        all.putAll(config);
        all.put(StreamsConfig.DEFAULT_KEY_SERDE_CLASS_CONFIG, Serdes.StringSerde.class);
        all.put(StreamsConfig.DEFAULT_VALUE_SERDE_CLASS_CONFIG, Serdes.StringSerde.class);
        streams = new KafkaStreams(topology(all.getProperty("application.id")), all);
        streams.setUncaughtExceptionHandler(
                thrown -> {
                    failure = thrown;
                    return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
                });
        streams.start();
    }

    private static Topology topology(String id) {
        var builder = new StreamsBuilder();
        KStream<String, String> orders = builder.stream(id + "-orders");
        KStream<String, String> payments = builder.stream(id + "-payments");
        orders.join(payments, KeyValue::pair, JoinWindows.ofTimeDifferenceAndGrace(MINUTE, GRACE))
                .map((order, paid) -> paid)
                .groupByKey()
                .windowedBy(TimeWindows.ofSizeAndGrace(MINUTE, GRACE))
                .reduce((sum, more) -> Long.toString(Long.parseLong(sum) + Long.parseLong(more)))
                .toStream((customer, sum) -> customer.key() + "@" + customer.window().start())
                .to(id + "-paid");
        return builder.build();
    }

    @Override
    public Object run(Wire.Request request) {
        if (!request.op().equals("check")) {
            throw new IllegalArgumentException(request.op());
        }
        if (failure != null) {
            throw new IllegalStateException("the application has stopped", failure);
        }
        return null;
    }

    @Override
    public void close() {
        streams.close(CloseOptions.groupMembershipOperation(GroupMembershipOperation.LEAVE_GROUP));
    }
}
