import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.errors.RetriableException;
import org.apache.kafka.common.message.EndTxnRequestData;
import org.apache.kafka.common.message.EndTxnResponseData;
import org.apache.kafka.common.message.InitProducerIdRequestData;
import org.apache.kafka.common.message.InitProducerIdResponseData;
import org.apache.kafka.common.message.ProduceRequestData;
import org.apache.kafka.common.message.ProduceResponseData;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.protocol.ApiMessage;
import org.apache.kafka.common.protocol.Errors;
import org.apache.kafka.common.record.internal.MemoryRecords;
import org.apache.kafka.common.record.internal.SimpleRecord;
import org.apache.kafka.common.requests.AbstractResponse;
import org.apache.kafka.common.requests.RequestHeader;
import org.apache.kafka.common.requests.RequestUtils;
import org.apache.kafka.common.serialization.ByteArraySerializer;

import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.stream.LongStream;

/** The loads of ../transactions. It takes commands as KafkaTools does, and prints JSON. */
public class TransactionTools {
    private static final String TOPIC = "transactions";
    private static final int PARTITIONS = 16;
    private static final int RECORDS = 10;
    private static final int CONNECTIONS = 128;
    private static final int IN_FLIGHT = 8;
    private static final int IDLE_SECONDS = 15;
    private static final long SECOND = 1_000_000_000L;

    /** Transactions, or transactional ids and idempotent producers that are used once. */
    private enum Work { COMMITS, ABORTS, IDS, PRODUCERS }

    private static final List<KafkaProducer<byte[], byte[]>> producers = new ArrayList<>();
    private static boolean keyed;

    public static void main(String[] pipes) throws Exception {
        System.out.println("ready");
        while (true) {
            String[] words = Files.readAllLines(Path.of(pipes[0])).toArray(String[]::new);
            try (var out = new PrintStream(pipes[1])) {
                System.setOut(out);
                run(words);
                out.println("done");
            } catch (Exception error) {
                error.printStackTrace();
                System.exit(1);
            }
        }
    }

    private static void run(String[] words) throws Exception {
        switch (words[0]) {
            // An address, the number of producers, and whether records have keys.
            case "open" -> {
                keyed = Boolean.parseBoolean(words[3]);
                open(words[1], Integer.parseInt(words[2]));
            }
            case "close" -> close();
            // Seconds, and the transactions in each, or 0 for no limit.
            case "transact" -> transact(Long.parseLong(words[1]) * SECOND, Long.parseLong(words[2]));
            // An address, a count and the broker's process id.
            case "commits", "aborts", "ids", "producers" ->
                    watchMemory(Work.valueOf(words[0].toUpperCase()), words[1], Long.parseLong(words[2]), words[3]);
            default -> throw new IllegalArgumentException(words[0]);
        }
    }

    private static void open(String address, int count) throws Exception {
        try (var admin = Admin.create(Map.of("bootstrap.servers", address))) {
            if (!admin.listTopics().names().get().contains(TOPIC)) {
                admin.createTopics(List.of(new NewTopic(TOPIC, PARTITIONS, (short) 1))).all().get();
            }
        }
        var bytes = new ByteArraySerializer();
        for (int n = 0; n < count; n++) {
            Map<String, Object> config = Map.of("bootstrap.servers", address, "transactional.id", "stock-" + n);
            producers.add(new KafkaProducer<>(config, bytes, bytes));
        }
        together(producers.stream().<Callable<Object>>map(it -> Executors.callable(it::initTransactions)).toList());
    }

    private static void close() {
        producers.forEach(KafkaProducer::close);
        producers.clear();
    }

    private static <T> List<T> together(List<Callable<T>> tasks) throws Exception {
        var threads = Executors.newCachedThreadPool();
        List<T> results = new ArrayList<>();
        for (var each : threads.invokeAll(tasks)) {
            results.add(each.get());
        }
        threads.shutdown();
        return results;
    }

    private static void transact(long nanos, long rate) throws Exception {
        long start = System.nanoTime();
        long spacing = rate == 0 ? 0 : SECOND / rate;
        List<Callable<long[]>> tasks = new ArrayList<>();
        for (var producer : producers) {
            long first = start + spacing * tasks.size();
            tasks.add(() -> commits(producer, first, spacing * producers.size(), start + nanos));
        }
        long[] times = together(tasks).stream().flatMapToLong(LongStream::of).sorted().toArray();
        System.out.printf(
                "{\"count\": %d, \"per_second\": %d, \"p50_micros\": %d, \"p99_micros\": %d}%n",
                times.length,
                times.length * SECOND / (System.nanoTime() - start),
                times[times.length / 2] / 1000,
                times[(int) (times.length * 0.99)] / 1000);
    }

    /** The nanoseconds that each commit took. */
    private static long[] commits(KafkaProducer<byte[], byte[]> producer, long due, long period, long end)
            throws InterruptedException {
        var random = ThreadLocalRandom.current();
        var value = new byte[1024];
        random.nextBytes(value);
        var times = LongStream.builder();
        for (; Math.max(due, System.nanoTime()) < end; due += period) {
            TimeUnit.NANOSECONDS.sleep(due - System.nanoTime());
            producer.beginTransaction();
            for (int n = 0; n < RECORDS; n++) {
                byte[] key = keyed ? Integer.toString(random.nextInt(1_000_000)).getBytes() : null;
                producer.send(new ProducerRecord<>(TOPIC, key, value));
            }
            long began = System.nanoTime();
            // Without this, a sender thread that is preempted may send the EndTxn before the records.
            producer.flush();
            producer.commitTransaction();
            times.add(System.nanoTime() - began);
        }
        return times.build().toArray();
    }

