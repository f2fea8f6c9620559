package interop;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageQueue;

/** Pulls from a given queue and offset. */
@SuppressWarnings("deprecation") // Deprecated, yet widely used, and it shows the broker's answer.
final class PullConsumer extends Actor {
    private record Pulled(
            String status, long next, long min, long max, List<Wire.Received> messages) {}

    private final DefaultMQPullConsumer consumer;
    private final String tags;

    PullConsumer(String name, Wire.Options options) throws MQClientException {
        consumer = new DefaultMQPullConsumer(options.group(), hook(options));
        configure(consumer, name, options);
        tags = options.tags();
        consumer.start();
    }

    @Override
    void close() {
        consumer.shutdown();
    }

    @Override
    Object run(Wire.Request request) throws Exception {
        MessageQueue queue = request.queue().toClient();
        return switch (request.op()) {
            case "pull" -> pull(queue, request);
            case "offset_at" -> consumer.searchOffset(queue, request.timestamp());
            default -> super.run(request);
        };
    }

    private Pulled pull(MessageQueue queue, Wire.Request request) throws Exception {
        MessageSelector selector =
                request.sql() == null
                        ? MessageSelector.byTag(tags)
                        : MessageSelector.bySql(request.sql());
        PullResult result =
                request.block()
                        ? consumer.pullBlockIfNotFound(
                                queue, tags, request.offset(), request.count())
                        : consumer.pull(queue, selector, request.offset(), request.count());
        return new Pulled(
                result.getPullStatus().name(),
                result.getNextBeginOffset(),
                result.getMinOffset(),
                result.getMaxOffset(),
                Wire.Received.all(request.actor(), result.getMsgFoundList()));
    }
}
