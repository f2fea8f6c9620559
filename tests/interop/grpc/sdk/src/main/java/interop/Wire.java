package interop;

import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.SendReceipt;

/** The JSON objects that the suite and this driver exchange. harness/proxy.py mirrors them. */
final class Wire {
    private Wire() {}

    record Request(
            long id,
            String op,
            String actor,
            Options options,
            Message message,
            String messageId,
            String recallHandle,
            int count,
            long invisibleMillis) {}

    /**
     * @param failures how often a push consumer fails each body
     * @param verdicts what a producer answers to each check-back of a body; the last one repeats
     */
    record Options(
            String kind,
            String endpoint,
            String topic,
            String group,
            String filter,
            String filterType,
            long waitMillis,
            Map<String, Integer> failures,
            Map<String, List<String>> verdicts) {}

    record Message(
            String body,
            String tag,
            List<String> keys,
            Map<String, String> properties,
            String messageGroup,
            Long deliverAt,
            Integer priority) {

        static Message of(MessageView view) {
            return new Message(
                    StandardCharsets.UTF_8.decode(view.getBody()).toString(),
                    view.getTag().orElse(null),
                    List.copyOf(view.getKeys()),
                    view.getProperties(),
                    view.getMessageGroup().orElse(null),
                    view.getDeliveryTimestamp().orElse(null),
                    view.getPriority().orElse(null));
        }

        org.apache.rocketmq.client.apis.message.Message to(String topic) {
            MessageBuilder builder =
                    ClientServiceProvider.loadService()
                            .newMessageBuilder()
                            .setTopic(topic)
                            .setBody(body.getBytes(StandardCharsets.UTF_8))
                            .setKeys(keys.toArray(String[]::new));
            properties.forEach(builder::addProperty);
            if (tag != null) {
                builder.setTag(tag);
            }
            if (messageGroup != null) {
                builder.setMessageGroup(messageGroup);
            }
            if (deliverAt != null) {
                builder.setDeliveryTimestamp(deliverAt);
            }
            if (priority != null) {
                builder.setPriority(priority);
            }
            return builder.build();
        }
    }

    record Receipt(String id, String recallHandle) {
        static Receipt of(SendReceipt receipt) {
            return new Receipt(receipt.getMessageId().toString(), receipt.getRecallHandle());
        }
    }

    record Delivery(String id, String topic, Message message, int attempt, long at) {
        static Delivery of(MessageView view) {
            return new Delivery(
                    view.getMessageId().toString(),
                    view.getTopic(),
                    Message.of(view),
                    view.getDeliveryAttempt(),
                    System.currentTimeMillis());
        }
    }

    record Failure(String text) {}
}
