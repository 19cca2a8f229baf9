// Generated from `keylane schema --openapi`. Do not edit; see docs/architecture.md.

declare namespace Api {
  interface ApprovalView {
    id: string;
    key: string;
    remedy: string;
    route: string;
    seq: Seq;
    since: Time;
    until: Time;
  }

  interface Attempt {
    attempt: number;
    ended: Time;
    error: string;
    fence: Fence;
    output: string;
    slot: number;
    started: Time;
  }

  interface AuditEntry {
    changed: number;
    claimed: boolean;
    control: string;
    effect: string;
    number: number;
    ok: boolean;
    reason: string | null;
    target: string;
    time: Time;
    who: string;
  }

  interface AuditEntryPage {
    more: boolean;
    rows: Array<AuditEntry>;
  }

  interface Author {
    claimed: boolean;
    reason: string | null;
    who: string;
  }

  interface BreakerView {
    failures: number;
    next_probe: Time | null;
    opened: Time | null;
    state: string;
  }

  type Color = number | Array<number>;

  type Cursor = string;

  interface Effect {
    changed: number;
    letters?: Array<LetterView>;
    message: string;
    ok: boolean;
    replay?: ReplayCounts;
  }

  interface Error {
    error: string;
  }

  interface EventView {
    earlier: Array<Attempt>;
    id: string;
    key: string;
    obstacle: Obstacle | null;
    priority: number;
    received: Time;
    route: string;
    running: RunningView | null;
    seq: Seq;
    tenant: string | null;
  }

  interface Excerpt {
    earlier: Cursor | null;
    log: LogInfo;
    more: boolean;
    next: Cursor;
    parts: Array<Part>;
  }

  type Fence = number;

  interface Fight {
    key: string;
    last: Time;
    route: string;
    skipped: number;
    writers: Array<string>;
  }

  interface GroupView {
    count: number;
    failing: number;
    halted: string | null;
    halted_output: string | null;
    healing_withheld: string | null;
    members: Array<MemberView>;
    name: string;
    ready: number;
    rolled_back: string | null;
    settled: boolean;
    settled_version: string | null;
    up: Array<VersionCount>;
    version: string;
  }

  interface HealthView {
    detail: string | null;
    failures: number;
    replaced: number;
    state: string;
  }

  interface HistoryPage {
    next: number | null;
    rows: Array<Outcome>;
  }

  interface IdOutlook {
    cap: number;
    per_second: number;
    window_held_seconds: number | null;
  }

  interface Incident {
    at: Time;
    detail: string;
    kind: string;
  }

  interface InputView {
    body: string;
    body_bytes: number;
    headers: Array<[string, string]>;
    source: string;
    subject: string | null;
  }

  interface KeyView {
    events: Array<EventView>;
    key: string;
    paused: boolean;
    pauses: Array<PauseView>;
    running: number;
    waiting: number;
  }

  interface KeyViewPage {
    more: boolean;
    rows: Array<KeyView>;
  }

  interface LetterView {
    id: string;
    key: string;
    route: string;
    seq: Seq;
    standing: Standing;
  }

  interface Life {
    arrival: InputView | null;
    id: string;
    outcomes: Array<Outcome>;
    unfinished: Array<EventView>;
  }

  interface LimitValueView {
    breaker: BreakerView | null;
    running: number;
    value: string | null;
    waiting: number;
  }

  interface LimitView {
    burst: number | null;
    concurrency: number | null;
    has_breaker: boolean;
    kind: string;
    more: boolean;
    name: string;
    open_breakers: number;
    per: string | null;
    rate: string | null;
    running: number;
    values: Array<LimitValueView>;
    waiting: number;
  }

  interface LogEnd {
    at: Time;
    error: string | null;
  }

  interface LogInfo {
    attempt: number;
    end: LogEnd | null;
    fence: Fence;
    id: string;
    key: string;
    name: LogName;
    route: string;
    shared: boolean;
    started: Time;
  }

  type LogName = string;

  interface Me {
    name: string;
    role: "read" | "operate";
  }

  interface MemberView {
    health: HealthView | null;
    host: string | null;
    index: number;
    obstacle: Obstacle | null;
    output: string | null;
    state: string;
    version: string;
  }

  interface Obstacle {
    detail: string;
    kind: string;
    remedy: string | null;
    until: Time | null;
  }

  interface Outcome {
    approved_by?: Author;
    attempts?: number;
    body?: string;
    detail?: string;
    earlier?: Array<Attempt>;
    fence?: Fence;
    finished: Time;
    id: string;
    key: string;
    outcome: OutcomeKind;
    output?: string;
    reason?: Reason;
    received: Time;
    rejected_by?: Author;
    result?: string;
    result_base64?: string;
    result_error?: string;
    route: string;
    seq: Seq;
    slot?: number;
    started?: Time;
    tenant?: string;
  }

  type OutcomeKind = "done" | "dead" | "skipped";

  interface OutcomePage {
    more: boolean;
    rows: Array<Outcome>;
  }

