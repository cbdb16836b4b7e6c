// One table.

import { tableActions } from "./actions.js";
import { ddlHistory } from "./ddl.js";
import { h, render } from "./dom.js";
import { seen } from "./monitor.js";
import { card, count, counted, dateTime, duration, figures, heading, muted, notice, progress, tabs, troubleNotice } from "./parts.js";
import { tableState } from "./tables.js";
import { liveTail } from "./tail.js";
import { verificationDetail } from "./verify.js";

const MOST_CELLS = 400;
const CHUNK_STATES = /** @type {const} */ (["finished", "reading", "retrying", "waiting"]);

/** @type {Map<string, (connector: string, table: string) => View>} */
const SECTIONS = new Map(Object.entries({ Tail: liveTail, Verification: verificationDetail, DDL: ddlHistory }));

/** A cell for each chunk, or for several if there are many. @param {Load} load */
function loadCard(load) {
  const { rows, expected_rows, rows_per_second, seconds_left, chunks } = load;
  const perCell = Math.ceil(CHUNK_STATES.reduce((total, state) => total + chunks[state], 0) / MOST_CELLS) || 1;
  const cells = CHUNK_STATES.map((state) => Array.from({ length: Math.ceil(chunks[state] / perCell) }, () => h("i", { class: state })));
  const left = seconds_left === null ? "" : `, ${duration(1000 * seconds_left)} left`;
  return card(
    "Load",
    progress(load),
    h("p", {}, `${count(rows)} of about ${counted(expected_rows, "row")}, ${count(rows_per_second)} rows/s${left}`),
    h("div", { class: "chunks", "aria-hidden": "true" }, cells),
    muted("Chunks: ", CHUNK_STATES.map((state) => h("span", { class: "legend" }, h("i", { class: state }), `${count(chunks[state])} ${state}`))),
  );
}

/** @param {Table} table */
const facts = (table) =>
  figures({
    "Rows loaded": count(table.rows_loaded),
    "Changes sent": count(table.changes_sent),
    Backlog: count(table.backlog),
    Lag: duration(table.lag_ms),
    "Log reserve": typeof table.log_reserve === "number" && `${count(100 * table.log_reserve)}%`,
    "Last commit": !!table.last_commit_ms && dateTime(table.last_commit_ms),
    "Next load": !!table.next_load_ms && dateTime(table.next_load_ms),
    Topic: table.topic,
  });

/** @param {string} connector @param {string} name @returns {View} */
export function tablePage(connector, name, tab = "Tail") {
  const [top, section] = [h("div"), (SECTIONS.get(tab) ?? liveTail)(connector, name)];
  const trail = /** @type {Record<string, string>[]} */ ([{}, { connector }]);
  return {
    element: h("div", {}, top, tabs({ connector, table: name }, [...SECTIONS.keys()], tab), section.element),
    poll: section.poll,
    update() {
      const table = seen.connectors.get(connector)?.tables.find(({ table }) => table === name);
      section.update?.();
      if (!table) return render(top, heading(trail, name), notice("warn", "The connector has no such table."));
      render(
        top,
        heading(trail, name, h("span", {}, tableState(table)), tableActions(connector, [table])),
        h("div", {}, [table.error, table.alert].map((trouble) => trouble && troubleNotice(trouble)), table.note && notice("warn", table.note), table.warnings.map(({ message }) => notice("warn", message))),
        h("section", { class: "card" }, facts(table)),
        table.load && loadCard(table.load),
      );
    },
  };
}
