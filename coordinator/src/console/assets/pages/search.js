// Finds an id or a key, and goes straight there if only one thing matches.

import { ask } from "../api.js";
import { h } from "../dom.js";
import { card, empty, eventLink, heading, href, outcomeTable } from "../parts.js";
import { pastOutcomes } from "../past.js";
import { lanes } from "./keys.js";

const ROWS = 20;

/** @type {Draw} */
export async function search(params) {
  const text = params.get("q") || "";
  if (!text) return { redirect: href("") };
  const [life, keys, { rows: ended }] = await Promise.all([
    ask("events/{id}", { id: text }), ask("keys", { prefix: text, limit: ROWS }), pastOutcomes({ key: text }, ROWS),
  ]);
  const isId = life.unfinished.length + life.outcomes.length > 0;
  if (isId && !keys.rows.length) return { redirect: href("event", { id: text }) };
  const isKey = keys.rows.length + ended.length > 0 && keys.rows.every(({ key }) => key === text);
  if (!isId && isKey) return { redirect: href("key", { key: text }) };
  // What was pasted often has a space at one end.
  if (!isId && !keys.rows.length && text.trim() !== text) return { redirect: href("search", { q: text.trim() }) };
  // Lists cut long ids short. A coordinator of release 0.1 cannot find one by its start.
  const ids = isId ? [] : await ask("events", { prefix: text }).catch(() => []);
  if (ids.length === 1 && !keys.rows.length) return { redirect: href("event", { id: ids[0] }) };

  const content = [
    heading([h("span.kind", {}, "Search"), h("span.whole", {}, text)], null),
    isId && card("The event with this id", h("p.padded", {}, eventLink(text))),
    ids.length > 0 && card("Recent ids that start so", h("ul.padded", {}, ids.map((id) => h("li", {}, eventLink(id))))),
    keys.rows.length > 0 && card("Keys that start so", lanes(keys.rows),
      keys.more && h("a", { href: href("keys", { prefix: text }) }, "All of them")),
    ended.length > 0 && card("Latest outcomes of this key", outcomeTable(ended)),
    !isId && !ids.length && !keys.rows.length && h("section.card", {}, empty("Nothing found",
      "No event has this id, and nothing waits or runs on a key that starts so. ",
      h("a", { href: href("key", { key: text }) }, "Open it as a key"), ".")),
  ];
  return { title: `Search ${text}`, content };
}
