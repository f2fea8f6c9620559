package main

import (
	"context"
	"errors"
	"log"
	"strconv"
	"sync"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

const (
	quickInterval = time.Second
	suspendMillis = 50
	pollTimeout   = 100 * time.Millisecond
)

// deliveries holds what all push consumers received, in the order they received it.
type deliveries struct {
	mutex    sync.Mutex
	messages []received
}

func (d *deliveries) add(messages []received) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.messages = append(d.messages, messages...)
}

func (d *deliveries) drain() []received {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	drained := append([]received{}, d.messages...)
	d.messages = nil
	return drained
}

func consumerSettings(name string, o options) []consumer.Option {
	settings := []consumer.Option{
		consumer.WithNsResolver(o.resolver()),
		consumer.WithInstance(o.instance(name)),
		consumer.WithMaxReconsumeTimes(o.MaxRetries),
		consumer.WithGroupName(o.Group),
		consumer.WithNamespace(o.Namespace),
		consumer.WithCredentials(o.credentials()),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
		consumer.WithConsumerOrder(o.Orderly),
		consumer.WithConsumerModel(consumer.Clustering),
	}
	if o.Broadcast {
		settings = append(settings, consumer.WithConsumerModel(consumer.BroadCasting))
	}
	if o.Trace {
		settings = append(settings, consumer.WithTrace(o.tracing()))
	}
	if o.Quick {
		settings = append(settings, consumer.WithRebalanceLockInterval(quickInterval))
	}
	return settings
}

func (o options) selector() consumer.MessageSelector {
	if o.SQL != "" {
		return consumer.MessageSelector{Type: consumer.SQL92, Expression: o.SQL}
	}
	return consumer.MessageSelector{Type: consumer.TAG, Expression: o.Tags}
}

// A pushConsumer records each message before it lets the offset advance.
type pushConsumer struct {
	rocketmq.PushConsumer
	replier    *sender
	stop       chan struct{}
	refreshing sync.WaitGroup
}

func openPushConsumer(name string, o options, sink *deliveries) (actor, error) {
	client, err := rocketmq.NewPushConsumer(consumerSettings(name, o)...)
	if err != nil {
		return nil, err
	}
	c := &pushConsumer{PushConsumer: client, stop: make(chan struct{})}
	if o.Replies {
		if c.replier, err = openProducer(name+"-replier", o); err != nil {
			return nil, err
		}
	}
	record := func(ctx context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		m := messages[0]
		sink.add(receivedOf(name, m.Queue.BrokerName, messages))
		if o.Flaky && int(m.ReconsumeTimes) < number(m, "failures") {
			return fail(ctx, m), nil
		}
		if o.Replies {
			return consumer.ConsumeSuccess, c.reply(ctx, m)
		}
		return consumer.ConsumeSuccess, nil
	}
	if err := client.Subscribe(o.Topic, o.selector(), record); err != nil {
		return nil, err
	}
	if err := client.Start(); err != nil {
		return nil, err
	}
	if o.Quick {
		c.refreshing.Add(1)
		go c.refresh()
	}
	return c, nil
}

// number reads a property that tells the listener what to do, and is 0 without it.
func number(m *primitive.MessageExt, property string) int {
	value, _ := strconv.Atoi(m.GetProperty(property))
	return value
}

func fail(ctx context.Context, m *primitive.MessageExt) consumer.ConsumeResult {
	if orderly, ok := primitive.GetOrderlyCtx(ctx); ok {
		orderly.SuspendCurrentQueueTimeMillis = suspendMillis
		return consumer.SuspendCurrentQueueAMoment
	}
	concurrent, _ := primitive.GetConcurrentlyCtx(ctx)
	concurrent.DelayLevelWhenNextConsume = number(m, "next_level")
	return consumer.ConsumeRetryLater
}

func (c *pushConsumer) reply(ctx context.Context, question *primitive.MessageExt) error {
	answer, err := consumer.CreateReplyMessage(question, nil)
	if err != nil {
		return err
	}
	// CreateReplyMessage drops the body that it is given.
	answer.Body = append([]byte("re: "), question.Body...)
	_, err = c.replier.SendSync(ctx, answer)
	return err
}

// refresh stands in for interval settings, which this client lacks: calling Start again
// polls the routes, sends a heartbeat and rebalances.
func (c *pushConsumer) refresh() {
	defer c.refreshing.Done()
	for {
		select {
		case <-c.stop:
			return
		case <-time.After(quickInterval):
			if err := c.Start(); err != nil {
				log.Print(err)
			}
		}
	}
}

func (c *pushConsumer) Shutdown() error {
	close(c.stop)
	c.refreshing.Wait()
	err := c.PushConsumer.Shutdown()
	if c.replier != nil {
		return errors.Join(err, c.replier.Shutdown())
	}
	return err
}

func (c *pushConsumer) run(r request) (any, error) {
	return nil, unknownOperation(r)
}

// A pullConsumer either pulls from a given offset (kind "pull") or polls its share ("lite").
type pullConsumer struct{ rocketmq.PullConsumer }

type pulled struct {
	Status   string     `json:"status"`
	Next     int64      `json:"next"`
	Min      int64      `json:"min"`
	Max      int64      `json:"max"`
	Messages []received `json:"messages"`
}

var pullStatusNames = map[primitive.PullStatus]string{
	primitive.PullFound:         "FOUND",
	primitive.PullNoNewMsg:      "NO_NEW_MSG",
	primitive.PullNoMsgMatched:  "NO_MATCHED_MSG",
	primitive.PullOffsetIllegal: "OFFSET_ILLEGAL",
}

func openPullConsumer(name string, o options) (actor, error) {
	settings := consumerSettings(name, o)
	if o.Kind == "pull" {
		// With no share of the queues, it pulls only when asked.
		noShare := func(string, string, []*primitive.MessageQueue, []string) []*primitive.MessageQueue { return nil }
		settings = append(settings, consumer.WithStrategy(noShare))
	}
	client, err := rocketmq.NewPullConsumer(settings...)
	if err != nil {
		return nil, err
	}
	if err := client.Subscribe(o.Topic, o.selector()); err != nil {
		return nil, err
	}
	return pullConsumer{client}, client.Start()
}

func (c pullConsumer) run(r request) (any, error) {
	ctx := context.Background()
	switch r.Op {
	case "pull":
		if r.SQL != "" {
			if err := c.Subscribe(r.Queue.Topic, options{SQL: r.SQL}.selector()); err != nil {
				return nil, err
			}
		}
		result, err := c.PullFrom(ctx, r.Queue.toClient(), r.Offset, r.Count)
		if err != nil {
			return nil, err
		}
		messages := receivedOf(r.Actor, r.Queue.Broker, result.GetMessageExts())
		return pulled{pullStatusNames[result.Status], result.NextBeginOffset, result.MinOffset, result.MaxOffset, messages}, nil
	case "offset_at":
		return c.OffsetForTimestamp(r.Queue.toClient(), r.Timestamp)
	case "poll":
		batch, err := c.Poll(ctx, pollTimeout)
		if errors.Is(err, consumer.ErrNoNewMsg) {
			return []received{}, nil
		} else if err != nil {
			return nil, err
		}
		c.ACK(ctx, batch, consumer.ConsumeSuccess)
		return receivedOf(r.Actor, batch.GetMQ().BrokerName, batch.GetMsgList()), nil
	}
	return nil, unknownOperation(r)
}
