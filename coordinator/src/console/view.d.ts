// The JSON of common/model/src/view.rs and of an outcome, as far as the console reads it.

/** RFC 3339. */
type Time = string;

interface Page<T> {
  rows: T[];
  more: boolean;
}

interface HistoryPage {
  rows: Outcome[];
  next: number | null;
}

interface Status {
  name: string;
  coordinator: string;
  now: Time;
  waiting: number;
  running: number;
  dead: number;
  held: number;
  blocked: number;
  keys: number;
  unread: number;
  oldest_waiting: Time | null;
  slots: SlotView[];
  pools: PoolView[];
  routes: RouteView[];
  groups: GroupView[];
  /** A coordinator of release 0.1 has neither of these. */
  limits?: LimitView[];
  tenants?: number;
  held_keys: string[];
  paused_keys: string[];
  fights: { route: string; key: string; writers: string[]; skipped: number; last: Time }[];
  incidents: { kind: string; detail: string; at: Time }[];
  warnings: string[];
  refusals: { source: string; status: number; count: number; reason: string; last: Time }[];
  stalls: { kind: string; reason: string; stream: string | null; cause: string; cure: string; since: Time }[];
  services: { service: string; name: string; config_differs: boolean; version: string | null }[];
  storage: { stream: string; bytes: number; cap: number }[];
}

interface SlotView {
  pool: string;
  slot: number;
  name: string;
  running: number;
  room: number;
  since: Time;
}

interface PoolView {
  pool: string;
  slots: number | null;
  executors: number;
  runnable: number;
}

interface RouteView {
  route: string;
  source: string;
  waiting: number;
  running: number;
  done: number;
  dead: number;
  skipped: number;
  paused: boolean;
  removed: boolean;
  executors: number;
}

interface GroupView {
  name: string;
  count: number;
  version: string;
  settled: boolean;
  ready: number;
  halted: string | null;
  settled_version: string | null;
  members: MemberView[];
}

interface MemberView {
  index: number;
  version: string;
  host: string | null;
  state: string;
  obstacle: Obstacle | null;
}

interface LimitView {
  name: string;
  kind: "limit" | "route";
  per: string | null;
  concurrency: number | null;
  rate: string | null;
  burst: number | null;
  has_breaker: boolean;
  running: number;
  waiting: number;
  open_breakers: number;
  values: { value: string | null; running: number; waiting: number; breaker: BreakerView | null }[];
  more: boolean;
}

interface BreakerView {
  state: "closed" | "open" | "ramping";
  failures: number;
  opened: Time | null;
  next_probe: Time | null;
}

interface TenantView {
  tenant: string;
  weight: number;
  waiting: number;
  running: number;
}

interface KeyView {
  key: string;
  waiting: number;
  running: number;
  paused: boolean;
  events: EventView[];
}

interface EventView {
  id: string;
  key: string;
  route: string;
  seq: number;
  received: Time;
  tenant?: string | null;
  priority?: number;
  running: { attempt: number; pool: string; slot: number; fence: number; started: Time } | null;
  obstacle: Obstacle | null;
  earlier: Attempt[];
}

interface Obstacle {
  kind: string;
  detail: string;
  until: Time | null;
  remedy: string | null;
}

interface Attempt {
  attempt: number;
  slot: number;
  fence: number;
  started: Time;
  ended: Time;
  error: string;
  output: string;
}

interface Outcome {
  id: string;
  key: string;
  route: string;
  seq: number;
  tenant?: string;
  outcome: "done" | "dead" | "skipped";
  reason?: string;
  detail?: string;
  attempts?: number;
  slot?: number;
  fence?: number;
  received: Time;
  started?: Time;
  finished: Time;
  output?: string;
  earlier?: Attempt[];
  body?: string;
  result?: string;
  result_base64?: string;
  result_error?: string;
}

interface Life {
  id: string;
  unfinished: EventView[];
  outcomes: Outcome[];
  arrival: {
    source: string;
    subject: string | null;
    headers: [string, string][];
    body: string;
    body_bytes: number;
  } | null;
}

interface Sample {
  at: Time;
  arrived: number;
  finished: number;
  waiting: number;
  running: number;
  wait_ms: number;
}

interface DeadFilter {
  id?: string;
  route?: string | null;
  after?: number;
  before?: number | null;
}

interface Reply {
  ok: boolean;
  changed: number;
  message: string;
  rest: DeadFilter | null;
  remaining: number;
}

// The console's own.

type Child = Node | string | number | false | null | undefined | Child[];
type Tone = "good" | "bad" | "warn" | "busy" | "plain";

/** A page, from the query of its address. `status` is on its way, for every page. */
type Draw = (params: URLSearchParams, status: Promise<Status>) => Promise<Drawn>;
type Drawn = { title: string; content: Child } | { redirect: string };
