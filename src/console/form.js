// Creates or changes a connector, in a form that is made from its class's settings.

import { get, hasLogin, messageOf, path, send, urlOf } from "./api.js";
import { h, render } from "./dom.js";
import { isAdmin, observe, seen } from "./monitor.js";
import { button, card, counted, heading, href, muted, notice } from "./parts.js";
import { picker } from "./picker.js";

const CLASS = "connector.class";
const MASK = "[hidden]";
/** Not required, but what most connections need. */
const CONNECTION = /^\w+\.(port|dbname|client|user|password)$/;
/** The lists that the source's search fills. */
const SELECTION = /^(table|cds)\.include\.list$/;
const TYPING_PAUSE_MS = 300;

/** @param {Config} config @param {boolean} connect @returns {Promise<Setting[]>} */
async function validate(config, connect) {
  return (await send("PUT", path`/connector-plugins/${config[CLASS]}/config/validate?connect=${String(connect)}`, config)).configs;
}

/** @param {string} text */
const shellQuoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** Text in backticks is code, and a link names a page of the manual. @param {string} text */
const prose = (text) =>
  text
    .replaceAll(/\[([^\]]+)\]\(([\w-]+\.md)[^)]*\)/g, "$1 (`docs/$2`)")
    .split("`")
    .map((part, index) => (index % 2 ? h("code", {}, part) : part));

/** @param {Setting} setting @param {string} given */
function control({ definition: { name, type, required, default_value }, value }, given) {
  const common = { id: `setting-${name}`, "aria-describedby": `about-${name}`, "aria-required": String(required) };
  const choices = type === "BOOLEAN" ? ["true", "false"] : value.recommended_values;
  const typed = { ...common, placeholder: default_value ?? undefined, spellcheck: "false" };
  let element;
  if (choices.length) {
    const options = [...new Set([...choices, given])].map((choice) => choice && h("option", {}, choice));
    element = h("select", common, h("option", { value: "" }, default_value ? `${default_value} (default)` : ""), options);
  } else if (name.endsWith(".source") || given.includes("\n")) {
    element = h("textarea", { ...typed, rows: 5 });
  } else {
    element = h("input", { ...typed, type: type === "PASSWORD" ? "password" : "text", autocomplete: type === "PASSWORD" ? "new-password" : "off" });
  }
  element.value = given;
  return element;
}

/** The settings that have no field, as lines of NAME=VALUE. @param {string} text */
const parseLines = (text) =>
  text.split("\n").filter((line) => line.trim()).map((line) => [line.split("=")[0].trim(), line.split("=").slice(1).join("=")]);

