package interop;

import java.io.Closeable;
import java.time.Duration;
import java.util.Map;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;

/** A producer or consumer of one topic. */
interface Actor extends Closeable {
    Object run(Wire.Request request) throws ClientException;

    static ClientConfiguration configuration(Wire.Options options) {
        return ClientConfiguration.newBuilder()
                .setEndpoints(options.endpoint())
                // The default of 3 s is too short for a first TLS handshake on a busy machine.
                .setRequestTimeout(Duration.ofSeconds(30))
                .build();
    }

    static Map<String, FilterExpression> subscription(Wire.Options options) {
        var type = FilterExpressionType.valueOf(options.filterType());
        return Map.of(options.topic(), new FilterExpression(options.filter(), type));
    }

    static IllegalArgumentException unknown(Wire.Request request) {
        return new IllegalArgumentException("unknown operation " + request.op());
    }
}
