import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;

import java.util.Random;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicLong;

/**
 * Sends messages of 1 KiB, 256 in flight. Arguments: NAMESRV TOPIC (COUNT | SECONDSs) [consume].
 * With the last, a push consumer reads the topic, which must be new, and has to get them all.
 */
public class StockProducer {
    private static final int IN_FLIGHT = 256;
    private static final long PATIENCE_NANOS = 60_000_000_000L;

    public static void main(String[] args) throws Exception {
        boolean isTimed = args[2].endsWith("s"), consumes = args.length > 3;
        double amount = Double.parseDouble(args[2].replace("s", ""));
        var consumed = new AtomicLong();
        if (consumes) {
            startConsumer(args[0], args[1], consumed);
        }
        var producer = new DefaultMQProducer("stock");
        producer.setNamesrvAddr(args[0]);
        producer.setSendMsgTimeout(30_000);
        producer.start();

        var places = new Semaphore(IN_FLIGHT);
        var acknowledged = new AtomicLong();
        var callback =
                new SendCallback() {
                    @Override
                    public void onSuccess(SendResult result) {
                        if (result.getSendStatus() == SendStatus.SEND_OK) {
                            acknowledged.incrementAndGet();
                        }
                        places.release();
                    }

                    @Override
                    public void onException(Throwable error) {
                        System.err.println(error);
                        places.release();
                    }
                };
        byte[] body = new byte[1024];
        new Random().nextBytes(body);
        long start = System.nanoTime(), count = 0;
        for (; (isTimed ? (System.nanoTime() - start) / 1e9 : count) < amount; count++) {
            places.acquire();
            producer.send(new Message(args[1], body), callback);
        }
        places.acquire(IN_FLIGHT);
        double rate = acknowledged.get() * 1e9 / (System.nanoTime() - start);
        long deadline = System.nanoTime() + PATIENCE_NANOS;
        while (consumes && consumed.get() < acknowledged.get() && System.nanoTime() < deadline) {
            Thread.sleep(10);
        }
        System.out.printf(
                "%d sent, %d acknowledged, %.0f per second%s.%n",
                count, acknowledged.get(), rate, consumes ? "; " + consumed + " consumed" : "");
        producer.shutdown();
        boolean missedSome = consumes && consumed.get() < acknowledged.get();
        // A few refusals do not spoil the figure.
        System.exit(acknowledged.get() >= 0.99 * count && !missedSome ? 0 : 1);
    }

    private static void startConsumer(String nameServer, String topic, AtomicLong consumed)
            throws Exception {
        var consumer = new DefaultMQPushConsumer(topic);
        consumer.setNamesrvAddr(nameServer);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
        MessageListenerConcurrently listener =
                (messages, context) -> {
                    consumed.addAndGet(messages.size());
                    return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
                };
        consumer.registerMessageListener(listener);
        consumer.start();
    }
}
