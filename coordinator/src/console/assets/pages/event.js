// One event's life: its arrival, each route, and each attempt.

import { ask } from "../api.js";
import { cancelControl, deadControls, replayControl, resumeControl } from "../controls.js";
import { h } from "../dom.js";
import { absolute, bytes, capital, count, duration } from "../format.js";
import {
  card, empty, heading, href, keyLink, oneLine, outcomeBadge, routeLink, sentence, time, uncoloured, who,
} from "../parts.js";
import { verdict } from "./keys.js";

/** An id that a sender keeps repeating has any number of outcomes. */
const OUTCOMES = 30;

/** @type {Draw} */
export async function event(params, coming) {
  const id = params.get("id") || "";
  const [status, life, letters] =
    await Promise.all([coming, ask("events/{id}", { id }), ask("dead", { id, newest: true, limit: OUTCOMES })]);
  const title = [h("span.kind", {}, "Event"), h("span.whole", {}, oneLine(id))];
  const arrivals = [...life.unfinished, ...life.outcomes].map((own) => own.received).sort();
  if (!arrivals.length) {
    const unknown = empty("No event has this id", "It has not been admitted yet, or is older than the history.");
    return { title: `Event ${id}`, content: [heading(title, null), h("section.card", {}, unknown)] };
  }
  const isLetter = (/** @type {Api.Outcome} */ { seq }) => letters.rows.some((letter) => letter.seq === seq);
  const newestFirst = [...life.outcomes].sort((a, b) => b.seq - a.seq);
  // Repeats must not crowd out the one that ran.
  const outcomes = [false, true]
    .flatMap((repeats) => newestFirst.filter((own) => (own.reason === "duplicate") === repeats));
  const content = [
    heading(title, ["Arrived ", time(arrivals[0]), ` · ${absolute(arrivals[0])}`]),
    h("div.columns", { "data-key": "columns" },
      h("div", {},
        life.unfinished.map((own) => unfinished(own, status)),
        outcomes.slice(0, OUTCOMES)
          .map((own) => ended(own, isLetter(own) ? deadControls(own) : replayControl(own, status))),
        outcomes.length > OUTCOMES && h("p.dim", {}, `and ${count(outcomes.length - OUTCOMES)} earlier outcomes`)),
      h("div", {}, arrival(life))),
  ];
  return { title: `Event ${id}`, content };
}

/**
 * @param {{route: string, key: string, seq: number, tenant?: string | null, priority?: number,
 *   approved_by?: Api.Author | null}} event
 * @param {Child} aside
 * @param {Child[]} content
 */
function onRoute({ route, key, seq, tenant, priority, approved_by: approver }, aside, ...content) {
  const title = h("h2", {}, route === "_" ? "No route" : ["Route ", routeLink(route)]);
  const facts = h("span.dim.grow", {}, "key ", keyLink(key), ` · seq ${seq}`,
    tenant && [" · tenant ", h("span.name", { title: tenant }, oneLine(tenant))],
    !!priority && ` · priority ${priority}`,
    approver && [" · approved by ", who(approver), approver.reason && `: “${approver.reason}”`]);
  const head = h("div.card-head", {}, title, facts, aside);
  return h("section.card", { "data-key": seq }, head, h("div.padded", {}, content));
}

/**
 * @param {Tone} tone
 * @param {Child} title
 * @param {Child} facts
 * @param {Child[]} more
 */
function step(tone, title, facts, ...more) {
  return h(`li.${tone}`, {}, h("p", {}, h("strong", {}, title), h("span.dim", {}, facts)), more);
}

/** @param {string | undefined} text */
function block(text) {
  return text && h("pre", { tabindex: 0 }, text);
}

/**
 * @param {string} key
 * @param {number} fence
 */
function logLink(key, fence) {
  return [" · ", h("a", { href: href("log", { key, fence }) }, "Whole log")];
}

/**
 * @param {Tone} tone
 * @param {string} key
 * @param {Api.Attempt} attempt
 */
function attempted(tone, key, { attempt, slot, fence, started, ended: end, error, output }) {
  const took = duration(Date.parse(end) - Date.parse(started));
  return step(tone, `Attempt ${attempt}`,
    [time(started), ` · took ${took} · slot ${slot} · fence ${fence}`, logLink(key, fence)],
    error && h("p", {}, sentence(error)), output && h("pre.output", { tabindex: 0 }, uncoloured(output)));
}

/**
 * @param {Api.EventView} view
 * @param {Api.Status} status
 */
function unfinished(view, status) {
  const { running, key } = view;
  const resume = status.paused_keys.includes(key) && resumeControl({ key }, "Resume the key");
  return onRoute(view, null,
    verdict(view, status, [resume, cancelControl(view)]),
    h("ol.steps", {},
      step("plain", "Arrived", time(view.received)),
      view.earlier.map((attempt) => attempted("bad", key, attempt)),
      running && step("busy", `Attempt ${running.attempt}`,
        [time(running.started), ` · running · slot ${running.slot} · fence ${running.fence}`,
          logLink(key, running.fence)])));
}

/**
 * @param {Api.Outcome} outcome
 * @param {Child} controls
 */
function ended(outcome, controls) {
  const { key, started, finished, detail = "", output = "", attempts = 1, slot = 0, fence = 0 } = outcome;
  const tone = outcome.outcome === "done" ? "good" : outcome.outcome === "dead" ? "bad" : "plain";
  return onRoute(outcome, outcomeBadge(outcome),
    h("ol.steps", {},
      step("plain", "Arrived", time(outcome.received)),
      (outcome.earlier || []).map((attempt) => attempted("bad", key, attempt)),
      started && attempted(tone, key, { attempt: attempts, slot, fence, started, ended: finished, error: "", output }),
      step(tone, capital(outcome.outcome), time(finished), detail && h("p", {}, sentence(detail)),
        outcome.result_error && h("p", {}, sentence(outcome.result_error)),
        block(outcome.result || outcome.result_base64 || ""))),
    h("div.buttons", {}, controls));
}

/**
 * Indents JSON as text: parsing it would round its numbers.
 * @param {string} text
 */
function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const line = (/** @type {number} */ level) => "\n" + "  ".repeat(Math.min(level, 20));
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return token + line(++depth);
    if (token === "}" || token === "]") return line(--depth) + token;
    if (token === ",") return token + line(depth);
    return token === ":" ? ": " : token.trim();
  });
}

/** @param {Api.Life} life */
function arrival({ arrival: known, outcomes }) {
  const kept = outcomes.find((outcome) => outcome.body);
  const body = known ? known.body : kept && kept.body;
  const cut = known && known.body_bytes > new TextEncoder().encode(known.body).length;
  const size = known ? `${cut ? "the start of " : ""}${bytes(known.body_bytes)}` : body && "as kept in the history";
  const pairs = known ? [["source", known.source], ["subject", known.subject], ...known.headers] : [];
  const content = body ? block(indented(body)) : h("p.dim", {}, known ? "Empty." : "Empty, or not kept.");
  return [
    card("Body", h("div.padded", {}, content), size),
    known && card("Source and headers", h("dl.padded", {},
      pairs.map(([name, value]) => value !== null && [h("dt", {}, name), h("dd", {}, value)]))),
  ];
}
