// Searches the source's tables, and adds them to an include list.

import { messageOf, path, send } from "./api.js";
import { h, render } from "./dom.js";
import { button, count, grid, muted, notice } from "./parts.js";

/** Splits at commas, but not at an escaped one or at one in braces. @param {string} list */
const entries = (list) => (list.match(/(?:\\.|\{[^}]*\}|[^,])+/g) ?? []).map((entry) => entry.trim()).filter(Boolean);

/** @param {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} list @param {() => Config} config */
export function picker(list, config) {
  const results = h("div", { class: "results", "aria-live": "polite" });
  const words = h("input", { type: "search", "aria-label": "Search the source", placeholder: "Search the source by name or description" });
  let latest = 0;

  /** @param {Match} match */
  function row({ table, pattern, description, rows }) {
    const box = h("input", { type: "checkbox", checked: entries(list.value).includes(pattern) });
    box.onchange = () => {
      list.value = [...entries(list.value).filter((entry) => entry !== pattern), ...(box.checked ? [pattern] : [])].join(",");
      list.dispatchEvent(new Event("input", { bubbles: true }));
    };
    return { key: table, cells: [h("label", { class: "check" }, box, table), description, rows === null ? "" : count(rows)] };
  }

  /** @param {{tables: Match[], more: boolean}} found */
  const listing = ({ tables, more }) => [
    tables.length ? grid(["Name", "Description", "#Rows"], tables.map(row)) : muted("Nothing matches."),
    more && muted("There may be more. Add a word to narrow the search."),
  ];

  // Only on request, as each search logs in to the source.
  async function search() {
    const [turn, settings] = [++latest, config()];
    render(results, muted("Searching…"));
    const found = send("POST", path`/connector-plugins/${settings["connector.class"]}/tables?search=${words.value}`, settings);
    const content = await found.then(listing, (error) => notice("bad", messageOf(error)));
    if (turn === latest) render(results, content);
  }
  words.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    search();
  };
  return h("div", { class: "picker" }, h("div", { class: "toolbar" }, words, button("Search", search)), results);
}
