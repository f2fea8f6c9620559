package main

import (
	"context"
	"fmt"
	"math"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

const sendTimeout = 20 * time.Second

// A sender sends, and makes the administrative calls.
type sender struct {
	rocketmq.Producer
	options options
}

type outcome struct {
	Sent  []sent   `json:"sent"`
	Error *failure `json:"error"`
}

// A selector honours a message's own queue, and otherwise takes queues in turn.
type selector struct{ producer.QueueSelector }

func (s selector) Select(m *primitive.Message, queues []*primitive.MessageQueue, lastBroker string) *primitive.MessageQueue {
	if m.Queue != nil {
		return m.Queue
	}
	return s.QueueSelector.Select(m, queues, lastBroker)
}

func producerSettings(name string, o options) []producer.Option {
	settings := []producer.Option{
		producer.WithNsResolver(o.resolver()),
		producer.WithInstanceName(o.instance(name)),
		producer.WithGroupName(o.Group),
		producer.WithNamespace(o.Namespace),
		producer.WithCredentials(o.credentials()),
		producer.WithSendMsgTimeout(sendTimeout),
		producer.WithQueueSelector(selector{producer.NewRoundRobinQueueSelector()}),
	}
	if !o.Compress {
		settings = append(settings, producer.WithCompressMsgBodyOverHowmuch(math.MaxInt32))
	}
	if o.Trace {
		settings = append(settings, producer.WithTrace(o.tracing()))
	}
	return settings
}

func openProducer(name string, o options) (*sender, error) {
	p, err := rocketmq.NewProducer(producerSettings(name, o)...)
	if err != nil {
		return nil, err
	}
	return &sender{p, o}, p.Start()
}

func (s *sender) run(r request) (any, error) {
	switch r.Op {
	case "send":
		acknowledged, err := s.send(r)
		return outcome{acknowledged, failureOf(err)}, nil
	case "request":
		answer, err := s.Request(context.Background(), sendTimeout, r.Messages[0].toClient(r.Topic, nil))
		if err != nil {
			return nil, err
		}
		return string(answer.Body), nil
	}
	return s.administer(r)
}

func (s *sender) administer(r request) (any, error) {
	ctx := context.Background()
	client, err := admin.NewAdmin(admin.WithResolver(s.options.resolver()))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	switch r.Op {
	case "create_topic":
		for _, address := range r.Addresses {
			err := client.CreateTopic(ctx, admin.WithTopicCreate(r.Topic), admin.WithBrokerAddrCreate(address),
				admin.WithReadQueueNums(r.Count), admin.WithWriteQueueNums(r.Count))
			if err != nil {
				return nil, err
			}
		}
		return nil, nil
	case "delete_topic":
		return nil, client.DeleteTopic(ctx, admin.WithTopicDelete(r.Topic), admin.WithBrokerAddrDelete(r.Address))
	case "queues":
		found, err := client.FetchPublishMessageQueues(ctx, r.Topic)
		queues := make([]queue, len(found))
		for i, q := range found {
			queues[i] = queueOf(q)
		}
		return queues, err
	}
	return nil, unknownOperation(r)
}

// send returns what was acknowledged before the first error.
func (s *sender) send(r request) ([]sent, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*sendTimeout)
	defer cancel()
	messages := make([]*primitive.Message, len(r.Messages))
	for i, m := range r.Messages {
		messages[i] = m.toClient(r.Topic, r.Queue)
	}
	acknowledged := []sent{}
	switch r.Mode {
	case "sync":
		for _, m := range messages {
			result, err := s.SendSync(ctx, m)
			if err != nil {
				return acknowledged, err
			}
			acknowledged = append(acknowledged, sentOf(result))
		}
	case "twice":
		for _, m := range messages {
			for range 2 {
				m.Queue = nil // The client notes its choice here.
				result, err := s.SendSync(ctx, m)
				if err != nil {
					return acknowledged, err
				}
				acknowledged = append(acknowledged, sentOf(result))
			}
		}
	case "async":
		return s.sendAsync(ctx, messages)
	case "oneway":
		for _, m := range messages {
			if err := s.SendOneWay(ctx, m); err != nil {
				return acknowledged, err
			}
		}
	case "batch":
		result, err := s.SendSync(ctx, messages...)
		if err != nil {
			return acknowledged, err
		}
		acknowledged = append(acknowledged, sentOf(result))
	default:
		return acknowledged, fmt.Errorf("unknown mode %q", r.Mode)
	}
	return acknowledged, nil
}

func (s *sender) sendAsync(ctx context.Context, messages []*primitive.Message) ([]sent, error) {
	type answer struct {
		result *primitive.SendResult
		err    error
	}
	acknowledged := []sent{}
	answers := make([]chan answer, len(messages))
	for i, m := range messages {
		answers[i] = make(chan answer, 1)
		done := func(_ context.Context, result *primitive.SendResult, err error) { answers[i] <- answer{result, err} }
		if err := s.SendAsync(ctx, done, m); err != nil {
			return acknowledged, err
		}
	}
	for _, pending := range answers {
		a := <-pending
		if a.err != nil {
			return acknowledged, a.err
		}
		acknowledged = append(acknowledged, sentOf(a.result))
	}
	return acknowledged, nil
}
