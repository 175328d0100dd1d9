//go:build system

package ops

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/peerd-net/peerd/test/cluster"
)

func TestStatusPageShowsTheNetworkAndUsersTextAsText(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, "--failure-timeout=2s")
	peers := c.Start(2)
	host, other := peers[0], c.Add()
	other.Flags = append(other.Flags, "--name", hostile)
	other.Start()
	c.AwaitJoined()
	long := "ログ." + strings.Repeat("x", 200)
	host.Publish(long, strings.Repeat("y", 5000))
	other.Publish("chat", hostile)
	c.AwaitCopies(host, "chat", 3)

	page := openTab(t, host.URL("/#tail=**"))
	page.awaitText("#verdict", "All data is safe")
	page.awaitText("#totals", "Peers online\n3")
	page.awaitText("#peers", hostile)
	page.awaitText("#graph text", hostile[:10])
	page.awaitText("#topics", long)
	page.awaitText(`#topics [data-key=chat]`, hostile+" ✓")
	page.awaitText("#tail", hostile)
	page.awaitText("#tail", "(cut short)")
	if circles, lines := len(page.texts("#graph circle")), len(page.texts("#graph line")); circles != 3 || lines < 2 {
		t.Errorf("the graph has %d peers and %d links", circles, lines)
	}

	page.fill("#publish-topic", "chat")
	page.fill("#publish-text", "こんにちは <i>")
	page.click("#publish-send")
	page.awaitText("#publish-result", "Stored on")
	page.awaitText("#tail", "こんにちは <i>")
	other.AwaitMessages("chat", []string{hostile, "こんにちは <i>"})
	page.fill("#publish-topic", "no spaces")
	page.fill("#publish-text", "refused")
	page.click("#publish-send")
	page.awaitText("#publish-result .bad", "topic")

	row := fmt.Sprintf(`#peers [data-key="%s"]`, other.ID())
	page.click(row + " summary")
	other.Kill()
	page.awaitText("#verdict", "2 topics at risk")
	page.awaitText(row+" summary", "1 failure")
	page.awaitText(row+" .evidence", "this peer\t1\t0") // Still open, several refreshes later.
	page.awaitText(`#topics [data-key=chat]`, hostile+" offline")
	page.requireNoInjection()

	backgrounds := map[string]string{}
	for _, scheme := range []string{"light", "dark"} {
		for _, width := range []int64{360, 1280} {
			page.emulate(width, scheme)
			page.screenshot(fmt.Sprint(scheme, width))
			if evaluate[bool](page, `[document.documentElement, ...document.querySelectorAll(".card, .scroll")].some(e => e.scrollWidth > e.clientWidth)`) {
				t.Errorf("the page scrolls sideways at %d pixels", width)
			}
		}
		backgrounds[scheme] = evaluate[string](page, `getComputedStyle(document.body).backgroundColor`)
	}
	if backgrounds["light"] == backgrounds["dark"] {
		t.Errorf("light and dark look alike: %v", backgrounds)
	}
	for _, url := range evaluate[[]string](page, `performance.getEntriesByType("resource").map(entry => entry.name)`) {
		if !strings.HasPrefix(url, host.URL("/")) {
			t.Errorf("the page loaded %s", url)
		}
	}

	host.Kill()
	page.awaitText("#verdict", "No news from this peer")
	other.Start()
	other.Publish("chat", "while the page's peer was down")
	host.Start()
	page.awaitText("#verdict", "All data is safe")
	page.awaitText("#tail", "while the page's peer was down")
	if got := page.texts("#tail code"); len(got) != 4 {
		t.Errorf("after reconnecting, the tail has %d messages and not 4", len(got))
	}
}

func TestStatusPageWithTokensAndManyTopics(t *testing.T) {
	t.Parallel()
	p := cluster.New(t).Add("--api-token=full-access-token", "--api-read-token=read-only-token")
	p.Token = "full-access-token"
	p.Start()
	for n := range 30 {
		p.Publish(fmt.Sprintf("t.%02d", n), "first")
	}
	page := openTab(t, p.URL("/#tail=t.00"))
	signIn := func(token string) {
		page.fill("#token", token)
		page.click("#sign-in button")
	}
	publish := func(text string) {
		page.fill("#publish-topic", "t.00")
		page.fill("#publish-text", text)
		page.click("#publish-send")
	}

	signIn("wrong")
	page.awaitText("#sign-in-error", "does not accept")
	signIn("read-only-token")
	page.awaitText("#verdict", "This peer is alone")
	page.awaitText("#tail", "first")
	page.awaitText("#events", "t.29")
	publish("forbidden")
	page.awaitText("#publish-result .bad", "token")

	page.click("#topics-next")
	page.awaitText("#topics", "t.29")
	page.fill("#topic-match", "t.07")
	page.click("#topic-filter button")
	page.awaitText("#topics", "t.07")
	if got := page.texts("#topics .name"); !slices.Equal(got, []string{"t.07"}) {
		t.Errorf("the filter shows %v", got)
	}

	_, err := chromedp.RunResponse(page.ctx, chromedp.Click(chromedp.CSS("#sign-out")))
	check(t, err)
	signIn("full-access-token")
	publish("allowed")
	page.awaitText("#tail", "allowed")
	p.AwaitMessages("t.00", []string{"first", "allowed"})
}
