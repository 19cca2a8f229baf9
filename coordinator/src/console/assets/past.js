// Past outcomes, for each page that lists some.

import { ApiError, ask } from "./api.js";
import { replayControl } from "./controls.js";
import { h } from "./dom.js";
import { cause, empty, eventLink, keyLink, outcomeBadge, routeLink, sentence, table, time } from "./parts.js";

/** A search stops asking for more after this long, and leaves the rest to the next page. */
const SEARCH_MS = 1500;
/** Its answer serves this many times as long as it took, so that an open page does not keep the coordinator busy. */
const REST = 20;

/** @typedef {Api.HistoryPage & {trouble?: string}} Past */

/** @type {Map<string, {past: Past, until: number}>} Those of the page in view. */
const searches = new Map();

export function forgetSearches() {
  searches.clear();
}

/**
 * One answer may be short or empty although more follow, so it asks until it has its rows.
 * @param {Api.Reports["history"]["input"]} filter
 * @param {number} limit
 * @returns {Promise<Past>}
 */
export async function pastOutcomes(filter, limit) {
  const [question, began] = [JSON.stringify([filter, limit]), Date.now()];
  const latest = searches.get(question);
  if (latest && began < latest.until) return latest.past;
  /** @type {Past} */
  const past = { rows: [], next: filter.from || null };
  try {
    do {
      const page = await ask("history", { ...filter, from: past.next, limit: limit - past.rows.length });
      past.rows.push(...page.rows);
      past.next = page.next;
    } while (past.next && past.rows.length < limit && Date.now() < began + SEARCH_MS);
  } catch (error) {
    if (!(error instanceof ApiError && [400, 501].includes(error.status))) throw error;
    return { rows: [], next: null, trouble: error.message };
  }
  searches.set(question, { past, until: Date.now() + REST * (Date.now() - began) });
  return past;
}

/**
 * @param {Past} past
 * @param {Api.Status} status
 */
export function pastTable({ rows, next, trouble }, status) {
  if (trouble) return empty("This cannot be shown", sentence(trouble));
  if (!rows.length && next) return empty("Nothing found so far", "Older outcomes have not been searched yet.");
  if (!rows.length) return empty("No outcomes", "Nothing like this has ended, as far as the history reaches.");
  const columns = ["Event.lead", "Key", "Route.word", "Outcome.wide", "Ended.when", "Controls.controls"];
  return table(columns, rows.map((own) => ({
    key: own.seq,
    cells: [
      eventLink(own.id),
      keyLink(own.key),
      routeLink(own.route),
      h("div.why", {}, outcomeBadge(own), h("span.clamped.dim", {}, cause(own))),
      time(own.finished),
      replayControl(own, status),
    ],
  })));
}
