package interop;

import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;

/** A simple consumer. A message id stands for the latest delivery of that message. */
final class Receiver implements Actor {
    private final SimpleConsumer consumer;
    private final Map<String, MessageView> received = new ConcurrentHashMap<>();

    Receiver(Wire.Options options) throws ClientException {
        consumer =
                ClientServiceProvider.loadService()
                        .newSimpleConsumerBuilder()
                        .setClientConfiguration(Actor.configuration(options))
                        .setConsumerGroup(options.group())
                        .setSubscriptionExpressions(Actor.subscription(options))
                        .setAwaitDuration(Duration.ofMillis(options.waitMillis()))
                        .build();
    }

    @Override
    public Object run(Wire.Request request) throws ClientException {
        Duration invisible = Duration.ofMillis(request.invisibleMillis());
        switch (request.op()) {
            case "receive" -> {
                List<MessageView> views = consumer.receive(request.count(), invisible);
                views.forEach(view -> received.put(view.getMessageId().toString(), view));
                return views.stream().map(Wire.Delivery::of).toList();
            }
            case "ack" -> consumer.ack(received.get(request.messageId()));
            case "hide" ->
                    consumer.changeInvisibleDuration(received.get(request.messageId()), invisible);
            default -> throw Actor.unknown(request);
        }
        return null;
    }

    @Override
    public void close() throws IOException {
        consumer.close();
    }
}
