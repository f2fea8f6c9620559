package interop;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.MessageQueue;

/** Makes the calls behind mqadmin's commands, each to one broker. */
class Admin extends Actor {
    private record Position(Wire.Queue queue, long offset) {}

    final MQClientAPIImpl api;
    final Wire.Options options;
    private final DefaultMQProducer owner;

    Admin(String name, Wire.Options options) throws MQClientException {
        this.options = options;
        owner = new DefaultMQProducer(options.group(), hook(options));
        configure(owner, name, options);
        owner.start();
        api = MQClientManager.getInstance().getOrCreateMQClientInstance(owner).getMQClientAPIImpl();
    }

    @Override
    void close() {
        owner.shutdown();
    }

    @Override
    Object run(Wire.Request request) throws Exception {
        String address = request.address();
        String topic = request.topic();
        String group = request.group();
        return switch (request.op()) {
            case "rewind_to_time" ->
                    positions(
                            api.invokeBrokerToResetOffset(
                                    address,
                                    topic,
                                    group,
                                    request.timestamp(),
                                    true,
                                    TIMEOUT_MILLIS));
            case "rewind_to_offset" -> positions(Version.rewindToOffset(api, request));
            case "delete_topic" -> {
                api.deleteTopicInBroker(address, topic, TIMEOUT_MILLIS);
                Version.deleteRoute(api, options.namesrv(), request.cluster(), topic);
                yield null;
            }
            case "consumer_connections" ->
                    api.getConsumerConnectionList(address, group, TIMEOUT_MILLIS);
            case "producer_connections" ->
                    api.getProducerConnectionList(address, group, TIMEOUT_MILLIS);
            default -> super.run(request);
        };
    }

    private static List<Position> positions(Map<MessageQueue, Long> offsets) {
        return offsets.entrySet().stream()
                .map(entry -> new Position(Wire.Queue.of(entry.getKey()), entry.getValue()))
                .toList();
    }
}
