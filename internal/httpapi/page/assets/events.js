// Placement decisions with their reasons, the newest first.

import { byId, empty, html, label, show } from "./dom.js";
import { moment } from "./format.js";

const maxRows = 100;

export function showEvents({ events, nameOf }) {
  const rows = events.slice(-maxRows).reverse().map((event) => html("div", { class: "row event" },
    html("time", { datetime: event.time }, moment(event.time)),
    html("div", {},
      label(event.topic, "name"), `: ${event.action} `,
      event.action !== "place" && event.peer && label(nameOf(event.peer), "name"),
      html("div", { class: "note" }, event.reason))));
  show(byId("events"), rows.length > 0 ? rows : empty("None yet."));
}
