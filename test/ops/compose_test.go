//go:build system

package ops

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/peerd-net/peerd/api"
	"github.com/peerd-net/peerd/test/cluster"
)

// A deployment is a copy of deploy/, under a Compose project name of its own.
type deployment struct {
	t       *testing.T
	dir     string
	env     []string
	command []string
}

func newDeployment(t *testing.T, project, image string) *deployment {
	d := &deployment{t: t, dir: t.TempDir(), command: []string{"docker", "compose"}}
	if exec.Command("docker", "compose", "version").Run() != nil {
		d.command = []string{need(t, "docker-compose")}
	}
	run(t, "cp", checkout(t, "deploy/compose.yaml"), checkout(t, "deploy/up.sh"), d.dir)
	d.env = append(os.Environ(), "COMPOSE_PROJECT_NAME="+project, "PEERD_IMAGE="+image, "PEERD_REPAIR_DELAY=3s")
	for n := 1; n <= 5; n++ {
		d.env = append(d.env, fmt.Sprintf("PEER%d_PORT=0", n))
	}
	return d
}

func (d *deployment) run(args ...string) string {
	d.t.Helper()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = d.dir, d.env
	return output(d.t, cmd)
}

func (d *deployment) compose(args ...string) string {
	d.t.Helper()
	return d.run(slices.Concat(d.command, args)...)
}

// client waits until a service is healthy and connected, and returns a client of its published port.
func (d *deployment) client(service string) *api.Client {
	address := d.compose("port", service, "7421")
	if !strings.HasPrefix(address, "127.0.0.1:") {
		d.t.Fatalf("%s is published on %s, not on loopback", service, address)
	}
	client, err := api.New(api.Config{Addresses: []string{address}, Token: readFile(d.t, filepath.Join(d.dir, "secrets", "api-token"))})
	check(d.t, err)
	d.t.Cleanup(func() { client.Close() })
	container := d.compose("ps", "-q", service)
	cluster.Await(d.t, service+" to be healthy and to have four neighbours", func(ctx context.Context) error {
		health := d.run("docker", "inspect", "--format={{.State.Health.Status}}", container)
		if status, err := client.Status(ctx); err != nil || health != "healthy" || status.Neighbors != 4 {
			return fmt.Errorf("%s, %d neighbours, error %w", health, status.Neighbors, err)
		}
		return nil
	})
	return client
}

func TestComposePeersRestoreCopiesAfterLosingAContainer(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" || exec.Command(need(t, "docker"), "info").Run() != nil {
		t.Skip("needs a Docker daemon on this Linux host")
	}
	project := "peerdtest" + strings.ToLower(rand.Text()[:8])
	builder, image := project+":builder", project+":peerd"
	d := newDeployment(t, project, image)
	importBuilder(t, builder)
	run(t, "docker", "build", "--force-rm", "--network=host", "--build-arg=BUILDER="+builder, "--build-arg=VERSION=v0.0.1-test", "--tag="+image, checkout(t, "."))
	t.Cleanup(func() { run(t, "docker", "image", "rm", image) })

	t.Cleanup(func() {
		if t.Failed() {
			t.Log(d.compose("logs", "--no-color", "--tail=40"))
		}
		d.compose("down", "--volumes")
	})
	d.run("./up.sh", "--no-monitoring")
	d.compose("--profile", "monitoring", "config") // Checks the services that are not started.
	clients := map[string]*api.Client{}
	for _, service := range []string{"peer1", "peer2", "peer3", "peer4", "peer5"} {
		clients[service] = d.client(service)
	}
	peer1 := d.compose("ps", "-q", "peer1")
	if user := d.run("docker", "inspect", "--format={{.Config.User}}", peer1); user != "65532:65532" {
		t.Errorf("the peer runs as user %q", user)
	}
	if version := d.run("docker", "exec", peer1, "peerd", "version"); !strings.Contains(version, "v0.0.1-test") {
		t.Errorf("version %q", version)
	}

	want := []string{"from the host", "from inside"}
	_, err := clients["peer1"].Publish(t.Context(), "orders", []byte(want[0]), api.WithCopies(3))
	check(t, err)
	d.run("docker", "exec", peer1, "peerd", "pub", "orders", want[1])
	awaitPayloads(t, clients["peer5"], want)
	lost := awaitThreeKeepers(t, clients["peer5"], "")[0]

	container := d.compose("ps", "-q", lost.Name)
	d.run("docker", "network", "disconnect", project+"_default", container)
	d.run("docker", "rm", "--force", container)
	d.run("docker", "volume", "rm", project+"_"+lost.Name)
	delete(clients, lost.Name)
	for _, client := range clients {
		awaitThreeKeepers(t, client, lost.ID)
		awaitPayloads(t, client, want)
	}

	// A second run keeps the secrets, so the new container joins the others.
	d.run("./up.sh", "--no-monitoring")
	awaitPayloads(t, d.client(lost.Name), want)
}

func awaitThreeKeepers(t *testing.T, client *api.Client, without string) (keepers []api.Keeper) {
	t.Helper()
	cluster.Await(t, "three copies", func(ctx context.Context) error {
		topic, err := client.Topic(ctx, "orders")
		keepers = topic.Keepers
		if len(keepers) != 3 || slices.ContainsFunc(keepers, func(k api.Keeper) bool { return !k.Online || !k.InSync || k.ID == without }) {
			return errors.Join(err, fmt.Errorf("keepers %+v", keepers))
		}
		return nil
	})
	return keepers
}

func awaitPayloads(t *testing.T, client *api.Client, want []string) {
	t.Helper()
	cluster.Await(t, "the messages", func(ctx context.Context) error {
		var got []string
		for message, err := range client.Messages(ctx, "orders", api.ReadOptions{}) {
			if err != nil {
				return err
			}
			got = append(got, string(message.Payload))
		}
		return cluster.Diff(got, want)
	})
}
