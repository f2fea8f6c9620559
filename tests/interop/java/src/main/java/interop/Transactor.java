package interop;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.hook.SendMessageContext;
import org.apache.rocketmq.client.hook.SendMessageHook;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Sends in transactions, decides as each message says, and records its check-backs. */
@SuppressWarnings("deprecation") // Hooks and repeated ends need the producer's implementation.
final class Transactor extends Actor implements TransactionListener, SendMessageHook {
    private static final Map<String, LocalTransactionState> VERDICTS =
            Map.of(
                    "commit", LocalTransactionState.COMMIT_MESSAGE,
                    "rollback", LocalTransactionState.ROLLBACK_MESSAGE,
                    "unknown", LocalTransactionState.UNKNOW);

    private final String name;
    private final boolean hesitant;
    private final Queue<Wire.Received> checks;
    private final TransactionMQProducer producer;

    /** By unique id. A transaction's own result lacks the offset id. */
    private final Map<String, SendMessageContext> halves = new ConcurrentHashMap<>();

    Transactor(String name, Wire.Options options, Queue<Wire.Received> checks)
            throws MQClientException {
        this.name = name;
        this.checks = checks;
        hesitant = options.hesitant();
        producer = new TransactionMQProducer(options.group(), hook(options));
        configure(producer, name, options);
        producer.setSendMsgTimeout(TIMEOUT_MILLIS);
        producer.setTransactionListener(this);
        producer.getDefaultMQProducerImpl().registerSendMessageHook(this);
        producer.start();
    }

    @Override
    void close() {
        producer.shutdown();
    }

    @Override
    Object run(Wire.Request request) throws Exception {
        return switch (request.op()) {
            case "send" -> send(request);
            case "end" -> {
                SendMessageContext half = halves.get(request.key());
                producer.getDefaultMQProducerImpl()
                        .endTransaction(
                                half.getMessage(),
                                half.getSendResult(),
                                VERDICTS.get(request.verdict()),
                                null);
                yield null;
            }
            default -> super.run(request);
        };
    }

    private Wire.Outcome send(Wire.Request request) {
        List<Wire.Sent> sent = new ArrayList<>();
        try {
            for (Wire.Outgoing outgoing : request.messages()) {
                Message message = outgoing.toClient(request.topic());
                String uniqueId = producer.sendMessageInTransaction(message, null).getMsgId();
                sent.add(Wire.Sent.of(halves.get(uniqueId).getSendResult()));
            }
            return new Wire.Outcome(sent, null);
        } catch (MQClientException e) {
            return new Wire.Outcome(sent, Wire.Failure.of(e));
        }
    }

    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
        return VERDICTS.get(message.getProperty("local"));
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
        checks.add(Wire.Received.of(name, message));
        return VERDICTS.get(hesitant ? "unknown" : message.getProperty("checked"));
    }

    @Override
    public String hookName() {
        return name;
    }

    @Override
    public void sendMessageBefore(SendMessageContext context) {}

    @Override
    public void sendMessageAfter(SendMessageContext context) {
        if (context.getSendResult() != null) {
            halves.put(context.getSendResult().getMsgId(), context);
        }
    }
}
