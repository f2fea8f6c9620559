package interop;

import java.io.IOException;
import java.util.Map;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.PushConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;

/** A push consumer. Its journal holds every delivery, failed or not. */
final class Listener implements Actor {
    private final Map<String, Integer> failures;
    private final PushConsumer consumer;
    private final Journal deliveries = new Journal();

    Listener(Wire.Options options) throws ClientException {
        failures = options.failures();
        consumer =
                ClientServiceProvider.loadService()
                        .newPushConsumerBuilder()
                        .setClientConfiguration(Actor.configuration(options))
                        .setConsumerGroup(options.group())
                        .setSubscriptionExpressions(Actor.subscription(options))
                        .setMessageListener(this::consume)
                        .build();
    }

    @Override
    public Object run(Wire.Request request) {
        if (!request.op().equals("journal")) {
            throw Actor.unknown(request);
        }
        return deliveries.entries();
    }

    @Override
    public void close() throws IOException {
        consumer.close();
    }

    private ConsumeResult consume(MessageView view) {
        var delivery = Wire.Delivery.of(view);
        boolean fails =
                deliveries.add(delivery) < failures.getOrDefault(delivery.message().body(), 0);
        return fails ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
    }
}
