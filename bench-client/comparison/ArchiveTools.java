import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

import java.io.EOFException;
import java.io.IOException;
import java.io.PrintStream;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.IntStream;

/**
 * The clients of ../archive. It takes commands as KafkaTools does. Each has an address and a topic,
 * and then the arguments of its method.
 */
public class ArchiveTools {
    private static final int VALUES_PER_KEY = 10;
    private static final int PARTITION_FETCH_BYTES = 1 << 20;
    private static final ByteBuffer ANSWER = ByteBuffer.allocateDirect(64 << 20);

    private final String address;
    private final String topic;

    private ArchiveTools(String address, String topic) {
        this.address = address;
        this.topic = topic;
    }

    public static void main(String[] pipes) throws Exception {
        System.out.println("ready");
        while (true) {
            String[] words = Files.readAllLines(Path.of(pipes[0])).toArray(String[]::new);
            try (var out = new PrintStream(pipes[1])) {
                System.setOut(out);
                new ArchiveTools(words[1], words[2]).run(words[0], Arrays.copyOfRange(words, 3, words.length));
                out.println("done");
            } catch (Exception error) {
                error.printStackTrace();
                System.exit(1);
            }
        }
    }

    private void run(String command, String[] args) throws Exception {
        int[] numbers = Arrays.stream(args).filter(arg -> !arg.contains("=")).mapToInt(Integer::parseInt).toArray();
        switch (command) {
            case "fill" -> fill(numbers[0], numbers[1], numbers[2]);
            case "roll" -> roll(numbers[0]);
            case "configure" -> configure(args);
            case "check" -> check(numbers[0], numbers[1]);
            case "replay" -> replay(numbers[0]);
            case "delete" -> {
                try (var admin = admin()) {
                    admin.deleteTopics(List.of(topic)).all().get();
                }
            }
            default -> throw new IllegalArgumentException(command);
        }
    }

    private static void require(boolean holds, String problem) {
        if (!holds) {
            throw new IllegalStateException(problem);
        }
    }

    private Admin admin() {
        return Admin.create(Map.of("bootstrap.servers", address));
    }

    /** It lingers so that every broker gets full batches. */
    private KafkaProducer<byte[], byte[]> producer() {
        Map<String, Object> settings = Map.of("bootstrap.servers", address, "linger.ms", 1000,
                "enable.idempotence", false, "max.in.flight.requests.per.connection", 1);
        return new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
    }

