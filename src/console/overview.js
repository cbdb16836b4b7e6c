// The cluster: its connectors, its workers, and what deleted connectors have left.

import { orphanActions } from "./actions.js";
import { get } from "./api.js";
import { charts } from "./chart.js";
import { h, render } from "./dom.js";
import { isAdmin, largestLag, rate, samplesOf, seen, sum } from "./monitor.js";
import { badge, card, count, counted, dateTime, duration, grid, heading, href, muted, needsAttention, notice, troubleNotice } from "./parts.js";

function connectorList() {
  const rows = [...seen.connectors].map(([connector, { info, status, tables }]) => {
    const troubled = tables.filter(needsAttention).length;
    const trace = [status.connector, ...status.tasks].find((part) => part.trace)?.trace;
    const cells = [
      [
        h("a", { href: href({ connector }) }, connector),
        muted(info.config["connector.class"]),
        trace && h("p", { class: "problem" }, trace.split("\n")[0]),
      ],
      badge(status.tasks.some((task) => task.state === "FAILED") ? "FAILED" : status.connector.state),
      [count(tables.length), troubled > 0 && h("p", { class: "problem" }, `${count(troubled)} in trouble`)],
      count(rate(samplesOf(connector))),
      count(sum(tables, (table) => table.backlog)),
      duration(largestLag(tables)),
    ];
    return { key: connector, cells };
  });
  return rows.length ? grid(["Connector", "State", "#Tables", "#Rows/s", "#Backlog", "#Lag"], rows) : muted("There is no connector yet.");
}

function workerList() {
  const rows = Object.entries(seen.cluster?.workers ?? {}).map(([worker, tasks]) => {
    const shares = [...Map.groupBy(tasks, (task) => task.connector)].map(([name, own]) => `${name} (${counted(own.length, "task")})`);
    return { key: worker, cells: [worker, shares.join(", ") || "Nothing"] };
  });
  return grid(["Worker", "Runs"], rows);
}

const clusterNotices = () => [
  (seen.cluster?.failing_loops ?? []).map((loop) => troubleNotice({ ...loop, cause: `The ${loop.name} loop of ${loop.connector ?? "this worker"} is failing: ${loop.cause}` })),
  (seen.cluster?.warnings ?? []).map(({ message }) => notice("warn", message)),
];

/** @param {Orphan} orphan */
const orphanNotice = ({ connector, remove_at_ms, error, alerts }) =>
  notice(
    "warn",
    h("p", {}, `The deleted connector ${connector} keeps its objects in the source until ${dateTime(remove_at_ms)}.`),
    error && h("p", {}, error),
    alerts.map(troubleNotice),
    // Purging by this name would also delete the connector that has it now.
    !seen.connectors.has(connector) && orphanActions(connector),
  );

/** @returns {View} */
export function overviewPage() {
  const element = h("div");
  /** @type {Orphan[]} */
  let orphans = [];
  const create = () => isAdmin() && h("div", { class: "buttons" }, h("a", { class: "button primary", href: href({ page: "form" }) }, "New connector"));
  return {
    element,
    poll: async () => void (orphans = await get("/orphans")),
    update: () =>
      render(element, heading([], "Cluster", create()), clusterNotices(), charts(""), card("Connectors", connectorList()), card("Workers", workerList()), orphans.map(orphanNotice)),
  };
}
