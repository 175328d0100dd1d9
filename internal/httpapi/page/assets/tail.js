// The live tail. It reads with fetch, since EventSource cannot send a token in a header.

import { explain, Refusal, request, topicPath } from "./api.js";
import { byId, empty, html, label, show } from "./dom.js";
import { bytes, moment } from "./format.js";

const maxRows = 100;
const maxCharacters = 2000;
const retryMs = 1000;
let following = null; // The AbortController of the running read.

export function startTail() {
  byId("tail-form").addEventListener("submit", (event) => {
    event.preventDefault();
    if (following) stop("stopped");
    else follow(byId("tail-pattern").value.trim());
  });
  byId("tail-pattern").addEventListener("input", () => following && stop("stopped"));
}

// followLinkedPattern starts the tail that the address names, as in /#tail=sensors.**
export function followLinkedPattern() {
  const pattern = new URLSearchParams(location.hash.slice(1)).get("tail");
  if (!pattern || following) return;
  byId("tail-pattern").value = pattern;
  follow(pattern);
}

function stop(state) {
  following.abort();
  following = null;
  byId("tail-toggle").textContent = "Follow";
  byId("tail-state").textContent = state;
}

async function follow(pattern) {
  following = new AbortController();
  const { signal } = following;
  byId("tail-toggle").textContent = "Stop";
  show(byId("tail"), empty(`Nothing on ${pattern} yet.`));
  const shown = new Set(); // After a reconnection, what came since the last cursor comes again.
  let cursor;
  while (!signal.aborted) {
    try {
      const body = JSON.stringify({ since: "last", follow: true, cursor });
      const response = await request(topicPath(pattern, "read"), { method: "POST", headers: { "Content-Type": "application/json" }, body, signal });
      byId("tail-state").textContent = "following";
      for await (const lines of readLines(response.body)) {
        const events = lines.map((line) => JSON.parse(line));
        cursor = events.findLast((event) => event.cursor)?.cursor ?? cursor;
        add(events, shown);
      }
    } catch (error) {
      if (signal.aborted) return;
      if (error instanceof Refusal && error.status < 429) {
        stop("");
        show(byId("tail"), empty(explain(error)));
        return;
      }
    }
    byId("tail-state").textContent = "reconnecting";
    await new Promise((resolve) => setTimeout(resolve, retryMs));
  }
}

// readLines yields the whole lines of each chunk together, so that a busy topic costs one redraw a chunk.
async function* readLines(stream) {
  const reader = stream.pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (partial + chunk.value).split("\n");
    partial = lines.pop();
    yield lines.filter(Boolean);
  }
}

function add(events, shown) {
  const list = byId("tail");
  for (const event of events.filter(({ event }) => event === "message" || event === "gap").slice(-maxRows)) {
    const key = event.id ?? `gap ${event.first}`;
    if (shown.has(key)) continue;
    if (shown.size === 0) list.replaceChildren();
    shown.add(key);
    list.prepend(drawEvent(event, key));
  }
  while (list.children.length > maxRows) {
    shown.delete(list.lastChild.dataset.key);
    list.lastChild.remove();
  }
}

function drawEvent(event, key) {
  return html("div", { class: "row message", "data-key": key },
    html("time", {}, moment(event.time ?? Date.now())), label(event.topic, "name"), payload(event));
}

function payload({ event, text = "", base64, reason }) {
  if (event === "gap") return html("code", { class: "warn" }, `messages missing: ${reason}`);
  if (base64) return html("code", { class: "muted" }, `${bytes(atob(base64).length)} of binary data`);
  return html("code", {}, text.slice(0, maxCharacters), text.length > maxCharacters && html("span", { class: "muted" }, " … (cut short)"));
}
