// The summary at the top: is any data in danger?

import { byId, html, label, show } from "./dom.js";
import { bytes, count, duration, number, peerName, phrase } from "./format.js";

// Every publish is unreplicated for a moment; only a lasting backlog is news.
const backlogPatienceMs = 15_000;
let backlogSince = null;

export function showHealth({ status, network, peers }) {
  backlogSince = network.unreplicated_bytes > 0 ? (backlogSince ?? performance.now()) : null;
  const offline = peers.filter((peer) => !peer.online).length;
  const findings = find(status, network, peers);
  const [tone, title, advice] = findings[0];
  const others = findings.slice(1).map((finding) => `${finding[1]}.`);
  if (offline > 0) others.push(`${count(offline, "peer")} ${offline === 1 ? "is" : "are"} offline.`);
  showVerdict(tone, title, [advice, ...others].join(" "));

  show(byId("totals"),
    total("Peers online", number(network.peers)),
    total("Topics", number(network.topics)),
    total("At risk", number(network.at_risk), network.at_risk > 0 ? "bad" : ""),
    total("Stored", bytes(network.stored_bytes)),
    total("Awaiting copies", bytes(network.unreplicated_bytes)));

  const facts = phrase(status.zone && `zone ${status.zone}`, status.version,
    `up ${duration(status.uptime_seconds)}`, `${bytes(status.free_bytes)} free`);
  show(byId("identity"), html("span", { title: status.id }, label(peerName(status)), " · ", label(facts)));
  document.title = `${tone === "good" ? "" : "⚠ "}${peerName(status)} · peerd`;
}

export function showUnreachable(reason) {
  showVerdict("bad", "No news from this peer", `${reason} What is shown may be out of date. Trying again.`);
  document.title = "⚠ peerd";
}

// find lists [tone, title, advice], the gravest first.
function find(status, network, peers) {
  const findings = [];
  const atRisk = Math.max(network.at_risk, status.topics_at_risk); // The census lags by a few seconds.
  if (status.neighbors === 0 && peers.length > 0) {
    findings.push(["bad", "This peer is cut off",
      "It reaches no other peer. It still accepts messages, and holds their only copy until it rejoins."]);
  }
  if (atRisk > 0) {
    findings.push(["bad", `${count(atRisk, "topic")} at risk`, peers.length === 0
      ? "This peer is alone and holds the only copy. Run “peerd invite” to add another."
      : "Fewer copies are online than wanted. Repair makes new ones if a peer can take them; if this lasts, restart or add a peer."]);
  }
  if (!status.no_keep && status.free_bytes < 0.1 * (status.free_bytes + status.stored_bytes)) {
    findings.push(["warn", "Storage is nearly full", "Free some disk, raise --max-storage, or limit topics with max_age or max_bytes."]);
  }
  if (backlogSince !== null && performance.now() - backlogSince > backlogPatienceMs) {
    findings.push(["warn", "Messages are awaiting copies", "Their keepers have not confirmed them yet. Do not wipe the peers that published them."]);
  }
  if (status.draining) {
    findings.push(["warn", "This peer is draining", "It is handing its data over. “peerd drain” returns once wiping it is safe."]);
  }
  if (findings.length > 0) return findings;
  return network.topics === 0
    ? [["good", "Ready for messages", "There are no topics yet. The first publish makes one."]]
    : [["good", "All data is safe", "Every topic has all of its copies."]];
}

function showVerdict(tone, title, advice) {
  show(byId("verdict"), html("h2", { class: tone }, title), html("p", { class: "muted" }, advice));
}

const total = (name, value, tone = "") => html("div", {}, html("dt", {}, name), html("dd", { class: tone }, value));