    private KafkaConsumer<byte[], byte[]> consumer() {
        Map<String, Object> settings = Map.of("bootstrap.servers", address, "auto.offset.reset", "earliest");
        return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    private List<TopicPartition> first(int partitions) {
        return IntStream.range(0, partitions).mapToObj(index -> new TopicPartition(topic, index)).toList();
    }

    /** The key of each record, which is the same on every call. */
    private static int[] keys(int count) {
        return new SplittableRandom(1).ints(count, 0, Math.max(1, count / VALUES_PER_KEY)).toArray();
    }

    private static byte[] keyBytes(int key) {
        return Long.toString(1_000_000_000_000L + key).getBytes();
    }

    /** Makes the topic if need be. A value is its record's number, and then random bytes. */
    private void fill(int partitions, int count, int size) throws Exception {
        try (var admin = admin()) {
            if (!admin.listTopics().names().get().contains(topic)) {
                admin.createTopics(List.of(new NewTopic(topic, partitions, (short) 1))).all().get();
            }
        }
        var failure = new AtomicReference<Exception>();
        var random = new SplittableRandom(2);
        byte[] value = new byte[size];
        int number = 0;
        try (var producer = producer()) {
            for (int key : keys(count)) {
                random.nextBytes(value);
                ByteBuffer.wrap(value).putInt(number++);
                var record = new ProducerRecord<>(topic, key % partitions, keyBytes(key), value);
                producer.send(record, (stored, error) -> failure.compareAndSet(null, error));
            }
        }
        if (failure.get() != null) {
            throw failure.get();
        }
    }

    /** Kafka never compacts the segment that it writes to, so each partition gets a new one, with one record. */
    private void roll(int partitions) throws Exception {
        configure("segment.ms=100");
        Thread.sleep(1000);
        try (var producer = producer()) {
            var sends = first(partitions).stream()
                    .map(it -> producer.send(new ProducerRecord<>(topic, it.partition(), "end".getBytes(), new byte[1])))
                    .toList();
            producer.flush();
            for (var send : sends) {
                send.get();
            }
        }
    }

    private void configure(String... settings) throws Exception {
        var changes = new ArrayList<AlterConfigOp>();
        for (String setting : settings) {
            String[] pair = setting.split("=");
            changes.add(new AlterConfigOp(new ConfigEntry(pair[0], pair[1]), AlterConfigOp.OpType.SET));
        }
        try (var admin = admin()) {
            admin.incrementalAlterConfigs(Map.of(new ConfigResource(ConfigResource.Type.TOPIC, topic), changes)).all().get();
        }
    }

    /** Fails unless exactly the last value of each key is left of `count` records. */
    private void check(int partitions, int count) {
        int[] keys = keys(count);
        int[] last = new int[count];
        Arrays.fill(last, -1);
        for (int number = 0; number < count; number++) {
            last[keys[number]] = number;
        }
        try (var consumer = consumer()) {
            consumer.assign(first(partitions));
            var ends = consumer.endOffsets(first(partitions));
            while (ends.entrySet().stream().anyMatch(end -> consumer.position(end.getKey()) < end.getValue())) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    // The others are from `roll`.
                    if (record.value().length > 1) {
                        int number = ByteBuffer.wrap(record.value()).getInt();
                        require(last[keys[number]] == number, "a replaced value is left");
                        last[keys[number]] = -1;
                    }
                }
            }
        }
        require(Arrays.stream(last).allMatch(number -> number < 0), "the last value of a key is lost");
    }

    /**
     * Reads the first partitions from offset 0, and prints the records, their batches' bytes and the
     * seconds. It looks only at the batches' headers, since it may share a core with the S3 server.
     */
    private void replay(int partitions) throws IOException {
        long[] next = new long[partitions];
        long[] ends = new long[partitions];
        Arrays.fill(ends, Long.MAX_VALUE);
        long bytes = 0;
        String[] host = address.split(":");
        try (var socket = SocketChannel.open(new InetSocketAddress(host[0], Integer.parseInt(host[1])))) {
            long began = System.nanoTime();
            while (true) {
                int[] unread = IntStream.range(0, partitions).filter(it -> next[it] < ends[it]).toArray();
                if (unread.length == 0) {
                    break;
                }
                socket.write(fetchRequest(unread, next));
                receive(socket, receive(socket, 4).getInt());
                bytes += takeBatches(next, ends);
            }
            System.out.println(Arrays.stream(next).sum() + " " + bytes + " " + (System.nanoTime() - began) / 1e9);
        }
    }

    /** Fetch, in version 4, with the limits that Java's consumer has by default. */
    private ByteBuffer fetchRequest(int[] partitions, long[] next) {
        var request = ByteBuffer.allocate(512 + 16 * partitions.length).position(4);
        request.putShort((short) 1).putShort((short) 4).putInt(0).putShort((short) 0);
        request.putInt(-1).putInt(500).putInt(1).putInt(50 << 20).put((byte) 0);
        request.putInt(1).putShort((short) topic.length()).put(topic.getBytes()).putInt(partitions.length);
        for (int partition : partitions) {
            request.putInt(partition).putLong(next[partition]).putInt(PARTITION_FETCH_BYTES);
        }
        return request.putInt(0, request.position() - 4).flip();
    }

    private static ByteBuffer receive(SocketChannel socket, int bytes) throws IOException {
        for (ANSWER.clear().limit(bytes); ANSWER.hasRemaining(); ) {
            if (socket.read(ANSWER) < 0) {
                throw new EOFException();
            }
        }
        return ANSWER.flip();
    }

    /** Advances the offsets over the whole batches in ANSWER, and returns their bytes. */
    private long takeBatches(long[] next, long[] ends) {
        long bytes = 0;
        if (ANSWER.getInt(8) == 0) {
            return 0;
        }
        // After the correlation id, the throttle time, the number of topics and the one name.
        for (int left = ANSWER.position(14 + topic.length()).getInt(); left > 0; left--) {
            int partition = ANSWER.getInt();
            short error = ANSWER.getShort();
            require(error == 0, "a fetch failed with error " + error);
            ends[partition] = ANSWER.getLong();
            ANSWER.getLong();
            require(ANSWER.getInt() <= 0, "there are aborted transactions");
            int end = Math.max(0, ANSWER.getInt()) + ANSWER.position();
            for (int at = ANSWER.position(), size; at + 12 <= end; at += size) {
                size = 12 + ANSWER.getInt(at + 8);
                if (at + size > end) {
                    break;
                }
                require(ANSWER.getLong(at) == next[partition], "a batch is missing or repeated");
                next[partition] += ANSWER.getInt(at + 23) + 1;
                bytes += size;
            }
            ANSWER.position(end);
        }
        return bytes;
    }
}
