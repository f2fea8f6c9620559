// Command driver serves the suite's requests with the stock Go client.
// harness/driver.py has the protocol.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
)

// An actor is a producer or consumer with a client id and connections of its own.
type actor interface {
	run(request) (any, error)
	Shutdown() error
}

type driver struct {
	actors     sync.Map
	deliveries deliveries
}

func main() {
	var (
		d       driver
		writing sync.Mutex
	)
	requests, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	os.Stdout = os.Stderr // Only replies may reach the suite.
	for {
		var r request
		if err := requests.Decode(&r); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		go func() {
			result, err := d.run(r)
			writing.Lock()
			defer writing.Unlock()
			if err := replies.Encode(reply{r.ID, result, failureOf(err)}); err != nil {
				log.Fatal(err)
			}
		}()
	}
}

func (d *driver) run(r request) (any, error) {
	switch r.Op {
	case "deliveries":
		return d.deliveries.drain(), nil
	case "open":
		opened, err := d.open(r.Actor, r.Options)
		if err == nil {
			d.actors.Store(r.Actor, opened)
		}
		return nil, err
	}
	found, ok := d.actors.Load(r.Actor)
	if !ok {
		return nil, fmt.Errorf("unknown actor %q", r.Actor)
	}
	if r.Op == "close" {
		d.actors.Delete(r.Actor)
		return nil, found.(actor).Shutdown()
	}
	return found.(actor).run(r)
}

func (d *driver) open(name string, o options) (actor, error) {
	switch o.Kind {
	case "producer", "admin":
		return openProducer(name, o)
	case "transactor":
		return openTransactor(name, o, &d.deliveries)
	case "push":
		return openPushConsumer(name, o, &d.deliveries)
	case "pull", "lite":
		return openPullConsumer(name, o)
	}
	return nil, fmt.Errorf("unknown kind %q", o.Kind)
}

func unknownOperation(r request) error {
	return fmt.Errorf("unknown operation %q", r.Op)
}
