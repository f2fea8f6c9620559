import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.tools.ConsumerPerformance;
import org.apache.kafka.tools.ProducerPerformance;

import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;

/**
 * Runs Kafka's tools one after another in one JVM, so that every broker meets the same warm client.
 * Arguments: two named pipes. The first brings a command, with one word on each line. The second
 * gets what it prints, and then "done". Any failure ends the JVM.
 */
public class KafkaTools {
    private static final long TIMEOUT_NANOS = 120_000_000_000L;

    public static void main(String[] pipes) throws Exception {
        System.out.println("ready");
        while (true) {
            String[] words = Files.readAllLines(Path.of(pipes[0])).toArray(String[]::new);
            try (var out = new PrintStream(pipes[1])) {
                System.setOut(out);
                run(words[0], Arrays.copyOfRange(words, 1, words.length));
                out.println("done");
            } catch (Exception error) {
                error.printStackTrace();
                System.exit(1);
            }
        }
    }

    private static void run(String command, String[] args) throws Exception {
        switch (command) {
            case "produce" -> ProducerPerformance.main(args);
            case "consume" -> ConsumerPerformance.main(args);
            // These take an address, a topic and its number of partitions.
            case "create", "count" -> {
                int partitions = Integer.parseInt(args[2]);
                try (var admin = Admin.create(Map.of("bootstrap.servers", args[0]))) {
                    if (command.equals("create")) {
                        var topic = new NewTopic(args[1], partitions, (short) 1);
                        admin.createTopics(List.of(topic)).all().get();
                    }
                    System.out.println(count(admin, args[1], partitions));
                }
            }
            default -> throw new IllegalArgumentException(command);
        }
    }

    /** The records in a topic. A new partition exists some time before it is served. */
    private static long count(Admin admin, String topic, int partitions) throws Exception {
        var asked = new HashMap<TopicPartition, OffsetSpec>();
        for (int partition = 0; partition < partitions; partition++) {
            asked.put(new TopicPartition(topic, partition), OffsetSpec.latest());
        }
        for (long start = System.nanoTime(); ; Thread.sleep(200)) {
            try {
                var ends = admin.listOffsets(asked).all().get().values();
                return ends.stream().mapToLong(end -> end.offset()).sum();
            } catch (ExecutionException error) {
                if (System.nanoTime() - start > TIMEOUT_NANOS) {
                    throw error;
                }
            }
        }
    }
}
