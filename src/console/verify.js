// The last comparison of each table with its topic.

import { verifyActions } from "./actions.js";
import { h, render } from "./dom.js";
import { seen } from "./monitor.js";
import { badge, capitalized, count, dateTime, figures, grid, href, muted, notice } from "./parts.js";

const MOST_LISTED = 200;
const WORST_FIRST = ["DIFFERENT", "UNKNOWN", "RUNNING", "WAITING", "REPAIRED", "EQUAL"];

/** @param {string} connector */
const tablesOf = (connector) => seen.connectors.get(connector)?.tables ?? [];

/** @param {Verification} result */
const counts = ({ compared, differing, missing, extra, repaired, finished_ms }) => ({
  Compared: count(compared),
  Differing: count(differing),
  Missing: count(missing),
  Extra: count(extra),
  Repaired: count(repaired),
  Finished: finished_ms ? dateTime(finished_ms) : "",
});

/** @param {string} connector @returns {View} */
export function verificationList(connector) {
  const element = h("section", { class: "card" });
  function update() {
    const tables = tablesOf(connector);
    const results = tables.flatMap(({ table, verification }) => (verification ? [{ table, verification }] : []));
    results.sort((a, b) => WORST_FIRST.indexOf(a.verification.state) - WORST_FIRST.indexOf(b.verification.state));
    const rows = results.slice(0, MOST_LISTED).map(({ table, verification }) => ({
      key: table,
      cells: [h("a", { href: href({ connector, table, tab: "Verification" }) }, table), badge(verification.state), ...Object.values(counts(verification))],
    }));
    render(
      element,
      h("div", { class: "toolbar" }, muted(`Tables with a verification: ${count(results.length)} of ${count(tables.length)}`), verifyActions(connector)),
      rows.length > 0 && grid(["Table", "Result", "#Compared", "#Differing", "#Missing", "#Extra", "#Repaired", "#Finished"], rows),
      results.length > rows.length && muted(`These are the first ${MOST_LISTED}, the worst first.`),
    );
  }
  return { element, update };
}

/** @param {Verification} result */
function details(result) {
  const samples = result.samples.map(({ kind, key, columns }, index) => ({
    key: String(index),
    cells: [h("code", {}, key), capitalized(kind), columns.join(", ")],
  }));
  return [
    result.reason && notice("warn", result.reason),
    figures({ ...counts(result), "Left out, as they changed meanwhile": count(result.changed), Where: result.where }),
    samples.length > 0 && grid(["Key", "Difference", "Columns"], samples),
  ];
}

/** @param {string} connector @param {string} name @returns {View} */
export function verificationDetail(connector, name) {
  const element = h("section", { class: "card" });
  function update() {
    const result = tablesOf(connector).find(({ table }) => table === name)?.verification;
    const state = result ? badge(result.state) : muted("This table has not been verified.");
    render(element, h("div", { class: "toolbar" }, state, verifyActions(connector, name)), result && details(result));
  }
  return { element, update };
}
