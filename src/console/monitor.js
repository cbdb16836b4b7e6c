// What the last poll saw, and the samples for the charts since the page was opened.

import { ApiError, get, path } from "./api.js";

export const HISTORY_MS = 5 * 60_000;
/** Other workers publish their counts every few seconds, so a rate spans at least that. */
const RATE_MS = 10_000;

export const seen = {
  /** @type {Cluster | null} */
  cluster: null,
  /** @type {Map<string, Connector & {tables: Table[]}>} */
  connectors: new Map(),
};

/** @type {Map<string, Sample[]>} By connector. The cluster's is under the empty name. */
const histories = new Map();

export const isAdmin = () => seen.cluster?.role === "admin";

/** @param {string} connector */
export const samplesOf = (connector) => histories.get(connector) ?? [];

/** @template T @param {T[]} items @param {(item: T) => number} value */
export const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);

/** @param {Table[]} tables */
export const largestLag = (tables) => tables.reduce((lag, table) => Math.max(lag, table.lag_ms), 0);

/** Rows a second, at the sample with this index. @param {Sample[]} samples */
export function rate(samples, index = samples.length - 1) {
  let [first, sent] = [index, 0];
  while (first > 0 && samples[index].time - samples[first].time < RATE_MS) sent += samples[first--].sent;
  return sent && (1000 * sent) / (samples[index].time - samples[first].time);
}

/** A count that fell belongs to a task or a load that began anew. @param {Table[]} earlier @param {Table[]} tables */
function sentSince(earlier, tables) {
  const byName = new Map(earlier.map((table) => [table.table, table]));
  /** @param {Table} table */
  const loaded = (table) => table.load?.rows ?? table.rows_loaded;
  return sum(tables, (table) => {
    const old = byName.get(table.table);
    // A table that waits for its task has no counts yet, and then gets its stored ones at once.
    if (!old?.topic) return 0;
    return Math.max(0, table.changes_sent - old.changes_sent) + Math.max(0, loaded(table) - loaded(old));
  });
}

/** @param {string} name @param {Sample} sample */
function record(name, sample) {
  histories.set(name, [...samplesOf(name).filter(({ time }) => time > sample.time - HISTORY_MS), sample]);
  return sample;
}

/** @param {string} name @returns {Promise<Table[]>} */
const tablesOf = (name) =>
  get(path`/connectors/${name}/tables`).catch((error) => {
    // It was deleted between the two requests.
    if (error instanceof ApiError && error.status === 404) return [];
    throw error;
  });

export async function observe() {
  /** @type {[Cluster, Record<string, Connector>]} */
  const [cluster, listed] = await Promise.all([get("/cluster"), get("/connectors?expand=status&expand=info")]);
  const entries = Object.entries(listed).map(
    async ([name, connector]) => /** @type {const} */ ([name, { ...connector, tables: await tablesOf(name) }]),
  );
  const [connectors, time] = [new Map(await Promise.all(entries)), Date.now()];
  const samples = [...connectors].map(([name, { tables }]) =>
    record(name, { time, sent: sentSince(seen.connectors.get(name)?.tables ?? [], tables), lag: largestLag(tables) }),
  );
  record("", { time, sent: sum(samples, ({ sent }) => sent), lag: Math.max(0, ...samples.map(({ lag }) => lag)) });
  Object.assign(seen, { cluster, connectors });
}

/** Asks for the next poll now. */
export const hurry = () => dispatchEvent(new Event("hurry"));
