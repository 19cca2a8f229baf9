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
  const { name, version, halted, settled, members, settled_version: back } = view;
  const state = halted ? badge("bad", "halted") : settled ? badge("good", "settled") : badge("busy", "changing");
  const rollback = back && back !== version && control("Roll back", "groups/{group}/rollback", { group: name },
    `Every member of “${name}” that is not at ${back} is replaced.`);
  const byIndex = new Map(members.map((member) => [member.index, member]));
  const length = Math.min(Math.max(view.count, ...members.map((member) => member.index + 1)), MEMBERS);
  const stuck = members.find((member) => member.obstacle);
  return h("div.group", { "data-key": name },
    h("div.group-head", {},
      h("h3", {}, name, state),
      h("span.dim.grow", {}, `${count(view.ready)} of ${count(view.count)} up at `, h("code", {}, version)),
      rollback),
    h("ol.members", {},
      Array.from({ length }, (_, index) => member(index, byIndex.get(index), version)),
      view.count > MEMBERS && h("li.dim", {}, `and ${count(view.count - MEMBERS)} more`)),
    halted && h("p.bad-text", {}, withLastLine(halted, view.halted_output)),
    !halted && stuck && stuck.obstacle && [
      h("p.dim", {}, `Member ${stuck.index}: ${stuck.obstacle.detail}`),
      remedy(stuck.obstacle),
    ]);
}

/**
 * @param {number} index
 * @param {Api.MemberView | undefined} view
 * @param {string} wanted The group's version.
 */
function member(index, view, wanted) {
  const number = h("strong", {}, index);
  if (!view) return h("li.member.absent", {}, number, h("span", {}, "–"), h("small", {}, "not started"));
  const { state, version, host } = view;
  const up = version === wanted ? "good" : "plain";
  const tone = state === "up" ? up : state === "failed" ? "bad" : state === "starting" ? "busy" : "warn";
  return h(`li.member.${tone}`, { title: [version, host].filter(Boolean).join(" on ") },
    number,
    h("span", {}, version),
    h("small", {}, host ? `${state} · ${host}` : state));
}
