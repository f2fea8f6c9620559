package interop;

import java.util.Queue;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;

/** Records each message in the driver's deliveries before it lets the offset advance. */
final class PushConsumer extends Actor {
    private final DefaultMQPushConsumer consumer;

    PushConsumer(String name, Wire.Options options, Queue<Wire.Received> deliveries)
            throws MQClientException {
        consumer =
                new DefaultMQPushConsumer(
                        options.group(), hook(options), new AllocateMessageQueueAveragely());
        configure(consumer, name, options);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        if (options.broadcast()) {
            // The two clients keep this enum in different packages.
            consumer.setMessageModel(
                    Enum.valueOf(consumer.getMessageModel().getDeclaringClass(), "BROADCASTING"));
        }
        consumer.subscribe(options.topic(), options.tags());
        if (options.orderly()) {
            MessageListenerOrderly listener =
                    (messages, context) -> {
                        deliveries.addAll(Wire.Received.all(name, messages));
                        return ConsumeOrderlyStatus.SUCCESS;
                    };
            consumer.registerMessageListener(listener);
        } else {
            AtomicBoolean fails = new AtomicBoolean(options.flaky());
            MessageListenerConcurrently listener =
                    (messages, context) -> {
                        deliveries.addAll(Wire.Received.all(name, messages));
                        return fails.getAndSet(false)
                                ? ConsumeConcurrentlyStatus.RECONSUME_LATER
                                : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
                    };
            consumer.registerMessageListener(listener);
        }
        consumer.start();
    }

    @Override
    void close() {
        // Otherwise a last rebalance can lock a queue that shutdown has just released.
        consumer.suspend();
        consumer.shutdown();
    }
}
