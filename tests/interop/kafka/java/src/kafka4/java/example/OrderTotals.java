package example;

import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.CloseOptions;
import org.apache.kafka.streams.CloseOptions.GroupMembershipOperation;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Produced;

/** The example of docs/streams.md. Its argument is the address of a broker's Kafka port. */
public final class OrderTotals {
    private OrderTotals() {}

    public static void main(String[] args) {
        var builder = new StreamsBuilder();
        builder.stream("orders", Consumed.with(Serdes.String(), Serdes.String()))
                .filter((customer, amount) -> amount != null && amount.matches("\\d{1,9}"))
                .mapValues(amount -> Long.parseLong(amount))
                .groupByKey(Grouped.with(Serdes.String(), Serdes.Long()))
                .reduce(Long::sum)
                .toStream()
                .mapValues((customer, total) -> customer + " has spent " + total)
                .to("totals", Produced.with(Serdes.String(), Serdes.String()));

        var config = new Properties();
        config.put("bootstrap.servers", args[0]);
        config.put("application.id", "order-totals");
        config.put("processing.guarantee", "exactly_once_v2");
        // A total for every order. The cache would keep only a customer's last of each commit.
        config.put("statestore.cache.max.bytes", "0");

        var streams = new KafkaStreams(builder.build(), config);
        // Otherwise the next start waits for this member's session to time out.
        var leaving = CloseOptions.groupMembershipOperation(GroupMembershipOperation.LEAVE_GROUP);
        Runtime.getRuntime().addShutdownHook(new Thread(() -> streams.close(leaving)));
        streams.start();
    }
}
