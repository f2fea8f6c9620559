package interop;

import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/** A producer. Its journal holds the check-backs of its transactions. */
final class Sender implements Actor {
    private final Wire.Options options;
    private final Producer producer;
    private final Map<String, Transaction> transactions = new ConcurrentHashMap<>();
    private final Journal checks = new Journal();

    Sender(Wire.Options options) throws ClientException {
        this.options = options;
        producer =
                ClientServiceProvider.loadService()
                        .newProducerBuilder()
                        .setClientConfiguration(Actor.configuration(options))
                        .setTopics(options.topic())
                        .setTransactionChecker(this::check)
                        .build();
    }

    @Override
    public Object run(Wire.Request request) throws ClientException {
        String topic = options.topic();
        switch (request.op()) {
            case "send" -> {
                return Wire.Receipt.of(producer.send(request.message().to(topic)));
            }
            case "recall" -> {
                var receipt = producer.recallMessage(topic, request.recallHandle());
                return receipt.getMessageId().toString();
            }
            case "prepare" -> {
                Transaction begun = producer.beginTransaction();
                var receipt = Wire.Receipt.of(producer.send(request.message().to(topic), begun));
                transactions.put(receipt.id(), begun);
                return receipt;
            }
            case "commit" -> transactions.get(request.messageId()).commit();
            case "rollback" -> transactions.get(request.messageId()).rollback();
            case "journal" -> {
                return checks.entries();
            }
            default -> throw Actor.unknown(request);
        }
        return null;
    }

    @Override
    public void close() throws IOException {
        producer.close();
    }

    private TransactionResolution check(MessageView view) {
        var check = Wire.Delivery.of(view);
        int earlier = checks.add(check);
        var verdicts = options.verdicts().getOrDefault(check.message().body(), List.of("UNKNOWN"));
        return TransactionResolution.valueOf(verdicts.get(Math.min(earlier, verdicts.size() - 1)));
    }
}
