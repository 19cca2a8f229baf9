// The list of routes, and one route in full.

import { ask } from "../api.js";
import { control, pauseControl } from "../controls.js";
import { h } from "../dom.js";
import { count, counted } from "../format.js";
import { badge, card, empty, figure, heading, href, routeLink, table, tile } from "../parts.js";
import { pastOutcomes, pastTable } from "../past.js";
import { pauseList } from "../pauses.js";

/** The overview lists this many routes, and more only if they are in trouble. */
const ROUTES = 12;
const OUTCOMES = 15;

/** @param {Api.RouteView} view */
export function lacksExecutor({ removed, executors, waiting }) {
  return !removed && executors === 0 && waiting > 0;
}

/**
 * The worst first.
 * @param {Api.RouteView} view
 * @param {Api.Status} status
 * @returns {[Tone, string][]}
 */
function troubles(view, status) {
  const isOpen = status.limits.some((own) => own.kind === "route" && own.name === view.route && own.open_breakers > 0);
  /** @type {[boolean, Tone, string][]} */
  const all = [
    [view.removed, "bad", "not in the config"],
    [lacksExecutor(view), "bad", "no executor"],
    [isOpen, "bad", "breaker open"],
    [view.paused, "warn", "paused"],
  ];
  return all.filter(([is]) => is).map(([, tone, text]) => [tone, text]);
}

/**
 * Routes in trouble come first, then those that have had deaths. The steps of groups have no source, and come last.
 * @param {Api.Status} status
 * @param {boolean} all
 */
export function routes(status, all) {
  const ranked = status.routes.map((view) => {
    const wrong = troubles(view, status);
    const calm = view.dead ? 2 : view.waiting + view.running + view.done + view.skipped ? 3 : 4;
    return { view, wrong, rank: wrong.length ? Number(wrong[0][0] !== "bad") : view.source || view.dead ? calm : 5 };
  }).sort((a, b) => a.rank - b.rank);
  const shown = ranked.filter(({ wrong }, at) => all || at < ROUTES || wrong.length > 0);
  const rows = shown.map(({ view, wrong }) => ({
    key: view.route,
    cells: [
      [h("strong", {}, routeLink(view.route)), wrong.map(([tone, text]) => badge(tone, text))],
      h("span.dim", {}, view.source || "–"),
      figure(view.waiting),
      figure(view.running),
      figure(view.done),
      figure(view.skipped),
      view.dead ? h("a.bad-text", { href: href("dead", { route: view.route }) }, count(view.dead)) : figure(0),
      pauseControl({ route: view.route }, view.paused),
    ],
  }));
  const columns = ["Route.lead", "Source", "Waiting.number", "Running.number", "Done.number", "Skipped.number",
    "Dead.number", "Controls.controls"];
  return card("Routes", rows.length ? table(columns, rows) : empty("No routes", "Add one to the config."),
    shown.length < ranked.length && h("a", { href: href("", { routes: "all" }) }, `Show all ${ranked.length}`));
}

/** @type {Draw} */
export async function route(params, coming) {
  const name = params.get("route") || "";
  const [status, view, past] =
    await Promise.all([coming, ask("routes/{route}", { route: name }), pastOutcomes({ route: name }, OUTCOMES)]);
  const { waiting, running, done, skipped, dead, rules } = view;
  const controls = [
    pauseControl({ route: name }, view.paused),
    waiting > 0 && control("Retry all", "retry", { route: name },
      `Each event of “${name}” that backs off or blocks its key runs again at once.`),
    waiting + running > 0 && control("Cancel all", "cancel", { route: name },
      `Every unfinished event of “${name}” is skipped, and those that run are stopped.`),
  ];
  const badges = troubles(view, status).map(([tone, text]) => badge(tone, text));
  const content = [
    heading([h("span.kind", {}, "Route"), h("span.whole", {}, name), badges],
      `Its action is known to ${counted(view.executors, "executor")}`, controls),
    pauseList(status.pauses.filter(({ selection }) => selection.route === name)),
    h("div.tiles", { "data-key": "tiles" },
      tile("Waiting", count(waiting), `and ${count(running)} running`, href("keys")),
      tile("Done", count(done), "so far", href("history", { route: name, outcome: "done" })),
      tile("Skipped", count(skipped), "so far", href("history", { route: name, outcome: "skipped" })),
      tile("Dead", count(dead), "so far", href("dead", { route: name }), dead ? "bad" : "plain")),
    card("Rules in force", h("dl.padded.rules", {},
      rules.map(({ key, value }) => [h("dt", {}, key), h("dd", {}, value)])),
    rules.some(({ key }) => ["limits", "concurrency", "rate", "breaker"].includes(key)) &&
      h("a", { href: href("limits") }, "Limits in use")),
    card("Recent outcomes", pastTable(past, status), h("a", { href: href("history", { route: name }) }, "All of them")),
  ];
  return { title: `Route ${name}`, content };
}