    private static void watchMemory(Work work, String address, long count, String pid) throws Exception {
        open(address, 1);
        close();
        List<Link> links = new ArrayList<>();
        while (links.size() < CONNECTIONS) {
            links.add(new Link(address, work));
        }
        List<Long> kibibytes = new ArrayList<>(List.of(anonymous(pid)));
        long start = System.nanoTime();
        long done = 0;
        while (kibibytes.size() <= 10) {
            for (Link link : links) {
                done += link.receive();
                link.send();
            }
            while (kibibytes.size() <= Math.min(10, 10 * done / count)) {
                kibibytes.add(anonymous(pid));
            }
        }
        for (Link link : links) {
            link.receive();
            link.socket.close();
        }
        long seconds = (System.nanoTime() - start) / SECOND;
        TimeUnit.SECONDS.sleep(IDLE_SECONDS);
        kibibytes.add(anonymous(pid));
        System.out.printf("{\"count\": %d, \"seconds\": %d, \"kibibytes\": %s}%n", count, seconds, kibibytes);
    }

    private static long anonymous(String pid) throws IOException {
        String status = Files.readString(Path.of("/proc", pid, "status"));
        return Long.parseLong(status.replaceAll("(?s).*RssAnon:\\s*(\\d+).*", "$1"));
    }

    /** A connection on which each of several producers has one request in flight. */
    private static final class Link {
        final Socket socket;
        private final DataInputStream input;
        private final DataOutputStream output;
        private final List<RawProducer> lanes = new ArrayList<>();
        private final List<RequestHeader> sent = new ArrayList<>();

        Link(String address, Work work) throws IOException {
            String[] parts = address.split(":");
            socket = new Socket(parts[0], Integer.parseInt(parts[1]));
            socket.setTcpNoDelay(true);
            socket.setSoTimeout(60_000);
            input = new DataInputStream(new BufferedInputStream(socket.getInputStream()));
            output = new DataOutputStream(new BufferedOutputStream(socket.getOutputStream()));
            while (lanes.size() < IN_FLIGHT) {
                lanes.add(new RawProducer(work));
            }
        }

        void send() throws IOException {
            for (RawProducer lane : lanes) {
                short version = (short) (lane.next == ApiKeys.PRODUCE ? 12 : 5);
                var header = new RequestHeader(lane.next, version, "raw", sent.size());
                var bytes = RequestUtils.serialize(header.data(), header.headerVersion(), lane.request(), version);
                output.writeInt(bytes.remaining());
                output.write(bytes.array(), bytes.arrayOffset(), bytes.remaining());
                sent.add(header);
            }
            output.flush();
        }

        /** How many units of work the answers have finished. */
        int receive() throws IOException {
            int finished = 0;
            for (RequestHeader header : sent) {
                var bytes = ByteBuffer.wrap(input.readNBytes(input.readInt()));
                if (lanes.get(header.correlationId()).take(AbstractResponse.parseResponse(bytes, header).data())) {
                    finished++;
                }
            }
            sent.clear();
            return finished;
        }
    }

    /** It speaks the second version of the protocol, in which each commit gives a new epoch. */
    private static final class RawProducer {
        private static long serials;

        ApiKeys next;
        private final Work work;
        private String id;
        private long producer;
        private short epoch;

        RawProducer(Work work) {
            this.work = work;
            renew();
        }

        private void renew() {
            id = work == Work.PRODUCERS ? null : "raw-" + serials++;
            next = ApiKeys.INIT_PRODUCER_ID;
        }

        ApiMessage request() {
            return switch (next) {
                case PRODUCE -> produce();
                case END_TXN -> new EndTxnRequestData()
                        .setTransactionalId(id).setProducerId(producer).setProducerEpoch(epoch)
                        .setCommitted(work == Work.COMMITS);
                default -> new InitProducerIdRequestData().setTransactionalId(id).setTransactionTimeoutMs(60_000);
            };
        }

        private ApiMessage produce() {
            var record = new SimpleRecord(System.currentTimeMillis(), new byte[100]);
            var partition = new ProduceRequestData.PartitionProduceData()
                    .setIndex(Math.floorMod(producer, PARTITIONS))
                    .setRecords(id == null
                            ? MemoryRecords.withIdempotentRecords(Compression.NONE, producer, epoch, 0, record)
                            : MemoryRecords.withTransactionalRecords(Compression.NONE, producer, epoch, 0, record));
            var request = new ProduceRequestData().setTransactionalId(id).setAcks((short) -1).setTimeoutMs(30_000);
            request.topicData().add(
                    new ProduceRequestData.TopicProduceData().setName(TOPIC).setPartitionData(List.of(partition)));
            return request;
        }

        /** True if the answer finishes one unit of the work. */
        boolean take(ApiMessage answer) {
            if (answer instanceof InitProducerIdResponseData init && succeeded(init.errorCode())) {
                if (work == Work.IDS) {
                    renew();
                    return true;
                }
                begin(init.producerId(), init.producerEpoch());
            } else if (answer instanceof ProduceResponseData produced
                    && succeeded(produced.responses().iterator().next().partitionResponses().get(0).errorCode())) {
                if (work == Work.PRODUCERS) {
                    renew();
                    return true;
                }
                next = ApiKeys.END_TXN;
            } else if (answer instanceof EndTxnResponseData end && succeeded(end.errorCode())) {
                begin(end.producerId(), end.producerEpoch());
                return true;
            }
            return false;
        }

        private void begin(long producer, short epoch) {
            this.producer = producer;
            this.epoch = epoch;
            next = ApiKeys.PRODUCE;
        }

        /** False if the request is to be repeated. */
        private static boolean succeeded(short code) {
            var error = Errors.forCode(code).exception();
            if (error != null && !(error instanceof RetriableException)) {
                throw error;
            }
            return error == null;
        }
    }
}
