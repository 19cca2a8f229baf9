// An attempt's log. Only a stretch of it is ever in the page, so its size costs nothing.

import { ask } from "../api.js";
import { byId, h } from "../dom.js";
import { bytes, duration } from "../format.js";
import { badge, empty, eventLink, heading, href, keyLink, routeLink, sentence, time } from "../parts.js";

const START = "0-0";
/** A stretch grows by following up to this many characters, or parts. */
const MOST_CHARACTERS = 512 << 10;
const MOST_PARTS = 30000;
/** The first 16 of a terminal's colours, for a dark background. */
const BASIC = ["#565f70", "#ff7b84", "#57cf8c", "#f0c454", "#7ea6ff", "#d99bf5", "#56ccd8", "#d5dae3",
  "#8b95a7", "#ffa3a9", "#86e6b0", "#ffdf85", "#a8c3ff", "#eabfff", "#8be4ec", "#ffffff"];

/**
 * What has been read for the address in view. `drawn` of its parts are in `box`.
 * @typedef {Api.Excerpt & {address: string, box?: HTMLElement, drawn?: number}} Stretch
 * @type {Stretch | null}
 */
let stretch = null;

/** @param {Api.Color | undefined} colour */
function css(colour) {
  if (colour === undefined) return "";
  if (typeof colour !== "number") return `rgb(${colour.join(" ")})`;
  if (colour < 16) return BASIC[colour];
  const level = (/** @type {number} */ unit) => [0, 95, 135, 175, 215, 255][Math.floor((colour - 16) / unit) % 6];
  return `rgb(${(colour < 232 ? [36, 6, 1].map(level) : Array(3).fill(8 + 10 * (colour - 232))).join(" ")})`;
}

/** @param {Api.Part} part */
function node(part) {
  if ("dropped" in part) return h("span.gap", {}, `${bytes(part.dropped)} dropped`);
  const classes = [part.bold && ".bold", part.dim && ".pale", part.italic && ".italic", part.underline && ".under"];
  const span = h(`span${classes.filter(Boolean).join("")}`, {}, part.text);
  Object.assign(span.style, { color: css(part.fg), backgroundColor: css(part.bg) });
  return span;
}

/** @param {HTMLElement | undefined} box */
function isAtBottom(box) {
  return !box || box.scrollHeight - box.scrollTop - box.clientHeight < 40;
}

/** @param {Stretch} own */
function isFull({ parts }) {
  const characters = parts.reduce((sum, part) => sum + ("text" in part ? part.text.length : 0), 0);
  return parts.length > MOST_PARTS || characters > MOST_CHARACTERS;
}

/**
 * Reads on. A log that outruns its reader is opened at its end again, unless they have scrolled up to read.
 * @param {Stretch} own
 * @returns {Promise<Stretch>}
 */
async function follow(own) {
  const { name, end } = own.log;
  if (own.more || end) return own;
  const from = own.next;
  const fresh = await ask("logs/{name}", { name, from });
  // Two refreshes may have asked at once.
  if (own.next !== from) return own;
  if (!fresh.more && !isFull(own)) {
    return Object.assign(own, { log: fresh.log, next: fresh.next, parts: own.parts.concat(fresh.parts) });
  }
  if (!isAtBottom(own.box)) return Object.assign(own, { more: true });
  return { ...await ask("logs/{name}", { name }), address: own.address };
}

/**
 * @param {Stretch} own
 * @param {boolean} fromTop Whether it is read from its top.
 */
function fill(own, fromTop) {
  const box = byId("log", HTMLElement);
  const isNew = own.box !== box;
  const staysAtBottom = isNew ? !fromTop : isAtBottom(box);
  if (isNew) Object.assign(own, { box, drawn: 0 });
  if (!isNew && own.drawn === own.parts.length) return;
  if (isNew) box.textContent = "";
  box.append(h("span", {}, own.parts.slice(own.drawn).map(node)));
  own.drawn = own.parts.length;
  if (staysAtBottom || isNew) box.scrollTop = staysAtBottom ? box.scrollHeight : 0;
}

/** @type {Draw} */
export async function log(params) {
  const [key, fence, from, before] = ["key", "fence", "from", "before"].map((name) => params.get(name));
  const address = String(params);
  // A stretch that has left the page is read afresh.
  let own = stretch && stretch.address === address && stretch.box && stretch.box.isConnected && await follow(stretch);
  if (!own) {
    const [found] = await ask("logs", { key, fence: Number(fence) || null });
    if (!found) {
      const none = empty("This attempt has no log", "Only commands and workers have logs. This one has written " +
        "nothing, or its log is off or too old.");
      return { title: "Log", content: [heading("Log", key && ["Key ", keyLink(key)]), h("section.card", {}, none)] };
    }
    const excerpt = await ask("logs/{name}", { name: found.name, from, before });
    own = { ...excerpt, earlier: from && from !== START ? from : excerpt.earlier, address };
  }
  const shown = own;
  const { id, route, attempt, started, end, shared } = own.log;
  /** @type {(label: string, place: Record<string, string>) => Child} */
  const go = (label, place) =>
    h("a.button", { href: href("log", { key: shown.log.key, fence: shown.log.fence, ...place }) }, label);
  const state = !end ? badge("busy", "no end yet") : end.error ? badge("bad", "failed") : badge("good", "done");
  const took = end && ` · took ${duration(Date.parse(end.at) - Date.parse(started))}`;
  const content = [
    heading([h("span.kind", {}, "Log"), `Attempt ${attempt}`, state],
      [eventLink(id), " on ", routeLink(route), " · key ", keyLink(own.log.key), " · started ", time(started), took],
      [
        own.earlier && [go("Start", { from: START }), go("Earlier", { before: own.earlier })],
        // `after` only makes this address differ from the one in view.
        own.more && [go("Later", { from: own.next }), go("End", { after: own.next })],
      ]),
    end && end.error && h("p.bad-text", {}, sentence(end.error)),
    shared && h("p.dim", {}, "Its worker takes several tasks at once, so lines may be about the others."),
    h("pre.log", { id: "log", "data-own": true, "data-key": address, tabindex: 0, "aria-label": "The log" }),
  ];
  const after = () => {
    stretch = shown;
    fill(shown, !!from);
  };
  return { title: `Log of ${id}`, content, after };
}
