package interop;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.consumer.AckCallback;
import org.apache.rocketmq.client.consumer.AckResult;
import org.apache.rocketmq.client.consumer.AckStatus;
import org.apache.rocketmq.client.consumer.PopCallback;
import org.apache.rocketmq.client.consumer.PopResult;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.constant.ConsumeInitMode;
import org.apache.rocketmq.common.message.MessageRequestMode;
import org.apache.rocketmq.remoting.protocol.header.AckMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ChangeInvisibleTimeRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ExtraInfoUtil;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;

/** Makes POP's calls one by one, as the push consumer and the proxy do. */
final class Popper extends Admin {
    private static final int ANY_QUEUE = -1;

    private record Changed(AckStatus status, String receipt) {}

    private static final class Popped implements PopCallback {
        final CompletableFuture<PopResult> result = new CompletableFuture<>();

        @Override
        public void onSuccess(PopResult popped) {
            result.complete(popped);
        }

        @Override
        public void onException(Throwable error) {
            result.completeExceptionally(error);
        }
    }

    private static final class Acked implements AckCallback {
        final CompletableFuture<AckResult> result = new CompletableFuture<>();

        @Override
        public void onSuccess(AckResult acked) {
            result.complete(acked);
        }

        @Override
        public void onException(Throwable error) {
            result.completeExceptionally(error);
        }
    }

    Popper(String name, Wire.Options options) throws MQClientException {
        super(name, options);
    }

    @Override
    Object run(Wire.Request request) throws Exception {
        return switch (request.op()) {
            case "pop" -> pop(request.actor(), request.pop());
            case "ack" -> ack(request.receipts());
            case "change_invisible_time" -> hide(request.receipts().get(0), request.invisible());
            case "assign_pop" -> {
                api.setMessageRequestMode(
                        options.address(),
                        options.topic(),
                        options.group(),
                        MessageRequestMode.POP,
                        request.count(),
                        TIMEOUT_MILLIS);
                yield null;
            }
            default -> super.run(request);
        };
    }

    private List<Wire.Received> pop(String name, Wire.Pop pop) throws Exception {
        var header = new PopMessageRequestHeader();
        header.setConsumerGroup(options.group());
        header.setTopic(options.topic());
        header.setQueueId(ANY_QUEUE);
        header.setInitMode(ConsumeInitMode.MIN);
        header.setExpType(options.selector().getExpressionType());
        header.setExp(options.selector().getExpression());
        header.setMaxMsgNums(pop.count());
        header.setInvisibleTime(pop.invisible());
        header.setPollTime(pop.poll());
        header.setBornTime(System.currentTimeMillis());
        header.setOrder(pop.ordered());
        header.setAttemptId(pop.attempt());
        var popped = new Popped();
        api.popMessageAsync(
                options.broker(), options.address(), header, pop.poll() + TIMEOUT_MILLIS, popped);
        return Wire.Received.all(name, popped.result.get().getMsgFoundList());
    }

    private AckStatus ack(List<String> receipts) throws Exception {
        var acked = new Acked();
        if (receipts.size() > 1) {
            api.batchAckMessageAsync(
                    options.address(),
                    TIMEOUT_MILLIS,
                    acked,
                    options.topic(),
                    options.group(),
                    receipts);
        } else {
            String[] parts = ExtraInfoUtil.split(receipts.get(0));
            var header = new AckMessageRequestHeader();
            header.setConsumerGroup(options.group());
            header.setTopic(ExtraInfoUtil.getRealTopic(parts, options.topic(), options.group()));
            header.setQueueId(ExtraInfoUtil.getQueueId(parts));
            header.setOffset(ExtraInfoUtil.getQueueOffset(parts));
            header.setExtraInfo(receipts.get(0));
            api.ackMessageAsync(options.address(), TIMEOUT_MILLIS, acked, header);
        }
        return acked.result.get().getStatus();
    }

    private Changed hide(String receipt, long invisible) throws Exception {
        String[] parts = ExtraInfoUtil.split(receipt);
        var header = new ChangeInvisibleTimeRequestHeader();
        header.setConsumerGroup(options.group());
        header.setTopic(ExtraInfoUtil.getRealTopic(parts, options.topic(), options.group()));
        header.setQueueId(ExtraInfoUtil.getQueueId(parts));
        header.setOffset(ExtraInfoUtil.getQueueOffset(parts));
        header.setExtraInfo(receipt);
        header.setInvisibleTime(invisible);
        var acked = new Acked();
        api.changeInvisibleTimeAsync(
                options.broker(), options.address(), header, TIMEOUT_MILLIS, acked);
        AckResult result = acked.result.get();
        return new Changed(result.getStatus(), result.getExtraInfo());
    }
}
