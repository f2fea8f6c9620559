package interop;

import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.AdminClient;
import org.apache.kafka.clients.admin.DescribeClusterOptions;
import org.apache.kafka.clients.admin.DescribeConfigsOptions;
import org.apache.kafka.clients.admin.ListConsumerGroupOffsetsSpec;
import org.apache.kafka.clients.admin.ListTopicsOptions;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.acl.AclBindingFilter;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.quota.ClientQuotaFilter;

/** The admin calls behind the pages of kafka-ui, with its options, about a topic's partition 0. */
final class Console implements Actor {
    private final AdminClient admin;

    Console(Map<String, Object> config) {
        admin = AdminClient.create(config);
    }

    @Override
    public Object run(Wire.Request request) throws Exception {
        var at = new TopicPartition(request.topic(), 0);
        return switch (request.op()) {
            case "cluster" -> {
                var options = new DescribeClusterOptions().includeAuthorizedOperations(true);
                var cluster = admin.describeCluster(options);
                yield Map.of(
                        "id", cluster.clusterId().get(),
                        "controller", cluster.controller().get().id(),
                        "nodes", cluster.nodes().get().stream().map(it -> it.id()).toList());
            }
            case "features" ->
                    admin.describeFeatures().featureMetadata().get().finalizedFeatures().keySet();
            case "broker_configs" -> configs(ConfigResource.Type.BROKER, "" + controller());
            case "topic_configs" -> configs(ConfigResource.Type.TOPIC, at.topic());
            case "all_topics" -> {
                var names = admin.listTopics(new ListTopicsOptions().listInternal(true)).names();
                yield admin.describeTopics(names.get()).allTopicNames().get().keySet();
            }
            case "offsets" ->
                    List.of(offset(at, OffsetSpec.earliest()), offset(at, OffsetSpec.latest()));
            case "group_offsets" -> {
                var specs = Map.of(request.group(), new ListConsumerGroupOffsetsSpec());
                var groups = admin.listConsumerGroupOffsets(specs).all().get();
                yield groups.get(request.group()).get(at).offset();
            }
            case "log_dirs" -> {
                int node = controller();
                var folders = admin.describeLogDirs(List.of(node)).allDescriptions().get();
                yield folders.get(node).values().stream()
                        .anyMatch(it -> it.replicaInfos().containsKey(at));
            }
            case "producers" ->
                    admin
                            .describeProducers(List.of(at))
                            .all()
                            .get()
                            .get(at)
                            .activeProducers()
                            .stream()
                            .map(it -> it.lastSequence())
                            .toList();
            case "acls" -> admin.describeAcls(AclBindingFilter.ANY).values().get().size();
            case "quotas" ->
                    admin.describeClientQuotas(ClientQuotaFilter.all()).entities().get().size();
            default -> throw new IllegalArgumentException(request.op());
        };
    }

    private int controller() throws Exception {
        return admin.describeCluster().controller().get().id();
    }

    private long offset(TopicPartition at, OffsetSpec spec) throws Exception {
        return admin.listOffsets(Map.of(at, spec)).partitionResult(at).get().offset();
    }

    private Map<String, String> configs(ConfigResource.Type type, String name) throws Exception {
        var resource = new ConfigResource(type, name);
        var options = new DescribeConfigsOptions().includeSynonyms(true).includeDocumentation(true);
        var config = admin.describeConfigs(List.of(resource), options).all().get().get(resource);
        Map<String, String> values = new HashMap<>();
        config.entries().forEach(it -> values.put(it.name(), it.value()));
        return values;
    }

    @Override
    public void close() {
        admin.close(Duration.ZERO);
    }
}
