// The publish box.

import { explain, request, topicPath } from "./api.js";
import { byId, html, show } from "./dom.js";
import { count } from "./format.js";

export function startPublish() {
  byId("publish").addEventListener("submit", async (event) => {
    event.preventDefault();
    byId("publish-send").disabled = true;
    const [tone, text] = await publish().catch((error) => ["bad", explain(error)]);
    show(byId("publish-result"), html("span", { class: tone }, text));
    byId("publish-send").disabled = false;
  });
}

async function publish() {
  const path = topicPath(byId("publish-topic").value.trim(), "messages");
  const response = await request(path, { method: "POST", body: byId("publish-text").value });
  const stored = `Stored on ${count((await response.json()).copies, "peer")}`;
  byId("publish-text").value = "";
  return response.status === 201 ? ["good", `${stored}.`] : ["warn", `${stored} so far; more copies follow when peers can take them.`];
}
