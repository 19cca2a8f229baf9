// Draws the page that the address names, refreshes it, and reports when a refresh fails.

import { ApiError, ask, forgetToken, keepToken, token } from "./api.js";
import { press } from "./controls.js";
import { byId, h, patch } from "./dom.js";
import { age, capital, rounded, setClock } from "./format.js";
import { audit } from "./pages/audit.js";
import { dead } from "./pages/dead.js";
import { event } from "./pages/event.js";
import { history } from "./pages/history.js";
import { key, keys } from "./pages/keys.js";
import { limits } from "./pages/limits.js";
import { log } from "./pages/log.js";
import { overview } from "./pages/overview.js";
import { route } from "./pages/routes.js";
import { search } from "./pages/search.js";
import { empty, href, sentence } from "./parts.js";
import { forgetSearches } from "./past.js";

const REFRESH_MS = 1000;
/** An answer that takes this long is announced as late. */
const LATE_MS = 4000;
/** How long rows stay put under a moving pointer, so that a click lands on the row that was meant. */
const STEADY_MS = 1500;

/** @type {Map<string, Draw>} */
const PAGES = new Map(Object.entries({ keys, key, event, dead, limits, search, route, history, audit, log }));

const page = byId("page", HTMLElement);
const signIn = byId("sign-in", HTMLFormElement);
const searchText = byId("search-text", HTMLInputElement);

/** Counts refreshes, so that one draws nothing if a later one has started. */
let turn = 0;
let timer = 0;
let steadyUntil = 0;
/** @type {{address: string, at: number} | null} */
let shown = null;

/**
 * @param {string} current
 * @param {Api.Status | null} status
 */
function drawNav(current, status) {
  const link = (/** @type {string} */ name, /** @type {Child[]} */ ...text) =>
    h("a", { href: href(name), "aria-current": name === current && "page" }, text);
  const open = (status ? status.limits : []).filter((limit) => limit.open_breakers > 0).length;
  patch(byId("nav", HTMLElement), [
    link("", "Overview"),
    link("keys", "Keys", status && status.keys > 0 && h("span.count", {}, rounded(status.keys))),
    link("limits", "Limits", open > 0 && h("span.count.bad", {}, rounded(open))),
    link("dead", "Dead letters", status && status.dead > 0 && h("span.count.bad", {}, rounded(status.dead))),
    link("history", "History"),
    link("audit", "Audit"),
  ]);
  if (status) patch(byId("pipeline", HTMLElement), status.name !== "keylane" && status.name);
}

/** @param {string | null} trouble */
function drawConnection(trouble) {
  const banner = byId("trouble", HTMLElement);
  const stale = shown && ` What you see is ${age(Date.now() - shown.at)} old.`;
  // Hidden from screen readers, which would otherwise repeat the alert every second.
  patch(banner, trouble && [
    h("strong", {}, "Connection lost. "), `${capital(trouble)}. Trying again.`,
    h("span", { "aria-hidden": "true" }, stale),
  ]);
  banner.hidden = !trouble;
  document.body.dataset.link = trouble ? "lost" : "live";
  patch(byId("link", HTMLElement), trouble ? "Offline" : "Live");
}

function askForToken() {
  patch(byId("sign-in-error", HTMLElement), token() && "That token is not the console's.");
  forgetToken();
  shown = null;
  patch(page, null);
  byId("trouble", HTMLElement).hidden = true;
  document.body.dataset.link = "locked";
  signIn.hidden = false;
  byId("token", HTMLInputElement).focus();
}

/**
 * @param {string} address
 * @param {Drawn} drawn
 * @param {Api.Status} status
 */
function show(address, drawn, status) {
  if ("redirect" in drawn) return location.replace(drawn.redirect);
  const moved = shown && shown.address !== address;
  if (shown && !moved && Date.now() < steadyUntil) return;
  const otherPage = shown && shown.address.split("?")[0] !== address.split("?")[0];
  if (otherPage) patch(page, null);
  patch(page, drawn.content);
  document.title = `${drawn.title} · ${status.name}`;
  if (moved) scrollTo(0, 0);
  if (drawn.after) drawn.after();
  if (otherPage) page.focus({ preventScroll: true });
  shown = { address, at: Date.now() };
}

