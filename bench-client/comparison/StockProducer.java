import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;

import java.util.Random;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicLong;

/** Sends messages of 1 KiB, 256 in flight. Arguments: NAMESRV TOPIC COUNT. */
public class StockProducer {
    private static final int IN_FLIGHT = 256;

    public static void main(String[] args) throws Exception {
        long count = Long.parseLong(args[2]);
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
        long start = System.nanoTime();
        for (long sent = 0; sent < count; sent++) {
            places.acquire();
            producer.send(new Message(args[1], body), callback);
        }
        places.acquire(IN_FLIGHT);
        double rate = acknowledged.get() * 1e9 / (System.nanoTime() - start);
        System.out.printf("%d sent, %d acknowledged, %.0f per second.%n", count, acknowledged.get(), rate);
        producer.shutdown();
        // A few refusals do not spoil the figure.
        System.exit(acknowledged.get() >= 0.99 * count ? 0 : 1);
    }
}
