package main

import (
	"context"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

var verdicts = map[string]primitive.LocalTransactionState{
	"commit":   primitive.CommitMessageState,
	"rollback": primitive.RollbackMessageState,
	"unknown":  primitive.UnkonwnState,
}

// A transactor sends in transactions, decides as each message says, and records its check-backs.
type transactor struct {
	rocketmq.TransactionProducer
	name     string
	hesitant bool
	checks   *deliveries
}

func openTransactor(name string, o options, checks *deliveries) (actor, error) {
	t := &transactor{name: name, hesitant: o.Hesitant, checks: checks}
	var err error
	if t.TransactionProducer, err = rocketmq.NewTransactionProducer(t, producerSettings(name, o)...); err != nil {
		return nil, err
	}
	return t, t.Start()
}

func (t *transactor) ExecuteLocalTransaction(m *primitive.Message) primitive.LocalTransactionState {
	return verdicts[m.GetProperty("local")]
}

func (t *transactor) CheckLocalTransaction(m *primitive.MessageExt) primitive.LocalTransactionState {
	t.checks.add(receivedOf(t.name, "", []*primitive.MessageExt{m}))
	if t.hesitant {
		return primitive.UnkonwnState
	}
	return verdicts[m.GetProperty("checked")]
}

func (t *transactor) run(r request) (any, error) {
	if r.Op != "send" {
		return nil, unknownOperation(r)
	}
	acknowledged := []sent{}
	for _, m := range r.Messages {
		result, err := t.SendMessageInTransaction(context.Background(), m.toClient(r.Topic, nil))
		if err != nil {
			return outcome{acknowledged, failureOf(err)}, nil
		}
		acknowledged = append(acknowledged, sentOf(result.SendResult))
	}
	return outcome{acknowledged, nil}, nil
}
