// What several pages show.

import { h } from "./dom.js";
import { absolute, age, capital, count, now, relative } from "./format.js";

/**
 * The address of a page. Names go in the query, where any text is safe.
 * @param {string} page
 * @param {Record<string, string | number | null>} params
 */
export function href(page, params = {}) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(params)) {
    if (value) query.set(name, String(value));
  }
  return String(query) ? `#/${page}?${query}` : `#/${page}`;
}

/**
 * Shows a key or id on one line, such that different names never look the same.
 * @param {string} name
 */
export function oneLine(name) {
  return name.replace(/[\n\r\t]/g, (c) => JSON.stringify(c).slice(1, -1));
}

/** @param {string} key */
export function keyLink(key) {
  return h("a.name", { href: href("key", { key }), title: key }, oneLine(key));
}

/** @param {string} id */
export function eventLink(id) {
  return h("a.name", { href: href("event", { id }), title: id }, oneLine(id));
}

/**
 * One of the coordinator's messages, with its `code` set as code. What it quotes stays as it is.
 * @param {string} text
 */
export function sentence(text) {
  const parts = capital(text).split(/("(?:[^"\\]|\\.)*"|`[^`]+`)/);
  return parts.map((part, at) => (at % 2 && part.startsWith("`") ? h("code", {}, part.slice(1, -1)) : part));
}

/** @param {{who: string, claimed: boolean}} author */
export function who({ who: name, claimed }) {
  const mark = claimed && h("span.dim", { title: "Nothing has checked this name" }, " (claimed)");
  return [h("strong", {}, oneLine(name)), mark];
}

/** What follows the escape character in a terminal's sequences: those of colours, of strings, and the short ones. */
const SEQUENCE = /^(?:\[[0-?]*[ -/]*[@-~]|[\]P^_X]\P{Cc}*(?:(?!\s)\p{Cc})?|[ -/]*[0-~])/u;

/**
 * An action's output without its escape sequences. Its log has the colours.
 * @param {string} output
 */
export function uncoloured(output) {
  return output.split("\u001b").map((part, at) => (at ? part.replace(SEQUENCE, "") : part)).join("");
}

/**
 * A failure, with the last line that its action wrote.
 * @param {string} detail
 * @param {string | null | undefined} output
 */
export function withLastLine(detail, output) {
  const last = uncoloured(output || "").trim().split(/[\r\n]/).pop();
  return [sentence(detail), last && !detail.includes(last) && [": ", h("span.said", {}, last)]];
}

/**
 * Why an event was not done.
 * @param {Api.Outcome} outcome
 */
export function cause({ outcome, detail = "", output }) {
  return withLastLine(detail, outcome === "dead" ? output : null);
}

/**
 * @param {string} label
 * @param {string} value
 * @param {string} note
 * @param {string} link
 * @param {Tone} tone
 */
export function tile(label, value, note, link, tone = "plain") {
  return h(`a.tile.${tone}`, { href: link }, h("span", {}, label), h("strong", {}, value), h("small", {}, note));
}

/** @param {number} value */
export function figure(value) {
  return value ? count(value) : h("span.faint", {}, "0");
}

/** @param {Api.Time} at */
export function time(at) {
  return h("time", { datetime: at, title: absolute(at) }, relative(at));
}

/**
 * @param {Tone} tone
 * @param {Child} text
 */
export function badge(tone, text) {
  return h(`span.badge.${tone}`, {}, text);
}

/** @param {Api.Outcome} outcome */
export function outcomeBadge({ outcome, reason }) {
  const tone = outcome === "done" ? "good" : outcome === "dead" ? "bad" : "plain";
  return badge(tone, reason ? `${outcome}: ${reason}` : outcome);
}

/**
 * Red means that an operator must act, and amber that one may have to.
 * @param {Api.EventView} event
 * @returns {Tone}
 */
export function toneOf({ obstacle }) {
  if (!obstacle) return "busy";
  const stuck = ["held", "blocked", "halted", "removed", "no_executor", "vacant_slot", "worker", "approval"];
  if (stuck.includes(obstacle.kind)) return "bad";
  return ["backoff", "breaker", "paused", "recovering"].includes(obstacle.kind) ? "warn" : "plain";
}

