// The statements on the DDL topic.

import { get, messageOf, path } from "./api.js";
import { h, render } from "./dom.js";
import { dateTime, muted, notice } from "./parts.js";

const LIMIT = "100";
/** Each read goes through the topic's end anew, and DDL is rare. */
const INTERVAL_MS = 10_000;

/** @param {Page<Definition>} page */
const statements = ({ events, skipped, topic }) => [
  events.toReversed().map(({ table, sql, time_ms }) => h("article", {}, h("h3", {}, table, h("time", { class: "muted" }, dateTime(time_ms))), h("pre", {}, sql))),
  events.length === 0 && muted(`There is no statement at the end of ${topic}.`),
  skipped && muted(`Earlier ones are in the topic ${topic}.`),
];

/** @param {string} connector @param {string} [table] @returns {View} */
export function ddlHistory(connector, table) {
  const element = h("section", { class: "card" }, muted("Reading the topic…"));
  let due = 0;
  async function poll() {
    if (Date.now() < due) return;
    due = Date.now() + INTERVAL_MS;
    const page = get(path`/connectors/${connector}/ddl?limit=${LIMIT}` + (table ? path`&table=${table}` : ""));
    render(element, await page.then(statements, (error) => notice("warn", messageOf(error))));
  }
  return { element, poll };
}
