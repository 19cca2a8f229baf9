// The whole pipeline on one page, with what needs a person first.

import { ask } from "../api.js";
import { chart, span } from "../chart.js";
import { approvalControls } from "../controls.js";
import { h } from "../dom.js";
import { age, bytes, count, counted, duration, now, rounded } from "../format.js";
import {
  badge, card, choices, empty, eventLink, gauge, heading, href, keyLink, outcomeTable, routeLink, sentence, table, tile,
  time,
} from "../parts.js";
import { pauseLine } from "../pauses.js";
import { groups } from "./groups.js";
import { lacksExecutor, routes } from "./routes.js";

/** In minutes. Those above 15 are drawn from one sample a minute. */
const RANGES = [1, 5, 15, 60, 360, 1440];
/** Rows of a list that could be much longer. */
const FEW = 8;

/** @param {number[]} values */
const sum = (values) => values.reduce((total, value) => total + value, 0);
/** @param {number[]} values */
const mean = (values) => (values.length ? sum(values) / values.length : 0);
/** @type {(all: Api.Sample[], field: "arrived" | "finished") => number} */
const rate = (all, field) => sum(all.map((s) => s[field])) / sum(all.map((s) => s.seconds));
/** @param {number} value */
const perSecond = (value) => `${rounded(value)}/s`;

/** @type {import("../chart.js").Series[]} */
const SERIES = [
  { title: "Arrivals", tone: "busy", format: perSecond, value: (all) => rate(all, "arrived") },
  { title: "Completions", tone: "good", format: perSecond, value: (all) => rate(all, "finished") },
  { title: "Backlog", tone: "warn", format: rounded, value: (all) => all[all.length - 1].waiting },
  {
    title: "Waiting time",
    tone: "plain",
    format: duration,
    value: (all) => mean(all.map((s) => s.wait_ms).filter((ms) => ms > 0)),
  },
];

/** @type {Draw} */
export async function overview(params, coming) {
  const chosen = RANGES.find((range) => String(range) === params.get("minutes"));
  const step = chosen && chosen > 15 ? "minute" : "second";
  const [status, samples, recent] = await Promise.all([coming, ask("samples", { step }), ask("recent", {})]);
  const minutes = chosen || (samples.length < 120 ? RANGES[0] : RANGES[1]);
  const ranges = RANGES.map((range) =>
    ({ text: span(range), href: href("", { minutes: range }), chosen: range === minutes }));
  const content = [
    heading("Overview", `Active coordinator: ${status.coordinator}`, choices("Time in the charts", ranges)),
    attention(status, params.has("pauses")),
    tiles(status),
    h("div.charts", { "data-key": "charts" }, SERIES.map((series) => chart(series, samples, minutes))),
    groups(status.groups),
    routes(status, params.has("routes")),
    h("div.columns", { "data-key": "columns" },
      h("div", {}, outcomes(recent), fights(status), incidents(status)),
      h("div", {}, executors(status), storage(status))),
  ];
  return { title: "Overview", content };
}

/**
 * @param {Api.Status} status
 * @param {boolean} all Whether to list every pause.
 */
function attention(status, all) {
  /** @type {(tone: Tone, label: string, ...text: Child[]) => Child} */
  const line = (tone, label, ...text) => h("li", {}, badge(tone, label), h("span", {}, text));
  const some = (/** @type {string[]} */ keys, /** @type {number} */ total) => [
    keys.slice(0, FEW).map((key, at) => [at > 0 && ", ", keyLink(key)]),
    total > FEW && ` and ${count(total - FEW)} more`,
  ];
  const stranded = status.routes.filter((route) => route.removed || lacksExecutor(route));
  // A coordinator of release 0.1 lists no pauses, only what is paused.
  const pauses = status.pauses.length ? status.pauses : [
    ...status.routes.filter(({ paused }) => paused).map(({ route }) => ({ selection: { route } })),
    ...status.paused_keys.map((key) => ({ selection: { key } })),
  ];
  const versions = new Set(status.services.map(({ version }) => version));
  const lines = [
    status.stalls.map(({ cause, cure }) => line("bad", "stalled", sentence(cause), ". ", sentence(cure), ".")),
    status.approvals.slice(0, FEW).map(approvalLine),
    status.awaiting_approval > FEW && line("bad", "approval",
      h("a", { href: href("keys") }, `${count(status.awaiting_approval - FEW)} more await approval`)),
    status.warnings.map((warning) => line("bad", "warning", sentence(warning))),
    status.held > 0 && line("bad", "held", "An action's end is unknown, so these keys are held: ",
      some(status.held_keys, status.held)),
    status.blocked > 0 && line("bad", "blocked", "A failed event blocks ",
      h("a", { href: href("keys") }, counted(status.blocked, "key"))),
    status.groups.map(({ name, halted }) => halted && line("bad", "halted", `Group ${name}: ${halted}`)),
    status.groups.map(({ name, failing, healing_withheld: why }) => failing > 0 && line("bad", "unhealthy",
      `Group ${name} has ${counted(failing, "failing member")}${why ? `: ${why}` : ""}`)),
    status.groups.map(({ name, rolled_back: why }) => why && line("warn", "rolled back", `Group ${name}: ${why}`)),
    status.pools.map(({ pool, executors, runnable }) => executors === 0 && runnable > 0 && line("bad", "stalled",
      `${pool === "_unknown" ? "An unknown pool" : `The pool ${pool}`} has no executor for `,
      h("a", { href: href("keys") }, counted(runnable, "event")))),
    status.limits.map(({ kind, name, per, open_breakers: open }) => open > 0 && line("bad", "breaker",
      `The breaker of the ${kind} `, h("a", { href: href("limits", { name }) }, name),
      ` is open${per ? ` for ${counted(open, "value")}` : ""}, and its events wait`)),
    stranded.length > 0 && line("bad", "stranded", "No executor can run the waiting events of ",
      stranded.slice(0, FEW).map(({ route }, at) => [at > 0 && ", ", routeLink(route)]),
      stranded.length > FEW && ` and ${count(stranded.length - FEW)} more`),
    pauses.slice(0, all ? undefined : FEW).map(pauseLine),
    !all && pauses.length > FEW && line("warn", "paused",
      h("a", { href: href("", { pauses: "all" }) }, "Show the other pauses")),
    status.services.map(({ service, name, config_differs: differs }) =>
      differs && line("warn", "config", `The ${service} ${name} has other rules than those in force`)),
    versions.size > 1 && line("warn", "versions", `Services run different versions: ${[...versions].join(", ")}`),
  ].flat().filter(Boolean);
  return lines.length > 0 && h("ul.card.attention", { "aria-label": "Needs attention" }, lines);
}

