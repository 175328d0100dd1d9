//go:build system

package ops

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/peerd-net/peerd/test/cluster"
)

// This is the job of docs/recipes/shared-feed.md.
func TestSharedFeedMissesNothingAcrossRestarts(t *testing.T) {
	t.Parallel()
	const topic = "お知らせ.東京"
	site := httptest.NewServer(http.FileServer(http.Dir(checkout(t, "examples/shared-feed"))))
	t.Cleanup(site.Close)
	c := cluster.New(t)
	writer := c.Start(2)[0]
	served := c.Add("--api-token=full-access-token", "--api-read-token=read-only-token", "--allow-origin="+site.URL)
	served.Token = "full-access-token"
	served.Start()
	c.AwaitJoined()
	address := func(token string) string {
		return "/#" + url.Values{"peer": {served.URL("")}, "topic": {topic}, "token": {token}}.Encode()
	}

	writer.PublishReplicated(topic, "before the page opened")
	page := openTab(t, site.URL+address("read-only-token"))
	page.awaitText("h1", topic)
	page.awaitText("#state", "live")
	var want []string
	publish := func(lines ...string) {
		writer.Publish(topic, lines...)
		want = append(want, lines...)
	}
	awaitFeed := func() {
		t.Helper()
		cluster.Await(t, "the page to list every message once", func(context.Context) error {
			return cluster.Diff(page.texts("#feed li"), want)
		})
	}

	// The first restart comes before the page has seen any message.
	served.Stop()
	page.awaitText("#state", "reconnecting")
	publish("おはようございます", hostile)
	served.Start()
	awaitFeed()

	publish(cluster.Lines("直前", 50)...)
	served.Kill()
	publish(cluster.Lines("停止中", 50)...)
	served.Start()
	awaitFeed()
	publish("さようなら")
	awaitFeed()
	page.requireNoInjection()

	stranger := httptest.NewServer(site.Config.Handler)
	t.Cleanup(stranger.Close)
	for _, refused := range []string{site.URL + address("wrong"), stranger.URL + address("read-only-token")} {
		openTab(t, refused).awaitText("#state", "refused")
	}
}
