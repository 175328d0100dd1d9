// Topics with their keepers, a page at a time.

import { explain, get } from "./api.js";
import { byId, empty, html, label, show } from "./dom.js";
import { byName, bytes, count, peerName, phrase } from "./format.js";

const pageSize = 25;
let match = "";
let pages = [""]; // The "after" of each page up to the one shown.
let next = "";
let latest = 0;

export function startTopics() {
  byId("topic-filter").addEventListener("submit", (event) => {
    event.preventDefault();
    match = byId("topic-match").value.trim();
    turnTo([""]);
  });
  byId("topics-next").addEventListener("click", () => turnTo([...pages, next]));
  byId("topics-previous").addEventListener("click", () => turnTo(pages.slice(0, -1)));
}

function turnTo(newPages) {
  pages = newPages;
  byId("topics-next").hidden = byId("topics-previous").hidden = true;
  refreshTopics();
}

export async function refreshTopics() {
  const call = ++latest;
  const query = Object.entries({ limit: pageSize, match, after: pages.at(-1) }).filter(([, value]) => value);
  const list = await get(`topics?${new URLSearchParams(query)}`).catch((error) => ({ error }));
  if (call !== latest) return; // The visitor has asked for another page meanwhile.
  next = list.next;
  byId("topics-next").hidden = !next;
  byId("topics-previous").hidden = pages.length === 1;
  if (list.error) show(byId("topics"), empty(explain(list.error)));
  else if (list.topics.length > 0) show(byId("topics"), list.topics.map(drawTopic));
  else show(byId("topics"), empty(match ? `No topic matches ${match}. In a pattern, * is one segment and a final ** is the rest.` : "No topics yet."));
}

function drawTopic(topic) {
  const copies = topic.keepers.filter((keeper) => keeper.online && keeper.state === "active").length;
  return html("div", { class: "row topic", "data-key": topic.name },
    html("div", {},
      label(topic.name, "name"), " ", topic.at_risk && html("span", { class: "chip bad" }, "at risk"),
      html("div", { class: "note" }, phrase(count(topic.messages, "message"), bytes(topic.bytes), `${copies} of ${topic.replicas} copies`,
        topic.max_age && `max ${topic.max_age}`, topic.max_bytes && `max ${bytes(topic.max_bytes)}`, topic.protected && "protected"))),
    html("ul", { class: "keepers", "aria-label": "Keepers" }, topic.keepers.toSorted(byName).map(drawKeeper)));
}

function drawKeeper(keeper) {
  const [tone, state] = !keeper.online ? ["bad", "offline"]
    : keeper.state !== "active" ? ["warn", keeper.state]
    : !keeper.in_sync ? ["warn", "behind"]
    : ["good", "✓"];
  return html("li", { class: `chip ${tone}`, title: `${tone === "good" ? "in sync" : state}, trust ${keeper.trust.toFixed(2)}` },
    label(peerName(keeper)), ` ${state}`);
}
