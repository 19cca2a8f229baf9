// The operator's controls: buttons that hold a command, and what pressing one does.

import { ApiError, order } from "./api.js";
import { byId, h, patch } from "./dom.js";
import { capital, count, counted } from "./format.js";

/**
 * @param {string} label
 * @param {object} command
 * @param {{confirm?: string, primary?: boolean}} options `confirm` says what cannot be undone.
 */
export function control(label, command, { confirm, primary } = {}) {
  const attributes = { type: "button", "data-command": JSON.stringify(command), "data-confirm": confirm };
  return h(primary ? "button.primary" : "button", attributes, label);
}

/**
 * @param {{key: string} | {route: string}} target
 * @param {boolean} paused
 */
export function pauseControl(target, paused) {
  return paused ? control("Resume", { resume: target }) : control("Pause", { pause: target });
}

/** @param {string} name Of a limit, or of a route that has a breaker. */
export function resetControl(name) {
  return control("Reset", { reset_limit: { name } });
}

/** @param {string} key */
export function unlockControls(key) {
  const unlock = (/** @type {string} */ settlement, /** @type {string} */ effect) =>
    control(`Unlock as ${settlement}`, { unlock: { key, settlement } }, {
      confirm: `The action on “${key}” may still be running. Unlock only if you know that it has stopped. ${effect}`,
    });
  return [
    unlock("done", "Its event is recorded as done."),
    unlock("failed", "Its event is recorded as failed."),
    unlock("retry", "Its event runs again."),
  ];
}

/**
 * What clears the obstacle of an event, where the console can.
 * @param {EventView} event
 * @returns {Child}
 */
export function clearControls({ key, obstacle }) {
  if (!obstacle) return null;
  if (obstacle.kind === "held") return unlockControls(key);
  return ["backoff", "blocked"].includes(obstacle.kind) && control("Retry now", { retry: { key } });
}

/** @param {EventView} event */
export function cancelControl({ id }) {
  return control("Cancel", { cancel: { id } }, {
    confirm: `“${id}” is skipped on every route, and its action is stopped if it is running.`,
  });
}

/** @param {Outcome} letter */
export function deadControls({ id, route, seq }) {
  const filter = { id, route, after: seq - 1, before: seq + 1 };
  return [
    control("Replay", { replay: filter }),
    control("Drop", { drop: filter }, { confirm: `The dead letter “${id}” is deleted, and can never be replayed.` }),
  ];
}

/**
 * @param {string} label
 * @param {string} text
 * @returns {Promise<boolean>}
 */
function confirmed(label, text) {
  const dialog = byId("confirm", HTMLDialogElement);
  patch(byId("confirm-title", HTMLElement), `${label}?`);
  patch(byId("confirm-text", HTMLElement), text);
  patch(byId("confirm-yes", HTMLElement), label);
  dialog.returnValue = "no";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

let toastTimer = 0;

/**
 * @param {Tone} tone
 * @param {string} text
 */
function toast(tone, text) {
  const place = byId("toast", HTMLElement);
  patch(place, h(`p.${tone}`, {}, capital(text)));
  clearTimeout(toastTimer);
  if (tone !== "busy") toastTimer = setTimeout(() => patch(place, null), tone === "good" ? 6000 : 20000);
}

/**
 * How many letters a replay left alone because they are, or may be, overtaken.
 * @param {Reply & {replay?: {overtaken: number, unsure: number}}} reply
 */
function leftAlone({ replay }) {
  return replay ? replay.overtaken + replay.unsure : 0;
}

/**
 * Replay and drop take one page of dead letters at a time.
 * @param {object} command
 */
async function carryOut(command) {
  const [verb] = Object.keys(command);
  const past = verb === "drop" ? "dropped" : "replayed";
  let reply = await order(command);
  let [changed, left] = [reply.changed, leftAlone(reply)];
  if (!reply.rest) return { ok: reply.ok, left, message: reply.message };
  while (reply.rest) {
    toast("busy", `${past} ${count(changed)}, and ${count(reply.remaining)} to go`);
    reply = await order({ [verb]: reply.rest });
    changed += reply.changed;
    left += leftAlone(reply);
  }
  const rest = left ? `; left ${count(left)} alone, which a newer event has or may have overtaken` : "";
  return { ok: changed > 0, left, message: `${past} ${counted(changed, "dead letter")}${rest}` };
}

/**
 * Asks before it forces the replay of one letter that was left alone. Many are never forced at once.
 * @param {{replay?: DeadFilter}} command
 */
async function carryOutOrForce(command) {
  const result = await carryOut(command);
  const filter = command.replay;
  if (!result.left || !filter || !filter.id) return result;
  toast("warn", result.message);
  const warning = "Only a key's newest event counts on this route, and a newer one has or may have come since " +
    `“${filter.id}”. Replaying it can take the key back to an older state.`;
  return (await confirmed("Replay anyway", warning)) ? carryOut({ replay: { ...filter, force: true } }) : result;
}

/** Commands under way, so that a double click sends only one. */
const pending = new Set();

/**
 * Confirms a control's command if need be, has it carried out, and says what it did.
 * @param {HTMLElement} button
 */
export async function press(button) {
  const { command, confirm } = button.dataset;
  if (!command || pending.has(command)) return;
  pending.add(command);
  try {
    if (confirm && !(await confirmed(button.textContent || "", confirm))) return;
    toast("busy", "working…");
    const { ok, left, message } = await carryOutOrForce(JSON.parse(command));
    toast(ok && !left ? "good" : "warn", message);
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    toast("bad", error.status ? error.message : `${error.message}, so the command may or may not have run`);
  } finally {
    pending.delete(command);
  }
}
