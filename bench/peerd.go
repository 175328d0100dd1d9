package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/peerd-net/peerd/api"
	"github.com/peerd-net/peerd/internal/launch"
)

// peerdCluster is three peers with their shipped defaults.
type peerdCluster struct {
	network *launch.Network
	peers   []*launch.Peer
	clients []*api.Client
}

func startPeerd(ctx context.Context, binaries string, _ trial) (cluster, error) {
	network, err := launch.NewNetwork(filepath.Join(binaries, "peerd"))
	if err != nil {
		return nil, err
	}
	c := &peerdCluster{network: network}
	if err := c.start(ctx); err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

func (c *peerdCluster) start(ctx context.Context) error {
	for i := range nodes {
		p, err := c.network.Add(ctx, fmt.Sprintf("p%d", i))
		if err != nil {
			return err
		}
		c.peers = append(c.peers, p)
	}
	if _, err := c.peers[0].Client.Configure(ctx, topic, api.TopicSettings{Replicas: api.Set(nodes)}); err != nil {
		return err
	}
	return launch.Await(ctx, "the topic to have three keepers", func(ctx context.Context) error {
		return c.peers[0].CheckCopies(ctx, topic)
	})
}

// dial returns a client that does not retry, so that no failure is hidden.
func dial(p *launch.Peer) (*api.Client, error) {
	return api.New(api.Config{Addresses: []string{p.API}, NoKeys: true, RetryFor: -1})
}

func (c *peerdCluster) connect() (publishFunc, error) {
	client, err := dial(c.peers[0])
	if err != nil {
		return nil, err
	}
	c.clients = append(c.clients, client)
	return func(ctx context.Context, payloads [][]byte, key string) error {
		messages := make([]api.Outgoing, len(payloads))
		for i, payload := range payloads {
			messages[i].Payload = payload
		}
		var options []api.PublishOption
		if key != "" {
			options = append(options, api.WithKey(key))
		}
		receipt, err := client.PublishBatch(ctx, topic, messages, options...)
		if err == nil && receipt.KeeperCopies < 2 {
			return fmt.Errorf("acknowledged with %d synced copies, which is less than JetStream promises", receipt.KeeperCopies)
		}
		return err
	}, nil
}

func (c *peerdCluster) read(ctx context.Context, reader int, each func([]byte) bool) error {
	client, err := dial(c.peers[reader%nodes])
	if err != nil {
		return err
	}
	defer client.Close()
	for message, err := range client.Messages(ctx, topic, api.ReadOptions{Follow: true}) {
		if err != nil || !each(message.Payload) {
			return err
		}
	}
	return errors.New("a following read ended")
}

func (c *peerdCluster) close() error {
	for _, client := range c.clients {
		client.Close()
	}
	return c.network.Close()
}
