// Finds an id or a key, and goes straight there if only one thing matches.

import { ask } from "../api.js";
import { h } from "../dom.js";
import { card, empty, eventLink, heading, href, outcomeTable } from "../parts.js";
import { lanes, latestOutcomes } from "./keys.js";

const ROWS = 20;

/** @type {Draw} */
export async function search(params) {
  const text = params.get("q") || "";
  const [life, keys, ended] = await Promise.all([ask.show(text), ask.keys(text, null, ROWS), latestOutcomes(text)]);
  const isId = life.unfinished.length + life.outcomes.length > 0;
  if (isId && !keys.rows.length) return { redirect: href("event", { id: text }) };
  const isKey = keys.rows.length + ended.length > 0 && keys.rows.every(({ key }) => key === text);
  if (!isId && isKey) return { redirect: href("key", { key: text }) };
  // What was pasted often has a space at one end.
  if (!isId && !keys.rows.length && text.trim() !== text) return { redirect: href("search", { q: text.trim() }) };

  const content = [
    heading([h("span.kind", {}, "Search"), h("span.whole", {}, text)], null),
    isId && card("The event with this id", h("p.padded", {}, eventLink(text))),
    keys.rows.length > 0 && card("Keys that start so", lanes(keys.rows),
      keys.more && h("a", { href: href("keys", { prefix: text }) }, "All of them")),
    ended.length > 0 && card("Latest outcomes of this key", outcomeTable(ended)),
    !isId && !keys.rows.length && h("section.card", {}, empty("Nothing found",
      "No event has this id, and nothing waits or runs on a key that starts so. ",
      h("a", { href: href("key", { key: text }) }, "Open it as a key"), ".")),
  ];
  return { title: `Search ${text}`, content };
}
