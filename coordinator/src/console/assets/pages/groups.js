// Each group as a row of its members.

import { control } from "../controls.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { badge, card, remedy, withLastLine } from "../parts.js";

/** The status lists no more members than this. */
const MEMBERS = 100;

/** @param {Api.GroupView[]} all */
export function groups(all) {
  return all.length > 0 && card("Groups", all.map(group));
}

/** @param {Api.GroupView} view */
function group(view) {
  const { name, version, halted, members, settled_version: back } = view;
  const rollback = back && back !== version && control("Roll back", "groups/{group}/rollback", { group: name },
    `Every member of “${name}” that is not at ${back} is replaced.`);
  const byIndex = new Map(members.map((member) => [member.index, member]));
  const length = Math.min(Math.max(view.count, ...members.map((member) => member.index + 1)), MEMBERS);
  const stuck = members.find((member) => member.obstacle);
  const sick = members.find((member) => member.health?.state === "failing");
  return h("div.group", { "data-key": name },
    h("div.group-head", {},
      h("h3", {}, name, state(view)),
      h("span.dim.grow", {}, summary(view)),
      rollback),
    h("ol.members", {},
      Array.from({ length }, (_, index) => member(index, byIndex.get(index), version)),
      view.count > MEMBERS && h("li.dim", {}, `and ${count(view.count - MEMBERS)} more`)),
    halted && h("p.bad-text", {}, withLastLine(halted, view.halted_output)),
    view.rolled_back && h("p.bad-text", {}, `Rolled back ${view.rolled_back}`),
    view.healing_withheld && h("p.bad-text", {}, `Health: ${view.healing_withheld}`),
    sick && h("p.dim", {}, `Member ${sick.index}: ${sick.health?.detail}`),
    !halted && stuck && stuck.obstacle && [
      h("p.dim", {}, `Member ${stuck.index}: ${stuck.obstacle.detail}`),
      remedy(stuck.obstacle),
    ]);
}

/** @param {Api.GroupView} view */
function state({ halted, failing, settled, rolled_back: rolledBack }) {
  if (halted) return badge("bad", "halted");
  if (failing > 0) return badge("bad", "unhealthy");
  if (rolledBack) return badge("warn", settled ? "rolled back" : "rolling back");
  return settled ? badge("good", "settled") : badge("busy", "changing");
}

/** @param {Api.GroupView} view */
function summary({ up, ready, version, count: wanted }) {
  const code = h("code", {}, version);
  if (up.every((own) => own.version === version)) return [`${count(ready)} of ${count(wanted)} up at `, code];
  const total = up.reduce((sum, own) => sum + own.members, 0);
  const each = up.map((own) => `${count(own.members)} at ${own.version}`).join(", ");
  return [`${count(total)} of ${count(wanted)} up (${each}), wants `, code];
}

/**
 * @param {number} index
 * @param {Api.MemberView | undefined} view
 * @param {string} wanted The group's version.
 */
function member(index, view, wanted) {
  const number = h("strong", {}, index);
  if (!view) return h("li.member.absent", {}, number, h("span", {}, "–"), h("small", {}, "not started"));
  const { version, host, health } = view;
  const state = health?.state === "failing" ? "failing" : view.state;
  const up = version === wanted ? "good" : "plain";
  const tone = state === "up" ? up : state.startsWith("fail") ? "bad" : state === "starting" ? "busy" : "warn";
  return h(`li.member.${tone}`, { title: [version, host].filter(Boolean).join(" on ") },
    number,
    h("span", {}, version),
    h("small", {}, host ? `${state} · ${host}` : state));
}
