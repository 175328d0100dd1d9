package api_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/peerd-net/peerd/api"
)

func connect() *api.Client {
	client, err := api.New(api.Config{Addresses: []string{address}})
	check(err)
	return client
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx := context.Background()
	client, err := api.New(api.Config{Addresses: []string{address}})
	check(err)
	defer client.Close()

	_, err = client.Publish(ctx, "chat", []byte("hello"), api.WithMeta(map[string]string{"lang": "en"}))
	check(err)
	for m, err := range client.Messages(ctx, "chat", api.ReadOptions{}) {
		check(err)
		fmt.Println(string(m.Payload), m.Meta["lang"])
	}
	// Output: hello en
}

// Nothing published after Read returns is missed, even on a topic that is new.
func ExampleClient_Read() {
	ctx, client := context.Background(), connect()
	defer client.Close()

	reader, err := client.Read(ctx, "sensors.*", api.ReadOptions{Since: api.SinceNew, Follow: true, Limit: 1})
	check(err)
	defer reader.Close()
	_, err = client.Publish(ctx, "sensors.kitchen", []byte("21.5"))
	check(err)
	for m, err := range reader.Messages() {
		check(err)
		fmt.Println(m.Topic, string(m.Payload))
	}
	// Output: sensors.kitchen 21.5
}

// A loader that commits rows and cursor together takes each row exactly once,
// however often it is restarted.
func ExampleReader_Items() {
	ctx, client := context.Background(), connect()
	defer client.Close()
	_, err := client.PublishBatch(ctx, "rows", []api.Outgoing{{Payload: []byte("a")}, {Payload: []byte("b")}, {Payload: []byte("c")}})
	check(err)

	var table []string
	var cursor string
	for range 2 {
		reader, err := client.Read(ctx, "rows", api.ReadOptions{Cursor: cursor, Limit: 2})
		check(err)
		var pending []string
		for item, err := range reader.Items() {
			check(err)
			if item.Kind == api.KindMessage {
				pending = append(pending, string(item.Message.Payload))
			} else if item.Cursor != "" {
				table, cursor, pending = append(table, pending...), item.Cursor, nil // One transaction.
			}
		}
		fmt.Println(table)
	}
	// Output:
	// [a b]
	// [a b c]
}

// A named consumer's position is kept by the network.
func ExampleReader_Ack() {
	ctx, client := context.Background(), connect()
	defer client.Close()
	_, err := client.PublishBatch(ctx, "jobs", []api.Outgoing{{Payload: []byte("first")}, {Payload: []byte("second")}})
	check(err)

	for range 2 {
		reader, err := client.Read(ctx, "jobs", api.ReadOptions{Consumer: "worker", Limit: 1})
		check(err)
		for m, err := range reader.Messages() {
			check(err)
			fmt.Println(string(m.Payload))
		}
		_, err = reader.Ack(ctx)
		check(err)
	}
	// Output:
	// first
	// second
}

// A lone peer cannot make three copies. The message is stored all the same,
// and its key makes asking again safe.
func ExampleWithCopies() {
	ctx, client := context.Background(), connect()
	defer client.Close()

	_, err := client.Publish(ctx, "audit", []byte("login"), api.WithCopies(3), api.WithTimeout(time.Millisecond), api.WithKey("event-17"))
	if problem, ok := errors.AsType[*api.Problem](err); ok {
		fmt.Println(problem.Code, problem.Copies)
		receipt, err := client.Publish(ctx, "audit", []byte("login"), api.WithKey("event-17"))
		check(err)
		fmt.Println("same message:", receipt.ID == problem.ID)
	}
	// Output:
	// copies_not_reached 1
	// same message: true
}

func ExampleClient_Configure() {
	ctx, client := context.Background(), connect()
	defer client.Close()

	topic, err := client.Configure(ctx, "orders", api.TopicSettings{
		MaxAge:    api.Set(api.Duration(7 * 24 * time.Hour)),
		Protected: api.Set(true),
	})
	check(err)
	fmt.Println(topic.Replicas, topic.MaxAge, errors.Is(client.Purge(ctx, "orders"), api.CodeProtected))
	// Output: 3 7d true
}
