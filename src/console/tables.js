// A connector's tables, filtered and a page at a time.

import { tableActions } from "./actions.js";
import { h, render } from "./dom.js";
import { seen } from "./monitor.js";
import { badge, button, capitalized, count, counted, duration, grid, href, muted, needsAttention, progress } from "./parts.js";

const PAGE_SIZE = 50;
const STATES = ["SCHEDULED", "LOADING", "LOADED", "REPLICATING", "SUSPENDED", "STOPPED", "FAILED"];

/** @param {Table} table */
export const tableState = ({ state, pending }) => [
  badge(state),
  pending && !["SCHEDULED", "LOADING"].includes(state) && h("span", { class: "muted" }, " pending"),
];

/** @param {string} connector @param {Table} table */
function row(connector, table) {
  const { load, verification } = table;
  const problem = (table.error ?? table.alert)?.cause ?? table.warnings[0]?.message;
  const cells = [
    [h("a", { href: href({ connector, table: table.table }) }, table.table), problem && h("p", { class: "problem" }, problem)],
    tableState(table),
    load ? [progress(load), count(load.rows)] : count(table.rows_loaded),
    count(table.changes_sent),
    count(table.backlog),
    duration(table.lag_ms),
    verification && h("a", { href: href({ connector, table: table.table, tab: "Verification" }) }, badge(verification.state)),
  ];
  return { key: table.table, cells };
}

/** @param {string} connector @returns {View} */
export function tableList(connector) {
  let page = 0;
  /** @param {number} to */
  const turn = (to) => {
    page = to;
    update();
  };
  const search = h("input", { type: "search", "aria-label": "Filter by name", placeholder: "Filter by name", oninput: () => turn(0) });
  const state = h(
    "select",
    { "aria-label": "Filter by state", onchange: () => turn(0) },
    h("option", { value: "" }, "Any state"),
    h("option", { value: "trouble" }, "In trouble"),
    STATES.map((value) => h("option", { value }, capitalized(value))),
  );
  const [verbs, list] = [h("div", { class: "verbs" }), h("div")];

  function update() {
    const text = search.value.trim().toLowerCase();
    const tables = (seen.connectors.get(connector)?.tables ?? [])
      .filter((table) => table.table.toLowerCase().includes(text))
      .filter((table) => (state.value === "trouble" ? needsAttention(table) : !state.value || table.state === state.value))
      .sort((a, b) => Number(needsAttention(b)) - Number(needsAttention(a)));
    const pages = Math.ceil(tables.length / PAGE_SIZE);
    page = Math.max(0, Math.min(page, pages - 1));
    const rows = tables.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE).map((table) => row(connector, table));
    render(verbs, muted(counted(tables.length, "table")), tableActions(connector, tables));
    render(
      list,
      rows.length ? grid(["Table", "State", "#Loaded", "#Changes", "#Backlog", "#Lag", "Verified"], rows) : muted("No table matches."),
      pages > 1 &&
        h("div", { class: "buttons pager" }, button("Previous", () => turn(page - 1)), h("span", {}, `Page ${page + 1} of ${pages}`), button("Next", () => turn(page + 1))),
    );
  }
  return { element: h("section", { class: "card" }, h("div", { class: "toolbar" }, search, state, verbs), list), update };
}