  type Part = Span | { dropped: number; };

  interface PauseView {
    author: Author | null;
    remedy: string;
    selection: Selection;
    since: Time | null;
    until: Time | null;
  }

  interface PoolView {
    executors: number;
    pool: string;
    runnable: number;
    slots: number | null;
  }

  type Protocol = number;

  type Reason = "failed" | "lost" | "unrouted" | "invalid" | "loop" | "duplicate" | "filtered" | "stale" | "unchanged" | "first" | "superseded" | "contended" | "expired" | "cancelled" | "overflow" | "rejected" | "incomplete";

  interface Refusal {
    count: number;
    last: Time;
    reason: string;
    source: string;
    status: number;
  }

  interface ReplayCounts {
    dry_run: boolean;
    kept?: boolean;
    lost: number;
    overtaken: number;
    queued: number;
    replayed: number;
    unsure: number;
  }

  interface RouteDetail {
    dead: number;
    done: number;
    executors: number;
    keeps: boolean;
    paused: boolean;
    removed: boolean;
    route: string;
    rules: Array<RuleView>;
    running: number;
    skipped: number;
    source: string;
    waiting: number;
  }

  interface RouteView {
    dead: number;
    done: number;
    executors: number;
    keeps: boolean;
    paused: boolean;
    removed: boolean;
    route: string;
    running: number;
    skipped: number;
    source: string;
    waiting: number;
  }

  interface RuleView {
    key: string;
    value: string;
  }

  interface RunningView {
    attempt: number;
    fence: Fence;
    pool: string;
    slot: number;
    started: Time;
  }

  interface Sample {
    arrived: number;
    at: Time;
    finished: number;
    running: number;
    seconds: number;
    wait_ms: number;
    waiting: number;
  }

  interface ScheduleView {
    cron: string;
    next: Time | null;
    source: string;
    timezone: string;
  }

  interface Selection {
    key: string | null;
    prefix: string | null;
    route: string | null;
    tenant: string | null;
  }

  type Seq = number;

  interface ServiceView {
    config_differs: boolean;
    name: string;
    protocol: Protocol | null;
    service: string;
    version: string | null;
  }

  interface SlotView {
    name: string;
    pool: string;
    room: number;
    running: number;
    since: Time;
    slot: number;
  }

  interface Span {
    bg?: Color;
    bold?: boolean;
    dim?: boolean;
    fg?: Color;
    italic?: boolean;
    text: string;
    underline?: boolean;
  }

  interface Stall {
    cause: string;
    cure: string;
    kind: string;
    reason: string;
    since: Time;
    stream: string | null;
  }

  type Standing = "current" | "overtaken" | "unsure" | "unrendered" | "lost";

  interface Status {
    approvals: Array<ApprovalView>;
    awaiting_approval: number;
    blocked: number;
    config: string;
    coordinator: string;
    dead: number;
    dead_dropped: number;
    fights: Array<Fight>;
    groups: Array<GroupView>;
    held: number;
    held_keys: Array<string>;
    ids: IdOutlook;
    incidents: Array<Incident>;
    keys: number;
    limits: Array<LimitView>;
    name: string;
    now: Time;
    oldest_waiting: Time | null;
    paused_keys: Array<string>;
    pauses: Array<PauseView>;
    pools: Array<PoolView>;
    refusals: Array<Refusal>;
    remembered_ids: number;
    revision: number;
    routes: Array<RouteView>;
    running: number;
    schedules: Array<ScheduleView>;
    services: Array<ServiceView>;
    slots: Array<SlotView>;
    stale_results: number;
    stalls: Array<Stall>;
    storage: Array<StorageView>;
    takeovers: number;
    tenants: number;
    unread: number;
    waiting: number;
    warnings: Array<string>;
  }

  interface StorageView {
    bytes: number;
    cap: number;
    stream: string;
  }

  interface TenantView {
    running: number;
    tenant: string;
    waiting: number;
    weight: number;
  }

  interface TenantViewPage {
    more: boolean;
    rows: Array<TenantView>;
  }

  type Time = string;

  interface VersionCount {
    members: number;
    version: string;
  }