/** @param {Api.ApprovalView} event */
function approvalLine(event) {
  const text = [eventLink(event.id), " awaits approval for ", keyLink(event.key), " on ", routeLink(event.route),
    ", and expires ", time(event.until)];
  return h("li", { "data-key": `approval ${event.seq}` },
    badge("bad", "approval"), h("span.grow", {}, text), h("div.buttons", {}, approvalControls(event)));
}

/** @param {Api.Status} status */
function tiles({ waiting, running, dead, keys, unread, slots, oldest_waiting: oldest }) {
  const backlog = unread ? `and ${count(unread)} unread in the inbox` : `${counted(keys, "key")} in use`;
  const room = slots.length ? `room for ${count(sum(slots.map((slot) => slot.room)))}` : "no executor";
  return h("div.tiles", { "data-key": "tiles" },
    tile("Waiting", count(waiting), backlog, href("keys")),
    tile("Running", count(running), room, href("keys")),
    tile("Longest wait", oldest ? age(now() - Date.parse(oldest)) : "–",
      oldest ? "of the oldest event" : "nothing waits", href("keys")),
    tile("Dead letters", count(dead), dead ? "to replay or drop" : "none", href("dead"), dead ? "bad" : "plain"));
}

/** @param {Api.Outcome[]} recent */
function outcomes(recent) {
  return card("Latest outcomes", recent.length
    ? outcomeTable(recent.slice(-FEW).reverse())
    : empty("Nothing has ended lately", "Send an event: ", h("code", {}, "keylane send SOURCE KEY --body '{}'")),
  h("a", { href: href("history") }, "History"));
}

/** @param {Api.Status} status */
function fights(status) {
  const rows = status.fights.slice(0, FEW).map(({ route, key, writers, skipped, last }) => ({
    key: `${route} ${key}`,
    cells: [keyLink(key), routeLink(route), writers.join(", "), count(skipped), time(last)],
  }));
  const columns = ["Key.lead", "Route", "Writers.wide", "Skipped.number", "Last.when"];
  return rows.length > 0 && card("Fights between writers", table(columns, rows));
}

/** @param {Api.Status} status */
function incidents(status) {
  const rows = status.incidents.slice(-FEW).reverse().map(({ kind, detail, at }) => ({
    key: at + detail,
    cells: [badge("warn", kind.replace(/_/g, " ")), sentence(detail), time(at)],
  }));
  return rows.length > 0 && card("Incidents", table(["Kind.lead", "What happened.wide", "When.when"], rows));
}

/** @param {Api.Status} status */
function executors({ pools, slots }) {
  const holder = (/** @type {Api.SlotView} */ { slot, name, running, room, since }) =>
    h("li", { "data-key": slot },
      h("span.slot", { title: `Slot ${slot}` }, slot),
      h("span.grow", {}, h("span.name", { title: name }, name), h("small.dim", {}, "joined ", time(since))),
      room ? gauge(running, room, `Room in use on ${name}`) : badge("warn", "draining"),
      h("span.figure", {}, room ? `${running} / ${room}` : running));
  const pool = (/** @type {Api.PoolView} */ { pool: name, slots: fixed, runnable }) => {
    const held = slots.filter((slot) => slot.pool === name);
    const known = name !== "_unknown";
    const vacant = fixed === null ? 0 : fixed - held.length;
    return h("div.pool", { "data-key": name },
      h("h3", {}, known ? `Pool ${name}` : "Unknown pools",
        runnable > 0 && badge(held.length ? "plain" : "bad", `${count(runnable)} could start`),
        vacant > 0 && badge("warn", `${counted(vacant, "slot")} vacant`)),
      held.length
        ? h("ul.rows", {}, held.map(holder))
        : h("p.dim", {}, "No executor. ", h("code", {}, `keylane executor --pool ${known ? name : "…"}`)));
  };
  const shown = pools.filter(({ pool: name, runnable }) => name !== "_unknown" || runnable > 0);
  return card("Slots", shown.length ? shown.map(pool) : empty("No executor", h("code", {}, "keylane executor")),
    counted(slots.length, "executor"));
}

/** @param {Api.Status} status */
function storage(status) {
  const rows = status.storage.map(({ stream, bytes: used, cap }) => h("li", {},
    h("span.grow", {}, stream.replace(/^.*[_-]/, "").toLowerCase()),
    gauge(used, cap, `Storage in use by ${stream}`),
    h("span.figure.long", {}, `${bytes(used)} / ${bytes(cap)}`)));
  return rows.length > 0 && card("Storage", h("ul.rows.padded", {}, rows));
}
