// Asks for a token when the peer wants one, and keeps the page up to date.

import { explain, get, token } from "./api.js";
import { byId } from "./dom.js";
import { showEvents } from "./events.js";
import { peerName } from "./format.js";
import { showGraph } from "./graph.js";
import { showHealth, showUnreachable } from "./health.js";
import { showPeers } from "./peers.js";
import { startPublish } from "./publish.js";
import { followLinkedPattern, startTail } from "./tail.js";
import { refreshTopics, startTopics } from "./topics.js";

const refreshMs = 1500;
const main = document.querySelector("main");

async function fetchView() {
  const [status, network, { peers }, { events }] = await Promise.all(["status", "network", "peers", "events"].map(get));
  const names = new Map([status, ...peers].map((peer) => [peer.id, peer.name]));
  return { status, network, peers, events, nameOf: (id) => peerName({ id, name: names.get(id) }) };
}

// refresh goes on until the peer asks for a token.
async function refresh() {
  const view = await fetchView().catch((error) => ({ error }));
  if (view.error?.status === 401) {
    askForToken();
    return;
  }
  if (main.hidden) reveal();
  main.classList.toggle("stale", Boolean(view.error));
  try {
    if (view.error) {
      showUnreachable(explain(view.error));
    } else {
      for (const draw of [showHealth, showGraph, showPeers, showEvents]) draw(view);
      await refreshTopics();
    }
  } finally {
    setTimeout(refresh, refreshMs);
  }
}

function reveal() {
  main.hidden = false;
  byId("sign-out").hidden = !token.get();
  followLinkedPattern();
}

function askForToken() {
  byId("sign-in-error").textContent = token.get() ? "This peer does not accept that token." : "";
  token.forget();
  main.hidden = byId("sign-out").hidden = true;
  byId("sign-in").hidden = false;
  byId("token").focus();
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  token.set(byId("token").value.trim());
  byId("token").value = "";
  byId("sign-in").hidden = true;
  refresh();
});
byId("sign-out").addEventListener("click", () => {
  token.forget();
  location.reload();
});
startTopics();
startTail();
startPublish();
refresh();
