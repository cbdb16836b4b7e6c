// What can be done to connectors and tables, and what each of these leads to.

import { messageOf, path, send } from "./api.js";
import { actionButton } from "./dialog.js";
import { h } from "./dom.js";
import { isAdmin, seen } from "./monitor.js";
import { count, counted, href } from "./parts.js";

/** @typedef {import("./dialog.js").Action} Action */

/** @param {string} name @param {string} label */
const checkbox = (name, label) => h("label", { class: "check" }, h("input", { type: "checkbox", name }), label);

/** @param {string} subject @param {(Action | false)[]} actions @param {Child[]} others */
const bar = (subject, actions, ...others) =>
  isAdmin() && h("div", { class: "buttons" }, others, actions.map((action) => action && actionButton(action, subject)));

/** @param {string | undefined} state A connector's. */
const isHalted = (state) => state === "PAUSED" || state === "STOPPED";

/** @param {string} connector @param {Table[]} tables */
export function tableActions(connector, tables) {
  /** @param {(table: string) => Promise<unknown>} act */
  async function forEach(act, chosen = tables) {
    for (const [done, { table }] of chosen.entries()) {
      await act(table).catch((error) => {
        throw new Error(messageOf(error) + (done ? ` It stopped at ${table}, after ${count(done)} others.` : ""));
      });
    }
  }
  /** @param {string} verb @param {unknown} [body] */
  const give = (verb, body, chosen = tables) =>
    forEach((table) => send("POST", path`/connectors/${connector}/tables/${table}/` + verb, body), chosen);
  /** @param {string[]} states */
  const among = (...states) => tables.filter(({ state, selected }) => selected && states.includes(state));
  const selected = tables.filter((table) => table.selected);
  const running = among("SCHEDULED", "LOADING", "REPLICATING");
  // Under a halted connector all tables show as suspended, and only its own Resume helps.
  const halted = isHalted(seen.connectors.get(connector)?.status.connector.state) ? [] : among("SUSPENDED", "FAILED");
  const recording = among("REPLICATING", "SUSPENDED", "FAILED");
  const chain = "A load starts a new chain of events, and consumers get every row again, then a delete for each key that is gone.";
  return bar(tables.length === 1 ? tables[0].table : counted(tables.length, "table"), [
    running.length > 0 && { label: "Suspend", run: () => give("suspend", undefined, running) },
    halted.length > 0 && { label: "Resume", run: () => give("resume", undefined, halted) },
    selected.length > 0 && {
      label: "Replicate",
      consequence: `Spile starts recording, loads every row, and then streams changes. ${chain} After a gap, only the differences are sent.`,
      fields: () => checkbox("skip", "Leave out the load, and send only changes from now on"),
      run: (answers) => give(`replicate?history=${!answers.has("skip")}`, undefined, selected),
    },
    selected.length > 0 && {
      label: "Load once",
      consequence: `Spile ends the recording, copies every row once, and sends no changes after that. ${chain}`,
      danger: true,
      run: () => give("load", undefined, selected),
    },
    recording.length > 0 && {
      label: "Rewind",
      consequence: "Spile sends every change since this time again, as a new chain of events. Consumers get them twice.",
      fields: () =>
        h("label", {}, `Time, in ${Intl.DateTimeFormat().resolvedOptions().timeZone}`, h("input", { type: "datetime-local", name: "time", step: 1, required: true })),
      run: (answers) => give("rewind", { timestamp: new Date(String(answers.get("time"))).getTime() }, recording),
    },
    tables.some(({ state }) => state !== "STOPPED") && {
      label: "Stop",
      consequence:
        "Spile delivers what is recorded, then removes its triggers and logging tables. Later changes are not recorded, so only a full load can catch up.",
      fields: () => checkbox("discard", "Throw away what is recorded and not yet delivered"),
      danger: true,
      run: (answers) => give(`stop?discard=${answers.has("discard")}`),
    },
  ]);
}

/** @param {string} connector @param {string} [table] Without one, all of them. */
export function verifyActions(connector, table) {
  /** @param {boolean} repair @returns {Action["run"]} */
  const verify = (repair) => (answers) =>
    send("POST", path`/connectors/${connector}/verifications`, { table, repair, where: answers.get("where") || undefined });
  const fields = () => table && h("label", {}, "Only rows where (optional)", h("input", { name: "where", placeholder: "ERDAT >= '20270101'" }));
  return bar(table ?? connector, [
    {
      label: "Verify",
      consequence: "Spile reads the source and the topic in full, and compares them. It changes nothing.",
      fields,
      run: verify(false),
    },
    {
      label: "Repair",
      consequence: "Spile compares again, then sends the source's row for each key that differs, and a delete for each key that the source lacks.",
      fields,
      danger: true,
      run: verify(true),
    },
  ]);
}

/** @param {string} name @param {boolean} purge */
async function remove(name, purge) {
  await send("DELETE", path`/connectors/${name}?purge=${String(purge)}`);
  location.hash = "";
}

/** @param {string} name @param {string} state @param {Maintenance | undefined} maintenance */
export function connectorActions(name, state, maintenance) {
  /** @param {string} method @param {string} route */
  const call = (method, route) => () => send(method, path`/connectors/${name}/` + route);
  return bar(
    name,
    [
      isHalted(state) ? { label: "Resume", run: call("PUT", "resume") } : { label: "Pause", run: call("PUT", "pause") },
      { label: "Restart", run: call("POST", "restart?includeTasks=true") },
      maintenance?.active
        ? {
            label: "End maintenance",
            consequence: "Spile installs its triggers again, reads the tables in full, and sends the differences.",
            run: call("DELETE", "maintenance"),
          }
        : {
            label: "Begin maintenance",
            consequence:
              "Spile drops its triggers, so that a transport or an upgrade can run. Nothing is recorded until you end the maintenance, and the differences are then sent.",
            danger: true,
            run: call("PUT", "maintenance"),
          },
      state !== "STOPPED" && {
        label: "Stop",
        consequence: "Its tasks end, so that its offsets can be changed. Recording goes on, and Resume loses nothing.",
        run: call("PUT", "stop"),
      },
      {
        label: "Delete",
        consequence:
          "The connector is deleted, and its topics stay. Its triggers go on recording for orphan.grace.period.ms, so that one of the same name can resume with no loss.",
        fields: () => checkbox("purge", "Remove its triggers, logging tables and offsets now"),
        danger: true,
        run: (answers) => remove(name, answers.has("purge")),
      },
    ],
    h("a", { class: "button", href: href({ page: "form", connector: name }) }, "Edit"),
  );
}

/** @param {string} name */
export const orphanActions = (name) =>
  bar(name, [
    {
      label: "Purge",
      consequence: "Its triggers, logging tables and offsets are removed now, with the changes that they hold.",
      danger: true,
      run: () => remove(name, true),
    },
  ]);
