package interop;

import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.AdminClient;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.AlterConfigOp.OpType;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.CreateTopicsOptions;
import org.apache.kafka.clients.admin.MemberDescription;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.common.KafkaFuture;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.TopicPartitionInfo;
import org.apache.kafka.common.config.ConfigResource;

/** The calls that both versions have. The newer one deprecates some. */
@SuppressWarnings({"deprecation", "removal"})
final class Admin implements Actor {
    private record Partition(int leader, List<Integer> replicas, List<Integer> inSync) {}

    private record Group(String state, String assignor, Map<String, List<Integer>> members) {}

    private final AdminClient admin;

    Admin(Map<String, Object> config) {
        admin = AdminClient.create(config);
    }

    @Override
    public Object run(Wire.Request request) throws Exception {
        return begin(request).get();
    }

    private KafkaFuture<?> begin(Wire.Request request) {
        String topic = request.topic();
        String group = request.group();
        return switch (request.op()) {
            case "nodes" ->
                    admin.describeCluster().nodes().thenApply(it -> addresses(List.copyOf(it)));
            case "topics" -> admin.listTopics().names();
            case "create_topic" -> {
                var wanted = new NewTopic(topic, request.count(), (short) request.replicas());
                var options = new CreateTopicsOptions().validateOnly(request.dryRun());
                yield admin.createTopics(List.of(wanted.configs(request.changes())), options).all();
            }
            case "delete_topic" -> admin.deleteTopics(List.of(topic)).all();
            case "partitions" ->
                    Version.describe(admin, topic)
                            .thenApply(
                                    it -> it.partitions().stream().map(Admin::describe).toList());
            case "grow" ->
                    admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(request.count())))
                            .all();
            case "configs" -> configs(resource(request));
            case "configure" -> configure(resource(request), request.changes());
            case "delete_records" -> {
                Wire.Position before = request.positions().get(0);
                var wanted = Map.of(before.at(), RecordsToDelete.beforeOffset(before.offset()));
                yield admin.deleteRecords(wanted)
                        .lowWatermarks()
                        .get(before.at())
                        .thenApply(it -> it.lowWatermark());
            }
            case "groups" ->
                    admin.listConsumerGroups()
                            .all()
                            .thenApply(all -> all.stream().map(it -> it.groupId()).toList());
            case "group" -> group(group);
            case "delete_group" -> admin.deleteConsumerGroups(List.of(group)).all();
            case "group_offsets" -> offsets(group);
            default -> Version.begin(admin, request);
        };
    }

    private static Map<Integer, String> addresses(List<Node> nodes) {
        Map<Integer, String> addresses = new HashMap<>();
        nodes.forEach(node -> addresses.put(node.id(), node.host() + ":" + node.port()));
        return addresses;
    }

    private static Partition describe(TopicPartitionInfo partition) {
        return new Partition(
                partition.leader() == null ? -1 : partition.leader().id(),
                partition.replicas().stream().map(Node::id).toList(),
                partition.isr().stream().map(Node::id).toList());
    }

    /** Only the newer version has groups' configs. */
    private static ConfigResource resource(Wire.Request request) {
        return request.group() == null
                ? new ConfigResource(ConfigResource.Type.TOPIC, request.topic())
                : new ConfigResource(ConfigResource.Type.valueOf("GROUP"), request.group());
    }

    private KafkaFuture<?> configs(ConfigResource resource) {
        return admin.describeConfigs(List.of(resource))
                .values()
                .get(resource)
                .thenApply(
                        config -> {
                            Map<String, String> values = new HashMap<>();
                            config.entries().forEach(it -> values.put(it.name(), it.value()));
                            return values;
                        });
    }

    private KafkaFuture<?> configure(ConfigResource resource, Map<String, String> changes) {
        List<AlterConfigOp> steps = new ArrayList<>();
        changes.forEach(
                (name, value) -> {
                    OpType type = value == null ? OpType.DELETE : OpType.SET;
                    steps.add(new AlterConfigOp(new ConfigEntry(name, value), type));
                });
        return admin.incrementalAlterConfigs(Map.of(resource, steps)).all();
    }

    private KafkaFuture<?> group(String group) {
        return admin.describeConsumerGroups(List.of(group))
                .describedGroups()
                .get(group)
                .thenApply(
                        it -> {
                            Map<String, List<Integer>> members = new HashMap<>();
                            it.members().forEach(one -> members.put(one.clientId(), held(one)));
                            return new Group(it.state().name(), it.partitionAssignor(), members);
                        });
    }

    private static List<Integer> held(MemberDescription member) {
        var partitions = member.assignment().topicPartitions();
        return partitions.stream().map(TopicPartition::partition).sorted().toList();
    }

    private KafkaFuture<?> offsets(String group) {
        return admin.listConsumerGroupOffsets(group)
                .partitionsToOffsetAndMetadata()
                .thenApply(
                        commits ->
                                commits.entrySet().stream()
                                        .map(it -> Wire.Position.of(it.getKey(), it.getValue()))
                                        .toList());
    }

    @Override
    public void close() {
        admin.close(Duration.ZERO);
    }
}
