// The operator's controls: buttons that hold a command, and what pressing one does.

import { ApiError, order } from "./api.js";
import { byId, h, patch } from "./dom.js";
import { capital } from "./format.js";

/**
 * @template {keyof Api.Controls} P
 * @param {string} label
 * @param {P} path
 * @param {Api.Controls[P]["input"]} input
 * @param {string} effect What the operator is told before it is done.
 */
export function control(label, path, input, effect) {
  return h("button", { type: "button", "data-command": JSON.stringify({ path, input }), "data-effect": effect }, label);
}

/**
 * Such as: key “web”, route “deploy”.
 * @param {Partial<Api.Selection>} selection
 */
function inWords(selection) {
  return Object.entries(selection).flatMap(([name, value]) => (value ? [`${name} “${value}”`] : [])).join(", ");
}

/** @param {Partial<Api.Selection>} selection */
export function resumeControl(selection, label = "Resume") {
  return control(label, "resume", selection, `The pause of the ${inWords(selection)} ends.`);
}

/**
 * @param {Partial<Api.Selection>} selection
 * @param {boolean} paused
 */
export function pauseControl(selection, paused) {
  return paused
    ? resumeControl(selection)
    : control("Pause", "pause", selection, `Nothing more starts for the ${inWords(selection)}. What runs goes on.`);
}

/** @param {string} name Of a limit, or of a route that has a breaker. */
export function resetControl(name) {
  return control("Reset", "limits/{name}/reset", { name }, `The breakers of “${name}” close, and its events start.`);
}

/** @param {string} key */
function unlockControls(key) {
  const unlock = (/** @type {"done" | "failed" | "retry"} */ as, /** @type {string} */ effect) =>
    control(`Unlock as ${as}`, "keys/{key}/unlock", { key, as },
      `The action on “${key}” may still be running. Unlock only if you know that it has stopped. ${effect}`);
  return [
    unlock("done", "Its event is recorded as done."),
    unlock("failed", "Its event is recorded as failed."),
    unlock("retry", "Its event runs again."),
  ];
}

/** @param {{id: string, key: string, route: string, seq: number}} event */
export function approvalControls({ id, key, route, seq }) {
  const [input, name] = [{ id, route, seq }, `“${id}” of the key “${key}”`];
  return [
    control("Approve", "events/{id}/approve", input, `${name} runs on the route “${route}” when its turn comes.`),
    control("Reject", "events/{id}/reject", input, `${name} is skipped on the route “${route}”.`),
  ];
}

/**
 * What clears the obstacle of an event, where the console can.
 * @param {Api.EventView} event
 * @returns {Child}
 */
export function clearControls(event) {
  const { key, obstacle } = event;
  if (!obstacle) return null;
  if (obstacle.kind === "approval") return approvalControls(event);
  if (obstacle.kind === "held") return unlockControls(key);
  return ["backoff", "blocked"].includes(obstacle.kind) &&
    control("Retry now", "keys/{key}/retry", { key }, `The failed events of “${key}” run again at once.`);
}

/** @param {Api.EventView} event */
export function cancelControl({ id, route }) {
  return control("Cancel", "events/{id}/cancel", { id, route },
    `“${id}” is skipped on the route “${route}”, and its action is stopped if it is running.`);
}

/** @param {Api.Outcome} letter */
export function deadControls({ id, route, seq }) {
  const filter = { id, route, after: seq - 1, before: seq + 1 };
  return [
    control("Replay", "dead/replay", filter, `“${id}” joins the end of its key's lane, and runs again.`),
    control("Drop", "dead/drop", filter, `The dead letter “${id}” is deleted, and can never be replayed.`),
  ];
}

/**
 * For an event that has run, on a route with `keep`.
 * @param {Api.Outcome} outcome
 * @param {Api.Status} status
 */
export function replayControl({ id, key, route, started }, status) {
  return !!started && status.routes.some((own) => own.route === route && own.keeps) &&
    control("Replay", "replay", { id, key, route }, `“${id}” joins the end of its key's lane, and runs again.`);
}

/**
 * Asks whether to go on, and why.
 * @param {string} label
 * @param {string} text
 * @param {Order} command
 * @returns {Promise<Order | null>} The command with the operator's answers.
 */
function confirmed(label, text, { path, input }) {
  const dialog = byId("confirm", HTMLDialogElement);
  const [reason, length] = [byId("reason", HTMLInputElement), byId("length", HTMLInputElement)];
  patch(byId("confirm-title", HTMLElement), `${label}?`);
  patch(byId("confirm-text", HTMLElement), text);
  patch(byId("confirm-yes", HTMLElement), label);
  byId("length-field", HTMLElement).hidden = path !== "pause";
  [reason.value, length.value, dialog.returnValue] = [String(input.reason || ""), "", "no"];
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      const answers = { reason: reason.value.trim() || undefined, for: length.value.trim() || undefined };
      resolve(dialog.returnValue === "yes" ? { path, input: { ...input, ...answers } } : null);
    }, { once: true });
  });
}

/** The coordinator words its replies for the command line. */
const FORCE_HINT = "; `--force` runs those too";

let toastTimer = 0;

/**
 * @param {Tone} tone
 * @param {string} text
 */
function toast(tone, text) {
  const place = byId("toast", HTMLElement);
  patch(place, h(`p.${tone}`, {}, capital(text.replace(FORCE_HINT, ""))));
  clearTimeout(toastTimer);
  if (tone !== "busy") toastTimer = setTimeout(() => patch(place, null), tone === "good" ? 6000 : 20000);
}

/**
 * How many events a replay left alone because they are, or may be, overtaken.
 * @param {Api.Effect} effect
 */
function leftAlone({ replay }) {
  return replay ? replay.overtaken + replay.unsure : 0;
}

/**
 * A replay of kept events is tried out first, so that the operator is told how many would run. One event that
 * was left alone can then be forced, and many never.
 * @param {string} label
 * @param {string} text
 * @param {Order} command
 * @returns {Promise<Api.Effect | null>} `null` if the operator went back.
 */
async function carryOut(label, text, command) {
  if (command.path === "replay") {
    toast("busy", "looking for kept events…");
    const trial = await order({ path: command.path, input: { ...command.input, dry_run: true } });
    if (!trial.ok) return trial;
    text = `${text} This ${trial.message.replace(FORCE_HINT, "")}.`;
    patch(byId("toast", HTMLElement), null);
  }
  const given = await confirmed(label, text, command);
  if (!given) return null;
  toast("busy", "working…");
  const effect = await order(given);
  if (!leftAlone(effect) || effect.changed > 0 || !given.input.id) return effect;
  toast("warn", effect.message);
  const warning = "Only a key's newest event counts on this route, and a newer one has or may have come since " +
    `“${given.input.id}”. Replaying it can take the key back to an older state.`;
  const forced = await confirmed("Replay anyway", warning, { ...given, input: { ...given.input, force: true } });
  return forced ? order(forced) : effect;
}

/** Commands under way, so that a double click sends only one. */
const pending = new Set();

/**
 * Confirms a control's command, has it carried out, and says what it did.
 * @param {HTMLElement} button
 */
export async function press(button) {
  const { command, effect: text = "" } = button.dataset;
  if (!command || pending.has(command)) return;
  pending.add(command);
  try {
    const effect = await carryOut(button.textContent || "", text, JSON.parse(command));
    if (effect) toast(effect.ok && !leftAlone(effect) ? "good" : "warn", effect.message);
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    toast("bad", error.status ? error.message : `${error.message}, so the command may or may not have run`);
  } finally {
    pending.delete(command);
  }
}