/** @param {Config} initial @param {boolean} exists */
async function editor(initial, exists) {
  const declared = (await validate({ [CLASS]: initial[CLASS] }, false)).filter(({ definition }) => definition.name !== CLASS);
  const fields = new Map(declared.map((setting) => [setting.definition.name, field(setting)]));
  const undeclared = Object.entries(initial).filter(([name]) => name !== CLASS && !fields.has(name));
  // What a line cannot hold is kept as it is.
  const kept = undeclared.filter(([, value]) => value.includes("\n"));
  const others = h("textarea", { id: "others", rows: 3, spellcheck: "false", placeholder: "transforms.unwrap.type=ExtractNewRecordState" });
  others.value = undeclared.filter((entry) => !kept.includes(entry)).map((entry) => entry.join("=")).join("\n");
  const [verdict, json, curl] = [h("div", { role: "status" }), h("pre", { id: "json" }), h("pre", { id: "curl" })];
  let [timer, latest, submitted] = [0, 0, false];

  /** @param {Setting} setting */
  function field(setting) {
    const { name, required, documentation } = setting.definition;
    const input = control(setting, initial[name] ?? "");
    const problem = h("span", { class: "problem" });
    const element = h(
      "div",
      { class: "field" },
      h("label", { for: input.id }, name, required && h("span", { class: "muted" }, " required")),
      input,
      h("p", { id: `about-${name}` }, problem, h("span", { class: "muted" }, prose(documentation))),
    );
    if (name === "name" && exists) input.setAttribute("readonly", "");
    // An empty value can mean something else than none, so a stored one is kept until it is edited.
    const state = { setting, input, problem, element, touched: false, keepEmpty: initial[name] === "" };
    element.oninput = () => Object.assign(state, { touched: true, keepEmpty: false });
    return state;
  }

  /** @returns {Config} */
  function config() {
    const filled = [...fields].filter(([, { input, keepEmpty }]) => input.value || keepEmpty);
    return Object.fromEntries([[CLASS, initial[CLASS]], ...filled.map(([name, { input }]) => [name, input.value]), ...kept, ...parseLines(others.value)]);
  }

  function preview() {
    const settings = config();
    for (const [name, value] of Object.entries(settings)) {
      if (fields.get(name)?.setting.definition.type === "PASSWORD" && !/^\$\{[^}]*\}$/.test(value)) settings[name] = MASK;
    }
    const [body, url] = [JSON.stringify(settings, null, 2), urlOf(path`/connectors/${settings.name ?? "NAME"}/config`)];
    render(json, body);
    render(curl, `curl${hasLogin() ? " --user USER" : ""} --request PUT ${shellQuoted(url)} \\\n  --header 'Content-Type: application/json' --data ${shellQuoted(body)}`);
  }

  /** Shows the problems, and returns whether there are none. @param {boolean} connect */
  async function check(connect) {
    const turn = ++latest;
    clearTimeout(timer);
    submitted ||= connect;
    if (connect) render(verdict, muted("Asking the source…"));
    const problems = (await validate(config(), connect)).filter(({ value }) => value.errors.length);
    if (turn !== latest) return false;
    const messages = new Map(problems.map(({ definition, value }) => [definition.name, value.errors.join(" ")]));
    for (const [name, { input, problem, touched }] of fields) {
      if (!touched && !submitted && !input.value) messages.delete(name);
      render(problem, messages.get(name));
      input.setAttribute("aria-invalid", String(messages.has(name)));
      if (messages.has(name)) input.closest("details")?.setAttribute("open", "");
    }
    const lines = [...messages].map(([name, message]) => h("p", {}, h("code", {}, name), `: ${message}`));
    const passed = connect && notice("good", "The source answers, and the config has no problem.");
    render(verdict, lines.length ? notice("bad", h("strong", {}, counted(lines.length, "problem")), lines) : passed);
    return problems.length === 0;
  }

  /** @param {unknown} error */
  const report = (error) => render(verdict, notice("bad", messageOf(error)));

  async function save() {
    const settings = config();
    if (!(await check(true))) return [...fields.values()].find(({ problem }) => problem.textContent)?.input.focus();
    const name = settings.name.trim();
    await (exists ? send("PUT", path`/connectors/${name}/config`, settings) : send("POST", "/connectors", { name, config: settings }));
    await observe();
    location.hash = href({ connector: name });
  }

  /** @param {[string, ReturnType<typeof field>]} entry */
  const groupOf = ([name, { setting: { definition } }]) =>
    definition.required || CONNECTION.test(name) || SELECTION.test(name) ? "Essentials" : definition.group;
  const groups = [...Map.groupBy(fields, groupOf)].map(([title, members]) =>
    h(
      "details",
      { class: "card", open: title === "Essentials" || members.some(([name]) => name in initial) },
      h("summary", {}, title),
      members.map(([name, { element, input }]) => [element, SELECTION.test(name) && picker(input, config)]),
    ),
  );
  const submit = h("button", { class: "primary" }, exists ? "Save" : "Create");
  const form = h(
    "form",
    { class: "editor" },
    h("div", {}, groups, card("Further settings", h("label", { for: "others", class: "muted" }, "One NAME=VALUE on each line, for transforms, masks and topic groups"), others)),
    h(
      "aside",
      {},
      h("div", { class: "buttons" }, button("Test connection", () => check(true).catch(report)), submit),
      exists && muted("Saving restarts the connector's tasks. Nothing is lost."),
      verdict,
      card("JSON", json, muted(`A password shows as ${MASK}. Put it, or a reference to it, in that place.`)),
      h("details", { class: "card" }, h("summary", {}, "curl"), curl),
    ),
  );
  form.oninput = ({ target }) => {
    if (target instanceof Element && target.closest(".picker")) return;
    preview();
    clearTimeout(timer);
    // Without logging in: half a password, a few times, would lock the account.
    timer = setTimeout(() => check(false).catch(report), TYPING_PAUSE_MS);
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    await save().catch(report);
    submit.disabled = false;
  };
  preview();
  return { form, config };
}

/** @param {string | undefined} connector @returns {View} */
export function formPage(connector) {
  const [body, classes] = [h("div"), h("select", { "aria-label": CLASS, hidden: connector !== undefined })];
  /** @type {() => Config} */
  let filled = () => ({});
  let latest = 0;

  /** Arrow keys go through the classes faster than their forms arrive. @param {Config | Promise<Config>} initial */
  async function open(initial) {
    const turn = ++latest;
    const opened = await editor(await initial, connector !== undefined);
    if (turn !== latest) return;
    filled = opened.config;
    body.replaceChildren(opened.form);
  }

  /** What has been filled in, as far as this class has such settings. @param {string} chosen */
  async function carriedOver(chosen) {
    /** @type {{name: string}[]} */
    const known = await get(path`/connector-plugins/${chosen}/config`);
    const shared = Object.entries(filled()).filter(([name]) => known.some((setting) => setting.name === name));
    return { ...Object.fromEntries(shared), [CLASS]: chosen };
  }

  async function start() {
    if (!isAdmin()) throw new Error("Only an admin may change connectors.");
    if (connector !== undefined) return open(seen.connectors.get(connector)?.info.config ?? get(path`/connectors/${connector}/config`));
    /** @type {{class: string}[]} */
    const plugins = await get("/connector-plugins");
    classes.append(...plugins.map((plugin) => h("option", {}, plugin.class)));
    return open({ [CLASS]: classes.value });
  }

  /** @param {unknown} error */
  const report = (error) => body.replaceChildren(notice("bad", messageOf(error)));
  classes.onchange = () => open(carriedOver(classes.value)).catch(report);
  start().catch(report);
  const title = connector === undefined ? heading([{}], "New connector", classes) : heading([{}, { connector }], `Edit ${connector}`);
  return { element: h("div", {}, title, body) };
}
