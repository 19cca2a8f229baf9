// The API, and the token that it may need.

const TOKEN = "keylane-token";
const PATIENCE_MS = 15000;

export class ApiError extends Error {
  /**
   * @param {number} status 0 if there was no answer.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function token() {
  return sessionStorage.getItem(TOKEN) || localStorage.getItem(TOKEN);
}

export function forgetToken() {
  sessionStorage.removeItem(TOKEN);
  localStorage.removeItem(TOKEN);
}

/**
 * @param {string} value
 * @param {boolean} remember Whether it outlives the tab.
 */
export function keepToken(value, remember) {
  forgetToken();
  (remember ? localStorage : sessionStorage).setItem(TOKEN, value);
}

/**
 * Puts fields into the path, and returns the others. Browsers and proxies rewrite some paths, so any
 * but a plain name goes in the query.
 * @param {string} template
 * @param {object} input
 */
function address(template, input) {
  const [rest, query] = [new Map(Object.entries(input)), new URLSearchParams()];
  const path = template.replace(/\{(\w+)\}/g, (_, field) => {
    const name = String(rest.get(field));
    rest.delete(field);
    if (/^\w[\w.-]*$/.test(name)) return name;
    query.set(field, name);
    return "-";
  });
  return { path, query, rest };
}

/**
 * @param {string} path
 * @param {URLSearchParams} query
 * @param {object} [body] Of a control, which may take any time.
 */
async function send(path, query, body) {
  const headers = new Headers(body && { "Content-Type": "application/json" });
  const secret = token();
  if (secret) headers.set("Authorization", `Bearer ${encodeURIComponent(secret)}`);
  const abort = new AbortController();
  const timer = body ? 0 : setTimeout(() => abort.abort(), PATIENCE_MS);
  let response, answer;
  try {
    const request = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal: abort.signal };
    response = await fetch(`api/v1/${path}?${query}`, request);
    answer = await response.json();
  } catch {
    throw new ApiError(0, "the coordinator that serves this console does not answer");
  } finally {
    clearTimeout(timer);
  }
  // A control that was refused says so in its answer.
  if (!response.ok && response.status !== 409) throw new ApiError(response.status, answer.error);
  return answer;
}

/**
 * @template {keyof Api.Reports} P
 * @param {P} report
 * @param {Api.Reports[P]["input"]} input
 * @returns {Promise<Api.Reports[P]["output"]>}
 */
export function ask(report, input) {
  const { path, query, rest } = address(report, input);
  rest.forEach((value, name) => (value || value === 0) && query.set(name, String(value)));
  return send(path, query);
}

/**
 * @param {Order} control
 * @returns {Promise<Api.Effect>}
 */
export function order(control) {
  const { path, query, rest } = address(control.path, control.input);
  return send(path, query, Object.fromEntries(rest));
}
