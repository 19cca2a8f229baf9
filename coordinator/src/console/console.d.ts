// The console's own types. Those of the API are generated, in api.d.ts.

type Child = Node | string | number | false | null | undefined | Child[];
type Tone = "good" | "bad" | "warn" | "busy" | "plain";

/** A page, from the query of its address. `status` is on its way, for every page. */
type Draw = (params: URLSearchParams, status: Promise<Api.Status>) => Promise<Drawn>;
/** `after` is called once the content is in the page. */
type Drawn = { title: string; content: Child; after?: () => void } | { redirect: string };

/** A control: its endpoint, and what that is given. */
type Order = { path: keyof Api.Controls; input: Record<string, unknown> };
