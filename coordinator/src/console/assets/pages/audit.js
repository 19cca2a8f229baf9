// Each control that was given: when, by whom, why, and what it did.

import { ask } from "../api.js";
import { h } from "../dom.js";
import { badge, empty, heading, href, pager, sentence, table, time, who } from "../parts.js";

const ROWS = 50;

/** @type {Draw} */
export async function audit(params) {
  const before = Number(params.get("before")) || null;
  const { rows, more } = await ask("audit", { before, limit: ROWS });
  const content = [
    heading("Audit", "Every control, from the console, the API or the command line"),
    h("section.card", {}, rows.length
      ? table(["When.when", "Who", "Control.word", "Target", "Reason", "Effect"], rows.map(row))
      : empty("No control has been given", "A pause, a cancel or a replay is listed here, with who gave it and why.")),
    pager(!!before && href("audit"), more && href("audit", { before: rows[rows.length - 1].number })),
  ];
  return { title: "Audit", content };
}

/** @param {Api.AuditEntry} entry */
function row(entry) {
  const { number, control, target, reason, ok, effect } = entry;
  return {
    key: number,
    cells: [
      time(entry.time),
      who(entry),
      badge("plain", control),
      h("span.clamped.whole", {}, target),
      reason ? h("span.whole", {}, reason) : h("span.faint", {}, "–"),
      h("div.why", {}, !ok && badge("warn", "refused"), h("span.whole", {}, sentence(effect))),
    ],
  };
}