  interface Reports {
    "audit": {
      input: { before?: number | null; limit?: number | null; since?: string | null; };
      output: AuditEntryPage;
    };
    "dead": {
      input: { after?: number | null; before?: number | null; id?: string | null; key?: string | null; limit?: number | null; newest?: boolean | null; prefix?: string | null; route?: string | null; since?: string | null; tenant?: string | null; };
      output: OutcomePage;
    };
    "events": {
      input: { prefix: string; };
      output: Array<string>;
    };
    "events/{id}": {
      input: { id: string; };
      output: Life;
    };
    "groups": {
      input: Record<string, never>;
      output: Array<GroupView>;
    };
    "groups/{group}": {
      input: { group: string; };
      output: GroupView;
    };
    "history": {
      input: { from?: number | null; id?: string | null; key?: string | null; limit?: number | null; outcome?: "done" | "dead" | "skipped" | null; prefix?: string | null; route?: string | null; since?: string | null; tenant?: string | null; until?: string | null; };
      output: HistoryPage;
    };
    "keys": {
      input: { after?: string | null; limit?: number | null; prefix?: string | null; };
      output: KeyViewPage;
    };
    "keys/{key}": {
      input: { key: string; };
      output: KeyView;
    };
    "limits": {
      input: Record<string, never>;
      output: Array<LimitView>;
    };
    "limits/{name}": {
      input: { name: string; };
      output: Array<LimitView>;
    };
    "logs": {
      input: { attempt?: number | null; fence?: number | null; id?: string | null; key?: string | null; limit?: number | null; route?: string | null; };
      output: Array<LogInfo>;
    };
    "logs/{name}": {
      input: { before?: string | null; from?: string | null; name: string; };
      output: Excerpt;
    };
    "me": {
      input: Record<string, never>;
      output: Me;
    };
    "recent": {
      input: Record<string, never>;
      output: Array<Outcome>;
    };
    "routes/{route}": {
      input: { route: string; };
      output: RouteDetail;
    };
    "samples": {
      input: { step?: "second" | "minute" | null; };
      output: Array<Sample>;
    };
    "status": {
      input: Record<string, never>;
      output: Status;
    };
    "tenants": {
      input: { limit?: number | null; };
      output: TenantViewPage;
    };
  }
  interface Controls {
    "cancel": {
      input: { key?: string | null; prefix?: string | null; reason?: string | null; route?: string | null; tenant?: string | null; };
      output: Effect;
    };
    "dead/drop": {
      input: { after?: number | null; all?: boolean; before?: number | null; id?: string | null; key?: string | null; prefix?: string | null; reason?: string | null; route?: string | null; since?: string | null; tenant?: string | null; };
      output: Effect;
    };
    "dead/replay": {
      input: { after?: number | null; all?: boolean; before?: number | null; dry_run?: boolean; force?: boolean; id?: string | null; key?: string | null; prefix?: string | null; reason?: string | null; route?: string | null; since?: string | null; tenant?: string | null; };
      output: Effect;
    };
    "events/{id}/approve": {
      input: { id: string; key?: string | null; prefix?: string | null; reason?: string | null; route?: string | null; seq?: number | null; tenant?: string | null; };
      output: Effect;
    };
    "events/{id}/cancel": {
      input: { id: string; key?: string | null; prefix?: string | null; reason?: string | null; route?: string | null; tenant?: string | null; };
      output: Effect;
    };
    "events/{id}/reject": {
      input: { id: string; key?: string | null; prefix?: string | null; reason?: string | null; route?: string | null; seq?: number | null; tenant?: string | null; };
      output: Effect;
    };
    "groups/{group}/deploy": {
      input: { group: string; reason?: string | null; version: string; };
      output: Effect;
    };
    "groups/{group}/replace": {
      input: { group: string; index: number; reason?: string | null; };
      output: Effect;
    };
    "groups/{group}/rollback": {
      input: { group: string; reason?: string | null; };
      output: Effect;
    };
    "groups/{group}/scale": {
      input: { by?: number | null; group: string; reason?: string | null; to?: number | null; };
      output: Effect;
    };
    "keys/{key}/forget": {
      input: { key: string; reason?: string | null; };
      output: Effect;
    };
    "keys/{key}/pause": {
      input: { for?: string | null; key: string; reason?: string | null; };
      output: Effect;
    };
    "keys/{key}/resume": {
      input: { key: string; reason?: string | null; };
      output: Effect;
    };
    "keys/{key}/retry": {
      input: { key: string; reason?: string | null; };
      output: Effect;
    };
    "keys/{key}/unlock": {
      input: { as: "done" | "failed" | "retry"; key: string; reason?: string | null; };
      output: Effect;
    };
    "limits/{name}/reset": {
      input: { name: string; reason?: string | null; };
      output: Effect;
    };
    "lost-ids/forget": {
      input: { reason?: string | null; };
      output: Effect;
    };
    "pause": {
      input: { for?: string | null; key?: string | null; prefix?: string | null; reason?: string | null; route?: string | null; tenant?: string | null; };
      output: Effect;
    };
    "replay": {
      input: { dry_run?: boolean; force?: boolean; id?: string | null; key?: string | null; outcome?: "done" | "dead" | "skipped" | null; prefix?: string | null; reason?: string | null; route?: string | null; since?: string | null; tenant?: string | null; until?: string | null; };
      output: Effect;
    };
    "resume": {
      input: { key?: string | null; prefix?: string | null; reason?: string | null; route?: string | null; tenant?: string | null; };
      output: Effect;
    };
    "retry": {
      input: { key?: string | null; prefix?: string | null; reason?: string | null; route?: string | null; tenant?: string | null; };
      output: Effect;
    };
    "routes/{route}/pause": {
      input: { for?: string | null; reason?: string | null; route: string; };
      output: Effect;
    };
    "routes/{route}/resume": {
      input: { reason?: string | null; route: string; };
      output: Effect;
    };
  }
}
