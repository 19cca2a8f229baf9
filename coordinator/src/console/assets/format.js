// Numbers and times for people.

/** The coordinator's clock minus the browser's. It keeps ages right if the browser's is wrong. */
let skew = 0;

/** @param {Api.Time} time */
export function setClock(time) {
  skew = Date.parse(time) - Date.now();
}

export function now() {
  return Date.now() + skew;
}

/** @param {number} value */
export function count(value) {
  return value.toLocaleString("en-US");
}

/**
 * @param {number} value
 * @param {string} noun In the singular.
 */
export function counted(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} value */
export function rounded(value) {
  if (value >= 1e6) return `${Number((value / 1e6).toPrecision(3))}M`;
  if (value >= 1e4) return `${Number((value / 1e3).toPrecision(3))}k`;
  return count(Number(value.toFixed(value < 10 ? 1 : 0)));
}

/** @param {number} value */
export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), units.length - 1);
  return `${rounded(value / 1024 ** power)} ${units[power]}`;
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${rounded(Math.max(ms, 0))} ms`;
  if (ms < 10000) return `${rounded(ms / 1000)} s`;
  return age(ms);
}

/**
 * A duration in whole seconds, and its two largest units.
 * @param {number} ms
 */
export function age(ms) {
  const seconds = Math.max(Math.floor(ms / 1000), 0);
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  if (minutes >= 10) return `${minutes} min`;
  return minutes ? `${minutes} min ${seconds % 60} s` : `${seconds} s`;
}

/** @param {Api.Time} time */
export function relative(time) {
  const passed = now() - Date.parse(time);
  if (Math.abs(passed) < 1000) return "just now";
  return passed > 0 ? `${age(passed)} ago` : `in ${age(-passed)}`;
}

/**
 * In the browser's time zone.
 * @param {Api.Time} time
 */
export function absolute(time) {
  return new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });
}

/** @param {string} text */
export function capital(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
