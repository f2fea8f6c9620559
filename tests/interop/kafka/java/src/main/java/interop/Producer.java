package interop;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.ByteArraySerializer;

final class Producer implements Actor {
    private final KafkaProducer<byte[], byte[]> producer;
    private final Map<String, Actor> actors;

    Producer(Map<String, Object> config, Map<String, Actor> actors) {
        this.actors = actors;
        producer =
                new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer());
    }

    @Override
    public Object run(Wire.Request request) throws InterruptedException {
        switch (request.op()) {
            case "send" -> {
                return send(request.topic(), request.records());
            }
            case "init_transactions" -> producer.initTransactions();
            case "begin" -> producer.beginTransaction();
            case "send_offsets" -> {
                var offsets = Wire.Position.commits(request.positions());
                String name = request.name();
                Object member = name == null ? null : ((Consumer) actors.get(name)).member();
                Version.sendOffsets(producer, offsets, request.group(), member);
            }
            case "commit" -> producer.commitTransaction();
            case "abort" -> producer.abortTransaction();
            default -> throw new IllegalArgumentException(request.op());
        }
        return null;
    }

    private List<Wire.Sent> send(String topic, List<Wire.Record> records)
            throws InterruptedException {
        List<Future<RecordMetadata>> pending = new ArrayList<>();
        for (Wire.Record given : records) {
            var record =
                    new ProducerRecord<>(
                            topic,
                            given.partition(),
                            given.timestamp(),
                            Wire.bytes(given.key()),
                            Wire.bytes(given.value()));
            given.headers().forEach(it -> record.headers().add(it.get(0), Wire.bytes(it.get(1))));
            pending.add(producer.send(record));
        }
        producer.flush();
        List<Wire.Sent> answers = new ArrayList<>();
        for (Future<RecordMetadata> each : pending) {
            try {
                RecordMetadata sent = each.get();
                answers.add(new Wire.Sent(sent.partition(), sent.offset(), sent.timestamp(), null));
            } catch (ExecutionException e) {
                answers.add(new Wire.Sent(-1, -1, -1, Wire.Failure.of(e)));
            }
        }
        return answers;
    }

    @Override
    public void close() {
        producer.close(Duration.ZERO);
    }
}
