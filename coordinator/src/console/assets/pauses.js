// A pause, with its owner, its reason and its end.

import { resumeControl } from "./controls.js";
import { h } from "./dom.js";
import { badge, keyLink, oneLine, routeLink, time, who } from "./parts.js";

/** @param {Partial<Omit<Api.PauseView, "selection">> & {selection: Partial<Api.Selection>}} pause */
export function pauseLine({ selection, author, since, until }) {
  const { key, prefix, route, tenant } = selection;
  const what = [
    route && ["the route ", routeLink(route)],
    key && ["the key ", keyLink(key)],
    prefix && ["keys that start with ", h("code", {}, oneLine(prefix))],
    tenant && ["the tenant ", h("code", {}, oneLine(tenant))],
  ].filter(Boolean).map((part, at) => [at > 0 && ", ", part]);
  const text = h("span.grow", {}, "Nothing starts for ", what, ". ",
    author && ["Paused by ", who(author), since && [" ", time(since)], author.reason && `: “${author.reason}”`, ". "],
    until ? ["It ends ", time(until), "."] : "It lasts until it is resumed.");
  return h("li", { "data-key": JSON.stringify(selection) }, badge("warn", "paused"), text, resumeControl(selection));
}

/** @param {Api.PauseView[]} pauses */
export function pauseList(pauses) {
  return pauses.length > 0 && h("ul.card.attention", { "aria-label": "Pauses" }, pauses.map(pauseLine));
}
