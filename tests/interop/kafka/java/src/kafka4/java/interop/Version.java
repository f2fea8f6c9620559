package interop;

import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.admin.AdminClient;
import org.apache.kafka.clients.admin.TopicDescription;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.KafkaFuture;
import org.apache.kafka.common.TopicPartition;

/** What differs between the clients: this is 4's. */
final class Version {
    private Version() {}

    static Actor open(Wire.Request request) {
        return switch (request.kind()) {
            case "tools" -> new Tools();
            case "share" -> new ShareConsumer(request.config());
            case "streams" -> new Streams(request.config());
            case "console" -> new Console(request.config());
            default -> throw new IllegalArgumentException(request.kind());
        };
    }

    /** The broker matches it, which takes group.protocol=consumer. */
    static void subscribe(KafkaConsumer<?, ?> consumer, String pattern) {
        consumer.subscribe(new SubscriptionPattern(pattern));
    }

    static OffsetAndMetadata committed(KafkaConsumer<?, ?> consumer, TopicPartition at) {
        return consumer.committed(Set.of(at)).get(at);
    }

    /** Only the constructor that is to be removed can speak for a group without being in it. */
    @SuppressWarnings("removal")
    static void sendOffsets(
            KafkaProducer<?, ?> producer,
            Map<TopicPartition, OffsetAndMetadata> offsets,
            String group,
            Object member) {
        producer.sendOffsetsToTransaction(
                offsets,
                member == null ? new ConsumerGroupMetadata(group) : (ConsumerGroupMetadata) member);
    }

    static Object member(KafkaConsumer<?, ?> consumer) {
        return consumer.groupMetadata();
    }

    static KafkaFuture<TopicDescription> describe(AdminClient admin, String topic) {
        return admin.describeTopics(List.of(topic)).topicNameValues().get(topic);
    }

    static KafkaFuture<?> begin(AdminClient admin, Wire.Request request) {
        var commits =
                Wire.Position.commits(
                        request.positions() == null ? List.of() : request.positions());
        return switch (request.op()) {
            case "cluster_id" -> admin.describeCluster().clusterId();
            case "topic_id" ->
                    describe(admin, request.topic()).thenApply(it -> it.topicId().toString());
            case "set_offsets" -> admin.alterConsumerGroupOffsets(request.group(), commits).all();
            case "delete_share_group" -> admin.deleteShareGroups(List.of(request.group())).all();
            case "delete_offsets" ->
                    admin.deleteConsumerGroupOffsets(request.group(), commits.keySet()).all();
            default -> throw new IllegalArgumentException(request.op());
        };
    }
}
