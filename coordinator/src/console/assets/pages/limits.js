// Limits with their values and breakers, and the tenants that have unfinished events.

import { ask } from "../api.js";
import { resetControl } from "../controls.js";
import { h } from "../dom.js";
import { age, count, counted, now } from "../format.js";
import { badge, card, empty, figure, gauge, heading, href, oneLine, table } from "../parts.js";

const TENANTS = 50;

/** @type {Draw} */
export async function limits(params, coming) {
  const name = params.get("name");
  if (name) return one(name, await ask("limits/{name}", { name }));
  const [status, all, busiest] = await Promise.all([coming, ask("limits", {}), ask("tenants", { limit: TENANTS })]);
  const content = [
    heading("Limits and tenants", "What holds events back, and who they belong to"),
    card("Limits", all.length
      ? table(["Name.lead", "Allows", "Running.number", "Waiting.number", "Breaker", "Controls.controls"], all.map(row))
      : empty("No limits", "Add ", h("code", {}, "[limits.NAME]"), " to the config, or give a route a ",
        h("code", {}, "concurrency"), ", ", h("code", {}, "rate"), " or ", h("code", {}, "breaker"), ".")),
    tenants(busiest, status.tenants),
  ];
  return { title: "Limits", content };
}

/**
 * A limit and a route may have the same name.
 * @param {string} name
 * @param {Api.LimitView[]} found
 * @returns {Drawn}
 */
function one(name, found) {
  const title = [h("span.kind", {}, "Limit"), h("span.whole", {}, oneLine(name))];
  const isOpen = found.some((limit) => limit.open_breakers > 0);
  const controls = [isOpen && resetControl(name), h("a.button", { href: href("limits") }, "All limits")];
  const content = [
    heading(title, found.map(allowance).join("; "), controls),
    found.length ? found.map(values) : h("section.card", {}, empty("No limit has this name")),
  ];
  return { title: `Limit ${name}`, content };
}

/** @param {Api.LimitView} limit */
function allowance({ concurrency, rate, burst, per }) {
  const bursts = burst && burst > 1 && `bursts of ${count(burst)}`;
  const sizes = [concurrency && `${count(concurrency)} at once`, rate, bursts];
  return (sizes.filter(Boolean).join(", ") || "any number") + (per ? `, for each ${per}` : "");
}

/**
 * @param {number} running
 * @param {number | null} most
 */
function inUse(running, most) {
  return most ? [gauge(running, most, "Concurrency in use"), ` ${count(running)} / ${count(most)}`] : figure(running);
}

/** @param {Api.BreakerView | null} view */
function breaker(view) {
  if (!view) return h("span.faint", {}, "–");
  const { state, failures, opened, next_probe: probe } = view;
  if (!opened) {
    return [badge(state === "closed" ? "good" : "busy", state),
      failures > 0 && h("span.dim", {}, ` ${counted(failures, "failure")} in a row`)];
  }
  const left = probe ? Date.parse(probe) - now() : 0;
  const next = left >= 1000 ? `next probe in ${age(left)}` : probe ? "a probe is due" : "a probe is running";
  return [badge("bad", "open"), h("span.dim", {}, ` for ${age(now() - Date.parse(opened))}, ${next}`)];
}

/** @param {Api.LimitView} limit */
function breakers({ per, has_breaker: has, open_breakers: open, values: [only] }) {
  if (!per || !has) return breaker(only ? only.breaker : null);
  return open ? [badge("bad", "open"), h("span.dim", {}, ` for ${counted(open, "value")}`)] : badge("good", "closed");
}

/** @param {Api.LimitView} limit */
function row(limit) {
  const { name, kind, per, running, waiting, concurrency } = limit;
  return {
    key: `${kind} ${name}`,
    cells: [
      [h("strong", {}, per ? h("a", { href: href("limits", { name }) }, name) : name),
        kind === "route" && badge("plain", "route")],
      h("span.dim", {}, allowance(limit)),
      inUse(running, per ? null : concurrency),
      figure(waiting),
      breakers(limit),
      limit.open_breakers > 0 && resetControl(name),
    ],
  };
}

/** @param {string} name A sender's text. */
function named(name) {
  return h("span.name", { title: name }, oneLine(name));
}

/** @param {Api.LimitView} limit */
function values({ kind, per, concurrency, running, waiting, values: all, more }) {
  const rows = all.map((own) => ({
    key: `value ${own.value}`,
    cells: [
      own.value ? named(own.value) : h("span.dim", {}, per ? "none" : "all events"),
      inUse(own.running, concurrency),
      figure(own.waiting),
      breaker(own.breaker),
    ],
  }));
  const totals = `${count(running)} running, ${count(waiting)} waiting`;
  return card(kind === "route" ? "The route's own" : "Values in use", rows.length
    ? table(["Value.lead", "Running.number", "Ready.number", "Breaker"], rows)
    : empty("No value is in use", "A value is listed while its events run or are ready to."),
  more ? `${totals}; the first ${count(all.length)} values` : totals);
}

/**
 * @param {Api.TenantViewPage} page
 * @param {number} total
 */
function tenants(page, total) {
  const rows = page.rows.map(({ tenant, weight, running, waiting }) =>
    ({ key: tenant, cells: [named(tenant), count(weight), figure(running), figure(waiting)] }));
  const all = rows.length > 0 && counted(rows.length, "tenant");
  return card("Tenants", rows.length
    ? table(["Tenant.lead", "Weight.number", "Running.number", "Waiting.number"], rows)
    : empty("No tenant has unfinished events", "A route names each event's tenant with ", h("code", {}, "tenant"), "."),
  page.more ? `the ${rows.length} of ${count(total)} with the most events` : all);
}
