// Dead letters, newest first.

import { ask } from "../api.js";
import { control, deadControls } from "../controls.js";
import { h } from "../dom.js";
import { counted } from "../format.js";
import {
  badge, cause, choices, empty, eventLink, heading, href, keyLink, pager, routeLink, routeName, table, time,
} from "../parts.js";

const ROWS = 50;

/** @type {Draw} */
export async function dead(params, coming) {
  const route = params.get("route");
  const before = Number.parseInt(params.get("before") || "", 10) || null;
  const [status, { rows, more }] =
    await Promise.all([coming, ask("dead", { route, before, newest: true, limit: ROWS })]);

  const which = route ? `Every dead letter of the route “${route}”` : "Every dead letter";
  const controls = rows.length > 0 && [
    control("Replay all", "dead/replay", { route, all: true },
      `${which}, also on other pages, joins the end of its key's lane and runs again. ` +
      "One that a newer event has overtaken is left alone."),
    control("Drop all", "dead/drop", { route, all: true },
      `${which}, also on other pages, is deleted and can never be replayed.`),
  ];
  const names = [...status.routes.filter((own) => own.dead).map((own) => own.route), ...rows.map((own) => own.route)];
  const routes = [...new Set(route ? [...names, route] : names)].sort();
  const filter = (route || routes.length > 1) && choices("Route", [null, ...routes].map((name) =>
    ({ text: name ? routeName(name) : "All routes", href: href("dead", { route: name }), chosen: name === route })));

  const content = [
    heading("Dead letters", `${counted(status.dead, "event")} kept until replayed or dropped`, controls),
    status.dead > 0 && filter,
    h("section.card", {}, rows.length
      ? table(["Event.lead", "Key", "Route.word", "Why.wide", "Died.when", "Controls.controls"], rows.map(row))
      : empty("No dead letters here", "An event that fails for good, or that no route can use, is kept on this page.")),
    pager(!!before && href("dead", { route }), more && href("dead", { route, before: rows[rows.length - 1].seq })),
  ];
  return { title: "Dead letters", content };
}

/** @param {Api.Outcome} letter */
function row(letter) {
  const { id, key, route, reason, attempts, finished } = letter;
  const tries = !!attempts && h("span.dim", {}, ` (${counted(attempts, "attempt")})`);
  const why = h("div.why", {}, badge("bad", reason), h("span.clamped", {}, cause(letter), tries));
  return {
    key: letter.seq,
    cells: [eventLink(id), keyLink(key), routeLink(route), why, time(finished), deadControls(letter)],
  };
}
