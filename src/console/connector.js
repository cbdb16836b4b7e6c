// One connector.

import { connectorActions } from "./actions.js";
import { get, path } from "./api.js";
import { charts } from "./chart.js";
import { ddlHistory } from "./ddl.js";
import { h, render } from "./dom.js";
import { seen } from "./monitor.js";
import { badge, count, counted, duration, grid, heading, notice, tabs } from "./parts.js";
import { tableList } from "./tables.js";
import { verificationList } from "./verify.js";

/** @param {string} name @returns {View} */
function taskList(name) {
  const element = h("section", { class: "card" });
  /** @param {Task} task */
  const row = ({ id, state, worker_id, backlog, lag_ms }) => ({
    key: String(id),
    cells: [String(id), badge(state), worker_id, count(backlog), duration(lag_ms)],
  });
  const rows = () => seen.connectors.get(name)?.status.tasks.map(row) ?? [];
  return { element, update: () => render(element, grid(["Task", "State", "Worker", "#Backlog", "#Lag"], rows())) };
}

/** @param {string} name @returns {View} */
function configText(name) {
  const element = h("section", { class: "card" });
  return { element, update: () => render(element, h("pre", {}, JSON.stringify(seen.connectors.get(name)?.info.config, null, 2))) };
}

/** @type {Map<string, (name: string) => View>} */
const SECTIONS = new Map(
  Object.entries({ Tables: tableList, Verification: verificationList, DDL: ddlHistory, Tasks: taskList, Config: configText }),
);

/** @param {string | undefined} trace */
function traceNotice(trace) {
  const [first, ...more] = trace?.split("\n") ?? [];
  return first && notice("bad", first, more.length > 0 && h("pre", {}, more.join("\n")));
}

/** @param {Maintenance} maintenance */
const maintenanceNotice = ({ ready, recording }) =>
  notice(
    "warn",
    ready
      ? "In maintenance: no trigger is left, and all that was recorded is sent."
      : `Maintenance is beginning. Still with triggers: ${counted(recording.length, "table")}.`,
  );

/** @param {string} name @returns {View} */
export function connectorPage(name, tab = "Tables") {
  const [top, section] = [h("div"), (SECTIONS.get(tab) ?? tableList)(name)];
  /** @type {Maintenance | undefined} */
  let maintenance;
  return {
    element: h("div", {}, top, tabs({ connector: name }, [...SECTIONS.keys()], tab), section.element),
    async poll() {
      if (!seen.connectors.has(name)) return;
      maintenance = await get(path`/connectors/${name}/maintenance`);
      await section.poll?.();
    },
    update() {
      const status = seen.connectors.get(name)?.status;
      section.element.hidden = !status;
      if (!status) return render(top, heading([{}], name), notice("warn", "There is no connector of this name."));
      const traces = new Set([status.connector, ...status.tasks].map((part) => part.trace));
      render(
        top,
        heading([{}], name, badge(status.connector.state), connectorActions(name, status.connector.state, maintenance)),
        h("div", {}, maintenance?.active && maintenanceNotice(maintenance), [...traces].map(traceNotice)),
        charts(name),
      );
      section.update?.();
    },
  };
}
