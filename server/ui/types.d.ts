// The parts of the server's answers that the UI reads. They are built in server/src/monitor.

interface Credentials {
  token: string;
  signOut(): void;
}

interface Gauges {
  stateBytes: number;
  lagBytes: number | null;
  lagRecords: number | null;
  watermarkMs: number | null;
}

interface Summary extends Gauges {
  name: string;
  status: "ACTIVE" | "INACTIVE" | "KILLED";
  uptimeSeconds: number;
  workersTotal: number;
  tasksTotal: number;
  txid: number;
  rejected: number;
  error: string | null;
  troubles: { component: string; error: string }[];
  restarts: number;
  nextRestartSeconds: number | null;
  /** Only on a cluster. */
  workers?: { index: number; supervisorId: string }[];
}

interface Supervisor {
  id: string;
  host: string;
  slotsTotal: number;
}

interface Nimbus {
  url: string;
  status: string;
}

interface ListedTopology extends Summary {
  recentRowsPerSecond: number[];
}

interface Input {
  component: string;
  grouping: string;
}

interface Component extends Gauges {
  id: string;
  componentType: "spout" | "bolt";
  owner: string;
  description: string;
  inputs: Input[];
  executed: number;
  emitted: number;
  transferred: number;
  failed: number;
  executeLatency: string;
  capacity: string;
  lastError: string;
}

interface TopologyPage extends Summary {
  /** The time that the components' counts cover. */
  elapsedSeconds: number;
  spouts: Component[];
  bolts: Component[];
}

interface Point extends Gauges {
  timeMs: number;
  rowsPerSecond: number;
  commitMs: number | null;
}

interface Definition {
  name: string;
  kind: string;
  columns: Column[];
  parameters: Column[];
}

interface Column {
  name: string;
  type?: string;
}

interface Result {
  columns?: Column[];
  rows?: unknown[][];
  truncated?: boolean;
  written?: number;
  plan?: string[];
  warning?: string;
  rejected?: { place: string; reason: string };
}

interface LogLine {
  seq: number;
  timeUs: number;
  level: string;
  topology: string | null;
  text: string;
}

type Child = Node | string | null | false;

/** A tab of a topology's page. The page calls `update` about once a second. */
interface Tab {
  element: Element;
  update?(page: TopologyPage): void | Promise<void>;
}