/** @param {Api.EventView} event */
export function stateBadge(event) {
  return badge(toneOf(event), event.obstacle ? event.obstacle.kind.replace(/_/g, " ") : "running");
}

/**
 * Why the event has not ended, as a sentence.
 * @param {Api.EventView} event
 * @returns {Child}
 */
export function reason({ obstacle, running }) {
  if (obstacle) {
    const { kind, detail, until } = obstacle;
    const left = until ? Date.parse(until) - now() : 0;
    return [
      // The badge beside it already names the kind.
      sentence(detail.startsWith(`${kind}: `) ? detail.slice(kind.length + 2) : detail),
      until && left >= 1000 && h("span.dim", { title: `Until ${absolute(until)}` }, ` (${age(left)} to go)`),
    ];
  }
  if (!running) return null;
  const { attempt, slot, pool, started } = running;
  return [`Attempt ${attempt} started `, time(started), ` on slot ${slot} of the pool ${pool}`];
}

/** @param {Api.Obstacle | null} obstacle */
export function remedy(obstacle) {
  const command = obstacle && obstacle.remedy;
  return command && h("p.remedy", {}, h("span.dim", {}, "From a terminal "), h("code", {}, command));
}

/**
 * @param {Child} title
 * @param {Child} subtitle
 * @param {Child} [controls]
 */
export function heading(title, subtitle, controls) {
  const text = h("div", {}, h("h1", {}, title), h("p.dim", {}, subtitle));
  return h("div.heading", { "data-key": "heading" }, text, h("div.buttons", {}, controls));
}

/**
 * @param {string} title
 * @param {Child} content
 * @param {Child} [aside]
 */
export function card(title, content, aside) {
  const head = h("div.card-head", {}, h("h2", {}, title), h("div.aside", {}, aside));
  return h("section.card", { "data-key": title }, head, content);
}

/**
 * @param {string} title
 * @param {Child[]} hint
 */
export function empty(title, ...hint) {
  return h("div.empty", {}, h("strong", {}, title), h("p", {}, hint));
}

/**
 * On a narrow screen, each row becomes a block with its columns' names as labels.
 * @param {string[]} columns Each a name, and after a dot its cells' class.
 * @param {{key: string | number, cells: Child[]}[]} rows
 */
export function table(columns, rows) {
  const parts = columns.map((column) => column.split("."));
  const head = parts.map(([name, kind]) =>
    h("th", { class: kind, scope: "col" }, kind === "controls" ? h("span.unseen", {}, name) : name));
  const body = rows.map(({ key, cells }) => h("tr", { "data-key": key },
    cells.map((cell, at) => h("td", { class: parts[at][1], "data-label": parts[at][0] }, cell))));
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
}

/** @param {string} route */
export function routeName(route) {
  return route === "_" ? "no route" : route;
}

/** @param {string} route */
export function routeLink(route) {
  return route === "_" ? routeName(route) : h("a", { href: href("route", { route }) }, route);
}

/** @param {Api.Outcome[]} outcomes */
export function outcomeTable(outcomes) {
  return table(["Event.lead", "Key", "Route.word", "Outcome", "Ended.when"], outcomes.map((own) => ({
    key: own.seq,
    cells: [eventLink(own.id), keyLink(own.key), routeLink(own.route), outcomeBadge(own), time(own.finished)],
  })));
}

/**
 * @param {string | false} first The first page's address, unless this is it.
 * @param {string | false} next
 */
export function pager(first, next) {
  return (first || next) && h("nav.pager", { "aria-label": "More rows" },
    first && h("a.button", { href: first }, "First page"),
    next && h("a.button", { href: next }, "Next page"));
}

/**
 * Links of which one is chosen.
 * @param {string} label
 * @param {{text: string, href: string, chosen: boolean}[]} options
 */
export function choices(label, options) {
  return h("nav.choices", { "aria-label": label },
    options.map((one) => h("a", { href: one.href, "aria-current": one.chosen && "true" }, one.text)));
}

/**
 * @param {number} value
 * @param {number} max
 * @param {string} label
 */
export function gauge(value, max, label) {
  const full = value >= 0.9 * max && value > 0;
  return h(full ? "progress.full" : "progress", { value, max: max || 1, "aria-label": label });
}