/**
 * A page that cannot be had says why, since the connection is not at fault.
 * @param {unknown} error
 * @returns {Drawn}
 */
function unavailable(error) {
  if (!(error instanceof ApiError && [400, 404, 501].includes(error.status))) throw error;
  const title = "This cannot be shown";
  return { title, content: h("section.card", {}, empty(title, sentence(error.message))) };
}

/** @param {Api.Me} me */
function drawUser({ name, role }) {
  document.body.dataset.role = role;
  patch(byId("user", HTMLElement), token() && (role === "read" ? `${name} (reads only)` : name));
  byId("sign-out", HTMLElement).hidden = !token();
}

async function refresh() {
  clearTimeout(timer);
  if (!signIn.hidden) return;
  const own = ++turn;
  const began = Date.now();
  const address = location.hash;
  const [name, ...query] = address.replace(/^#\/?/, "").split("?");
  const late = setTimeout(() => own === turn && drawConnection("the answer is late"), LATE_MS);
  if (!shown) drawNav(name, null);
  try {
    const coming = ask("status", {}).then((status) => {
      setClock(status.now);
      return status;
    });
    const draw = PAGES.get(name) || overview;
    const drawing = draw(new URLSearchParams(query.join("?")), coming).catch(unavailable);
    const [status, drawn, me] = await Promise.all([coming, drawing, ask("me", {})]);
    if (own !== turn) return;
    drawUser(me);
    drawNav(name === "key" ? "keys" : name, status);
    show(address, drawn, status);
    drawConnection(null);
  } catch (error) {
    if (own !== turn) return;
    if (error instanceof ApiError && error.status === 401) return askForToken();
    drawConnection(error instanceof Error ? error.message.replace(/\.$/, "") : String(error));
  } finally {
    clearTimeout(late);
  }
  refreshSoon(Date.now() - began);
}

/** @param {number} took What the last refresh took: a busy coordinator is asked less often. */
function refreshSoon(took) {
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS + Math.min(2 * took, LATE_MS));
}

addEventListener("hashchange", () => {
  byId("confirm", HTMLDialogElement).close();
  forgetSearches();
  refresh();
});
byId("confirm-no", HTMLElement).addEventListener("click", () => byId("confirm", HTMLDialogElement).close());
document.addEventListener("visibilitychange", refresh);
for (const kind of ["pointermove", "pointerdown"]) {
  page.addEventListener(kind, ({ target }) => {
    steadyUntil = target instanceof Element && target.closest("a, td.controls") ? Date.now() + STEADY_MS : 0;
  });
}

page.addEventListener("click", async ({ target }) => {
  const button = target instanceof Element && target.closest("button[data-command]");
  if (!(button instanceof HTMLElement)) return;
  await press(button);
  steadyUntil = 0;
  forgetSearches();
  await refresh();
  if (!button.isConnected && document.activeElement === document.body) page.focus({ preventScroll: true });
});

page.addEventListener("submit", (submitted) => {
  submitted.preventDefault();
  const form = submitted.target;
  if (!(form instanceof HTMLFormElement)) return;
  const fields = Array.from(new FormData(form), ([name, value]) => [name, String(value)]);
  location.hash = href(form.dataset.page || "", Object.fromEntries(fields));
});

addEventListener("keydown", (pressed) => {
  const plain = !pressed.ctrlKey && !pressed.metaKey && !pressed.altKey;
  if (pressed.key === "/" && plain && !(pressed.target instanceof HTMLInputElement)) {
    pressed.preventDefault();
    searchText.focus();
    searchText.select();
  }
});

byId("search", HTMLFormElement).addEventListener("submit", (submitted) => {
  submitted.preventDefault();
  if (searchText.value) location.hash = href("search", { q: searchText.value });
});

signIn.addEventListener("submit", (submitted) => {
  submitted.preventDefault();
  keepToken(byId("token", HTMLInputElement).value, byId("remember", HTMLInputElement).checked);
  byId("token", HTMLInputElement).value = "";
  signIn.hidden = true;
  refresh();
});

byId("sign-out", HTMLElement).addEventListener("click", () => {
  forgetToken();
  location.reload();
});

refresh();
