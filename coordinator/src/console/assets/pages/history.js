// Past outcomes, newest first, with filters and replay.

import { control } from "../controls.js";
import { h } from "../dom.js";
import { heading, href, pager } from "../parts.js";
import { pastOutcomes, pastTable } from "../past.js";

const ROWS = 50;
/** @type {Api.OutcomeKind[]} */
const KINDS = ["done", "dead", "skipped"];

/** @type {Draw} */
export async function history(params, coming) {
  const [route, key, prefix, tenant, since, until] =
    ["route", "key", "prefix", "tenant", "since", "until"].map((name) => params.get(name) || null);
  const outcome = KINDS.find((kind) => kind === params.get("outcome")) || null;
  const filter = { route, key, prefix, tenant, outcome, since, until };
  const from = Number(params.get("from")) || null;
  const [status, past] = await Promise.all([coming, pastOutcomes({ ...filter, from }, ROWS)]);

  const keeps = status.routes.some((own) => own.keeps && (!route || own.route === route));
  const isBounded = since && (route || key || prefix || tenant);
  const replay = keeps && past.rows.length > 0 && (isBounded
    ? control("Replay all", "replay", filter, "Each kept event that matches, also on other pages, runs again.")
    : h("span.dim.operating", {}, "To replay many, give Since and a route, key, prefix or tenant."));
  const content = [
    heading("History", "What has ended, the newest first", replay),
    form(filter, status.routes.map((own) => own.route)),
    h("section.card", {}, pastTable(past, status)),
    pager(!!from && href("history", filter), !!past.next && href("history", { ...filter, from: past.next })),
  ];
  return { title: "History", content };
}

/**
 * @param {Record<string, string | null>} filter
 * @param {string[]} routes
 */
function form(filter, routes) {
  /** @type {(label: string, name: string, placeholder?: string) => Child} */
  const text = (label, name, placeholder) => h("label.field", {}, label,
    h("input", { id: `filter-${name}`, name, value: filter[name], placeholder, autocomplete: "off" }));
  /** @type {(label: string, name: string, options: string[]) => Child} */
  const select = (label, name, options) => h("label.field", {}, label,
    h("select", { name }, [...new Set(["", ...options, filter[name] || ""])].map((value) =>
      h("option", { value: value || true, selected: value === filter[name] }, value || "any"))));
  return h("form.card.filters", { "data-key": JSON.stringify(filter), "data-page": "history" },
    select("Route", "route", routes),
    text("Key", "key"),
    text("Key prefix", "prefix"),
    text("Tenant", "tenant"),
    select("Outcome", "outcome", KINDS),
    text("Since", "since", "2h, or a time"),
    text("Until", "until", "now"),
    h("div.buttons", {}, h("button.primary", {}, "Filter"), h("a.button", { href: href("history") }, "Clear")));
}
