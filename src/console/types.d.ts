// What the console reads of the REST API's replies. schemas/openapi.json has them in full.

type Child = Node | string | false | null | undefined | Child[];
type Config = Record<string, string>;

interface Trouble { cause: string; remedy: string; sql?: string; since_ms?: number }
interface Part { state: string; worker_id: string; trace?: string }
interface Task extends Part { id: number; lag_ms: number; backlog: number }

interface Connector {
  info: { config: Config };
  status: { connector: Part; tasks: Task[] };
}

interface Cluster {
  group: string;
  worker_id: string;
  role: "admin" | "reader";
  workers: Record<string, { connector: string; task: number }[]>;
  failing_loops: (Trouble & { name: string; connector: string | null })[];
  warnings: { message: string }[];
}

interface Orphan { connector: string; remove_at_ms: number; error: string | null; alerts: Trouble[] }
interface Maintenance { active: boolean; ready: boolean; recording: string[] }

interface Load {
  rows: number;
  expected_rows: number;
  rows_per_second: number;
  seconds_left: number | null;
  chunks: Record<"finished" | "reading" | "retrying" | "waiting", number>;
}

interface Table {
  table: string;
  state: string;
  pending: boolean;
  selected: boolean;
  topic: string | null;
  rows_loaded: number;
  load: Load | null;
  next_load_ms: number | null;
  changes_sent: number;
  backlog: number;
  lag_ms: number;
  last_commit_ms: number | null;
  log_reserve?: number | null;
  note: string | null;
  warnings: { message: string }[];
  error: Trouble | null;
  alert: Trouble | null;
  verification?: Verification | null;
}

interface Verification {
  state: string;
  where: string | null;
  compared: number;
  changed: number;
  differing: number;
  missing: number;
  extra: number;
  repaired: number;
  samples: { kind: string; key: string; columns: string[] }[];
  reason: string | null;
  finished_ms: number | null;
}

interface Placed { time_ms: number; partition: number; offset: number }
interface Page<T> { topic: string; events: (T & Placed)[]; cursor: string; skipped: boolean }
type Row = Record<string, string | null>;
interface Change { operation: string; key: string; before: Row | null; after: Row | null; text: string | null }
interface Definition { table: string | null; sql: string }
interface Match { table: string; pattern: string; description: string | null; rows: number | null }

interface Setting {
  definition: { name: string; type: string; required: boolean; default_value: string | null; documentation: string; group: string };
  value: { errors: string[]; recommended_values: string[] };
}

/** A part of the page. `update` is called after each poll, and `poll` as part of it. */
interface View { element: HTMLElement; update?: () => void; poll?: () => Promise<void> }

/** Rows and changes sent since the sample before, and the largest lag. */
interface Sample { time: number; sent: number; lag: number }
