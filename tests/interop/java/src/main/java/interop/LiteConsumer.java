package interop;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;

/** Polls its share of a topic. The broker has its offsets once it has closed. */
final class LiteConsumer extends Actor {
    private static final long POLL_MILLIS = 100;

    private final DefaultLitePullConsumer consumer;

    LiteConsumer(String name, Wire.Options options) throws MQClientException {
        consumer = new DefaultLitePullConsumer(options.group(), hook(options));
        configure(consumer, name, options);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setAutoCommit(false);
        consumer.subscribe(options.topic(), options.selector());
        consumer.start();
    }

    @Override
    void close() {
        consumer.shutdown();
    }

    @Override
    Object run(Wire.Request request) throws Exception {
        return "poll".equals(request.op()) ? poll(request.actor()) : super.run(request);
    }

    @SuppressWarnings("deprecation") // The 4.x client has only commitSync.
    private List<Wire.Received> poll(String name) {
        List<Wire.Received> messages = Wire.Received.all(name, consumer.poll(POLL_MILLIS));
        consumer.commitSync();
        return messages;
    }
}
