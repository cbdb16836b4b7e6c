// The small pieces that the pages share.

import { h } from "./dom.js";

/** @param {number} value */
export const count = (value) => Math.round(value).toLocaleString("en");

/** @param {number} amount @param {string} noun */
export const counted = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 100_000) return `${(ms / 1000).toFixed(1)} s`;
  return ms < 6_000_000 ? `${Math.round(ms / 60_000)} min` : `${(ms / 3_600_000).toFixed(1)} h`;
}

/** In the browser's zone, written as ISO 8601 has it. @param {number} ms */
export const dateTime = (ms) => new Date(ms).toLocaleString("sv-SE");

/** @param {Record<string, string>} place */
export const href = (place) => `#${new URLSearchParams(place)}`;

/** @param {string} word */
export const capitalized = (word) => word.charAt(0).toUpperCase() + word.slice(1).toLowerCase();

/** @param {string} state */
export const badge = (state) => h("span", { class: `badge ${state.toLowerCase()}` }, capitalized(state));

/** @param {string} label @param {(event: Event) => unknown} onclick */
export const button = (label, onclick, style = "") =>
  h("button", { type: "button", class: style, "data-key": label, onclick }, label);

/** @param {string} title @param {Child[]} children */
export const card = (title, ...children) => h("section", { class: "card" }, h("h2", {}, title), children);

/** @param {Child[]} children */
export const muted = (...children) => h("p", { class: "muted" }, children);

/** @param {"bad" | "warn" | "good"} tone @param {Child[]} children */
export const notice = (tone, ...children) => h("div", { class: `notice ${tone}` }, children);

/** @param {Trouble} trouble */
export const troubleNotice = ({ cause, remedy, sql, since_ms }) =>
  notice(
    "bad",
    h("strong", {}, cause),
    h("p", {}, remedy),
    sql && h("pre", {}, sql),
    !!since_ms && muted(`Since ${dateTime(since_ms)}`),
  );

/** @param {Record<string, Child>} values */
export const figures = (values) =>
  h(
    "dl",
    { class: "figures" },
    Object.entries(values).map(([label, value]) => value && h("div", {}, h("dt", {}, label), h("dd", {}, value))),
  );

/**
 * In a narrow window each row becomes a block, with the headings as labels.
 * @param {string[]} headings One that starts with # is over numbers.
 * @param {{key: string, cells: Child[]}[]} rows
 */
export function grid(headings, rows) {
  const columns = headings.map((heading) => ({ label: heading.replace("#", ""), style: heading[0] === "#" && "number" }));
  /** @param {Child} content @param {number} index */
  const cell = (content, index) => h("td", { class: columns[index].style, "data-label": columns[index].label }, content);
  return h(
    "table",
    { class: "grid" },
    h("thead", {}, h("tr", {}, columns.map(({ label, style }) => h("th", { scope: "col", class: style }, label)))),
    h("tbody", {}, rows.map(({ key, cells }) => h("tr", { "data-key": key }, cells.map(cell)))),
  );
}

/** @param {Record<string, string>[]} trail The places above this one. @param {string} title @param {Child[]} others */
export const heading = (trail, title, ...others) => [
  h("nav", { class: "trail", "aria-label": "Breadcrumbs" }, trail.map((place) => h("a", { href: href(place) }, place.connector ?? "Cluster"))),
  h("div", { class: "title" }, h("h1", {}, title), others),
];

/** @param {Record<string, string>} place @param {string[]} names @param {string} current */
export const tabs = (place, names, current) =>
  h(
    "nav",
    { class: "tabs", "aria-label": "Sections" },
    names.map((tab) => h("a", { href: href({ ...place, tab }), id: `tab-${tab}`, "aria-current": tab === current && "page" }, tab)),
  );

/** @param {Table} table */
export const needsAttention = ({ error, alert, state, verification }) =>
  Boolean(error || alert) || state === "FAILED" || verification?.state === "DIFFERENT";

/** @param {Load} load */
export const progress = ({ rows, expected_rows }) =>
  h("progress", { value: rows, max: expected_rows || 1, "aria-label": "Rows loaded" });
