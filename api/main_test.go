package api_test

import (
	"context"
	"errors"
	"log"
	"os"
	"testing"
	"time"

	"github.com/peerd-net/peerd/internal/node"
)

// address is the API of the lone peer that the examples use.
var address string

func TestMain(m *testing.M) {
	if err := withPeer(func() { m.Run() }); err != nil {
		log.Fatal(err)
	}
}

func withPeer(use func()) error {
	dir, err := os.MkdirTemp("", "peerd-examples")
	if err != nil {
		return err
	}
	peer, err := node.New(node.Config{
		Data: dir, Listen: "127.0.0.1:0", API: "127.0.0.1:0", Name: "example",
		TrustModel: "survival", FailureTimeout: 5 * time.Second,
	})
	if err == nil {
		ctx, stop := context.WithCancel(context.Background())
		stopped := make(chan error)
		go func() { stopped <- peer.Run(ctx) }()
		address = peer.APIAddr()
		use()
		stop()
		err = <-stopped
	}
	return errors.Join(err, os.RemoveAll(dir))
}
