// Each peer's trust over time, and the evidence behind it.

import { byId, empty, html, label, show, svg } from "./dom.js";
import { byName, count, duration, number, peerName, phrase, trustColor } from "./format.js";

const historyMs = 15 * 60_000;
const maxRows = 100;
let histories = new Map(); // Peer id to [{at, trust}], oldest first.

export function showPeers({ status, peers, nameOf }) {
  const now = performance.now();
  histories = new Map(peers.map(({ id, trust }) => {
    const recent = (histories.get(id) ?? []).filter((sample) => now - sample.at < historyMs);
    return [id, [...recent, { at: now, trust }]];
  }));
  if (peers.length === 0) {
    show(byId("peers"), empty("No other peers yet. “peerd invite” prints the line that joins one."));
    return;
  }
  const start = Math.min(...[...histories.values()].map((history) => history[0].at));
  const shown = peers.toSorted((a, b) => a.trust - b.trust).slice(0, maxRows).sort(byName);
  show(byId("peers"),
    shown.map((peer) => html("details", { class: "row", "data-key": peer.id },
      html("summary", {}, describe(peer), sparkline(histories.get(peer.id), start, now), html("b", {}, peer.trust.toFixed(2))),
      evidence(peer, status, nameOf))),
    peers.length > maxRows && empty(`These are the ${maxRows} least trusted of ${number(peers.length)}. “peerd peers” lists all.`));
}

function describe(peer) {
  const departures = [peer.failures && count(peer.failures, "failure"), peer.leaves && count(peer.leaves, "leave")].filter(Boolean);
  return html("div", {},
    label(peerName(peer), "name"), " ",
    !peer.online && html("span", { class: "chip bad" }, "offline"),
    peer.draining && html("span", { class: "chip warn" }, "draining"),
    html("div", { class: "note" }, phrase(peer.zone && `zone ${peer.zone}`, peer.no_keep && "keeps nothing",
      departures.join(", ") || "no departures seen")));
}

// All sparklines share both axes, so that they can be compared.
function sparkline(history, start, now) {
  const point = (x, trust) => `${x.toFixed(1)},${(100 - 100 * trust).toFixed(1)}`;
  const x = (at) => (now > start ? (100 * (at - start)) / (now - start) : 0);
  const { trust } = history.at(-1);
  const line = [...history.map((sample) => point(x(sample.at), sample.trust)), point(100, trust)].join(" ");
  return svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": "Trust over time, from 0 to 1" },
    svg("polygon", { points: `${point(x(history[0].at), 0)} ${line} 100,100`, fill: trustColor(trust) }),
    svg("polyline", { points: line, stroke: trustColor(trust) }));
}

function evidence(peer, status, nameOf) {
  const basis = status.trust_model === "share"
    ? `Its share of the departures seen here is ${peer.lt.toFixed(2)}; summed over observers, ${peer.gt.toFixed(2)}.`
    : `Weighed together: ${peer.pooled_departures.toFixed(1)} departures in ${duration(peer.pooled_seconds)} up.`;
  const row = (observer, seen) => html("tr", {}, html("td", {}, label(observer)),
    [number(seen.failures), number(seen.leaves), number(seen.defaults), duration(seen.observed_seconds)].map((cell) => html("td", {}, cell)));
  return html("div", { class: "evidence" },
    html("table", {},
      html("tr", {}, ["Observer", "Failures", "Leaves", "Data lost", "Seen up"].map((title) => html("th", { scope: "col" }, title))),
      row("this peer", peer),
      peer.reports.filter((report) => report.from !== status.id).map((report) => row(nameOf(report.from), report))),
    html("p", {}, `${basis} Model: ${status.trust_model}, from ${peer.trust_source === "local" ? "this peer’s observations alone" : "all observers"}.`),
    html("code", { class: "muted" }, peer.id));
}
