package main

// What the suite and the driver exchange. harness/model.py describes the fields.

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

type request struct {
	ID        int64
	Op        string
	Actor     string
	Options   options
	Mode      string
	Messages  []outgoing
	Queue     *queue
	Topic     string
	SQL       string
	Address   string
	Addresses []string
	Count     int
	Offset    int64
	Timestamp int64
}

type reply struct {
	ID     int64    `json:"id"`
	Result any      `json:"result"`
	Error  *failure `json:"error"`
}

type options struct {
	Kind       string
	Namesrv    string
	Group      string
	Topic      string
	Instance   string
	Tags       string
	SQL        string
	Orderly    bool
	Broadcast  bool
	Flaky      bool
	MaxRetries int32 `json:"max_retries"`
	Replies    bool
	Hesitant   bool
	Trace      bool
	Quick      bool
	Compress   bool
	Namespace  string
	AccessKey  string `json:"access_key"`
	SecretKey  string `json:"secret_key"`
}

func (o options) resolver() primitive.NsResolver {
	return primitive.NewPassthroughResolver(strings.Split(o.Namesrv, ";"))
}

func (o options) instance(name string) string {
	return cmp.Or(o.Instance, name)
}

func (o options) tracing() *primitive.TraceConfig {
	return &primitive.TraceConfig{GroupName: o.Group, Access: primitive.Local, Resolver: o.resolver()}
}

func (o options) credentials() primitive.Credentials {
	return primitive.Credentials{AccessKey: o.AccessKey, SecretKey: o.SecretKey}
}

type queue struct {
	Topic  string `json:"topic"`
	Broker string `json:"broker"`
	ID     int    `json:"id"`
}

func queueOf(q *primitive.MessageQueue) queue {
	return queue{q.Topic, q.BrokerName, q.QueueId}
}

func (q *queue) toClient() *primitive.MessageQueue {
	if q == nil {
		return nil
	}
	return &primitive.MessageQueue{Topic: q.Topic, BrokerName: q.Broker, QueueId: q.ID}
}

type outgoing struct {
	Body       string
	Tag        string
	Keys       []string
	Flag       int32
	Properties map[string]string
}

func (o outgoing) toClient(topic string, q *queue) *primitive.Message {
	message := primitive.NewMessage(topic, []byte(o.Body)).WithTag(o.Tag).WithKeys(o.Keys)
	message.Flag = o.Flag
	message.Queue = q.toClient()
	for name, value := range o.Properties {
		message.WithProperty(name, value)
	}
	return message
}

type sent struct {
	Status   string `json:"status"`
	Queue    queue  `json:"queue"`
	Offset   int64  `json:"offset"`
	UniqueID string `json:"unique_id"`
	OffsetID string `json:"offset_id"`
}

var sendStatusNames = map[primitive.SendStatus]string{
	primitive.SendOK:                "SEND_OK",
	primitive.SendFlushDiskTimeout:  "FLUSH_DISK_TIMEOUT",
	primitive.SendFlushSlaveTimeout: "FLUSH_SLAVE_TIMEOUT",
	primitive.SendSlaveNotAvailable: "SLAVE_NOT_AVAILABLE",
}

func sentOf(r *primitive.SendResult) sent {
	return sent{sendStatusNames[r.Status], queueOf(r.MessageQueue), r.QueueOffset, r.MsgID, r.OffsetMsgID}
}

type received struct {
	Consumer       string            `json:"consumer"`
	Queue          queue             `json:"queue"`
	Offset         int64             `json:"offset"`
	Body           string            `json:"body"`
	Flag           int32             `json:"flag"`
	SysFlag        int32             `json:"sys_flag"`
	BodyCRC        int32             `json:"body_crc"`
	StoreSize      int32             `json:"store_size"`
	ReconsumeTimes int32             `json:"reconsume_times"`
	Properties     map[string]string `json:"properties"`
	UniqueID       string            `json:"unique_id"`
	OffsetID       string            `json:"offset_id"`
	BornHost       string            `json:"born_host"`
	StoreHost      string            `json:"store_host"`
	BornTimestamp  int64             `json:"born_timestamp"`
	StoreTimestamp int64             `json:"store_timestamp"`
	PreparedOffset int64             `json:"prepared_offset"`
	ReceivedAt     int64             `json:"received_at"`
}

func receivedOf(consumer, broker string, messages []*primitive.MessageExt) []received {
	all := make([]received, len(messages))
	for i, m := range messages {
		all[i] = received{
			Consumer:       consumer,
			Queue:          queue{m.Topic, broker, m.Queue.QueueId},
			Offset:         m.QueueOffset,
			Body:           string(m.Body),
			Flag:           m.Flag,
			SysFlag:        m.SysFlag,
			BodyCRC:        m.BodyCRC,
			StoreSize:      m.StoreSize,
			ReconsumeTimes: m.ReconsumeTimes,
			Properties:     m.GetProperties(),
			UniqueID:       m.MsgId,
			OffsetID:       m.OffsetMsgId,
			BornHost:       m.BornHost,
			StoreHost:      m.StoreHost,
			BornTimestamp:  m.BornTimestamp,
			StoreTimestamp: m.StoreTimestamp,
			PreparedOffset: m.PreparedTransactionOffset,
			ReceivedAt:     time.Now().UnixMilli(),
		}
	}
	return all
}

type failure struct {
	Code *int   `json:"code"`
	Text string `json:"text"`
}

func failureOf(err error) *failure {
	if err == nil {
		return nil
	}
	f := &failure{Text: err.Error()}
	// The client reports a broker's response code only as text.
	var code int
	if _, err := fmt.Sscanf(f.Text, "CODE: %d", &code); err == nil {
		f.Code = &code
	}
	return f
}
