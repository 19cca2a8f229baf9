// The two endpoints, and the token that they may need.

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
 * @param {"query" | "command"} endpoint
 * @param {unknown} request
 */
async function post(endpoint, request) {
  const headers = new Headers({ "Content-Type": "application/json" });
  const secret = token();
  if (secret) headers.set("Authorization", `Bearer ${encodeURIComponent(secret)}`);
  const abort = new AbortController();
  const timer = setTimeout(() => abort.abort(), PATIENCE_MS);
  let response, answer;
  try {
    const body = JSON.stringify(request);
    response = await fetch(`api/${endpoint}`, { method: "POST", headers, body, signal: abort.signal });
    answer = await response.json();
  } catch {
    throw new ApiError(0, "the coordinator that serves this console does not answer");
  } finally {
    clearTimeout(timer);
  }
  if (!response.ok) throw new ApiError(response.status, answer.error);
  return answer;
}

export const ask = {
  /** @type {() => Promise<Status>} */
  status: () => post("query", "status"),
  /** @type {() => Promise<Sample[]>} */
  samples: () => post("query", "samples"),
  /** @type {() => Promise<Outcome[]>} */
  recent: () => post("query", "recent"),
  /** @type {(prefix: string | null, after: string | null, limit: number) => Promise<Page<KeyView>>} */
  keys: (prefix, after, limit) => post("query", { keys: { prefix, after, limit } }),
  /** @type {(key: string) => Promise<KeyView>} */
  why: (key) => post("query", { why: { key } }),
  /** @type {(id: string) => Promise<Life>} */
  show: (id) => post("query", { show: { id } }),
  /** @type {(key: string, from: number | null, limit: number) => Promise<HistoryPage>} */
  history: (key, from, limit) => post("query", { history: { filter: { selection: { key } }, from, limit } }),
  /** @type {(name: string | null) => Promise<LimitView[]>} */
  limits: (name) => post("query", { limits: { name } }),
  /** @type {(limit: number) => Promise<Page<TenantView>>} */
  tenants: (limit) => post("query", { tenants: { limit } }),
  /** @type {(filter: DeadFilter, limit: number) => Promise<Page<Outcome>>} */
  dead: (filter, limit) => post("query", { dead: { filter, limit, newest_first: true } }),
};

/** @type {(command: object) => Promise<Reply>} */
export const order = (command) => post("command", command);
