// Keys as lanes, and one key's lane in full.

import { ask } from "../api.js";
import { cancelControl, clearControls, control, pauseControl, resumeControl } from "../controls.js";
import { h } from "../dom.js";
import { count, counted } from "../format.js";
import {
  badge, card, empty, eventLink, heading, href, keyLink, oneLine, pager, reason, remedy, routeLink, stateBadge,
  table, time, toneOf,
} from "../parts.js";
import { pastOutcomes, pastTable } from "../past.js";
import { pauseList } from "../pauses.js";

const ROWS = 50;
/** Events that a lane draws. */
const CARS = 16;
/** A page of a key's history. */
const OUTCOMES = 20;

/**
 * The event that explains the lane: the first that waits for more than its turn, else the front.
 * @param {Api.KeyView} view
 * @returns {Api.EventView | undefined}
 */
function telling({ events }) {
  return events.find(({ obstacle }) => obstacle && obstacle.kind !== "behind") || events[0];
}

/** @param {Api.EventView} event */
function why(event) {
  return h("div.why", {}, stateBadge(event), h("span", {}, reason(event)));
}

/** @param {Api.KeyView} view */
function cars({ events, waiting, running }) {
  const total = waiting + running;
  const car = (/** @type {number} */ at) => {
    const event = events[at];
    return h(`span.car.${event ? toneOf(event) : at < running ? "busy" : "plain"}`, { title: event && event.id });
  };
  return h("div.cars", { role: "img", "aria-label": `${running} running, ${waiting} waiting` },
    Array.from({ length: Math.min(total, CARS) }, (_, at) => car(at)),
    total > CARS && h("small.dim", {}, `+${count(total - CARS)}`));
}

/** @param {Api.KeyView[]} views */
export function lanes(views) {
  return table(["Key.lead", "Lane.lane", "Why.wide", "Controls.controls"], views.map((view) => {
    const event = telling(view);
    const held = event && event.obstacle && event.obstacle.kind === "held";
    return {
      key: view.key,
      cells: [
        keyLink(view.key),
        cars(view),
        event ? why(event) : view.paused && badge("warn", "paused"),
        [
          held ? h("a.button", { href: href("key", { key: view.key }) }, "Unlock…") : event && clearControls(event),
          pauseControl({ key: view.key }, view.paused),
        ],
      ],
    };
  }));
}

/** @type {Draw} */
export async function keys(params, coming) {
  const [prefix, after] = [params.get("prefix"), params.get("after")];
  const [status, { rows, more }] = await Promise.all([coming, ask("keys", { prefix, after, limit: ROWS })]);
  const totals = `${counted(status.keys, "key")} with unfinished events: ${count(status.running)} running, ` +
    `${count(status.waiting)} waiting`;
  const content = [
    heading("Keys", prefix ? ["Those that start with ", h("code", {}, prefix)] : totals,
      prefix && h("a.button", { href: href("keys") }, "All keys")),
    h("section.card", {}, rows.length
      ? lanes(rows)
      : empty("Nothing waits here", "A key is listed while it has events that wait or run.")),
    pager(!!after && href("keys", { prefix }), more && href("keys", { prefix, after: rows[rows.length - 1].key })),
  ];
  return { title: "Keys", content };
}

/**
 * An event's obstacle, with all that clears it.
 * @param {Api.EventView} event
 * @param {Api.Status} status
 * @param {Child} [more] Further controls.
 */
export function verdict(event, status, more) {
  const route = status.routes.find((own) => own.route === event.route);
  const resume = route && route.paused && resumeControl({ route: event.route }, "Resume the route");
  return h(`div.verdict.${toneOf(event)}`, { "data-key": "verdict" },
    h("div.why", {}, stateBadge(event), h("p", {}, reason(event))),
    remedy(event.obstacle),
    h("div.buttons", {}, clearControls(event), resume, more));
}

/** @type {Draw} */
export async function key(params, coming) {
  const name = params.get("key") || "";
  const from = Number(params.get("from")) || null;
  const [status, view, past] =
    await Promise.all([coming, ask("keys/{key}", { key: name }), pastOutcomes({ key: name, from }, OUTCOMES)]);
  const event = telling(view);
  const unseen = view.waiting + view.running - view.events.length;
  const rows = view.events.map((own) => ({
    key: own.seq,
    cells: [eventLink(own.id), routeLink(own.route), time(own.received), why(own), cancelControl(own)],
  }));
  const forget = control("Forget", "keys/{key}/forget", { key: name },
    `The highest version and the previous value of “${name}” are cleared, so its next event runs ` +
      "even if it is older or unchanged.");
  const content = [
    heading([h("span.kind", {}, "Key"), h("span.whole", {}, oneLine(name)), view.paused && badge("warn", "paused")],
      `${count(view.running)} running, ${count(view.waiting)} waiting`,
      [pauseControl({ key: name }, view.paused), forget]),
    pauseList(view.pauses),
    event && verdict(event, status),
    card("Lane", rows.length
      ? table(["Event.lead", "Route.word", "Arrived.when", "Why.wide", "Controls.controls"], rows)
      : empty("Nothing waits on this key", "Every event that was admitted for it has ended."),
    unseen > 0 && `and ${count(unseen)} more behind these`),
    card("History", pastTable(past, status), h("a", { href: href("history", { key: name }) }, "Filter or replay")),
    pager(!!from && href("key", { key: name }), !!past.next && href("key", { key: name, from: String(past.next) })),
  ];
  return { title: `Key ${name}`, content };
}
