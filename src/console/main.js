// Chooses the page that the address names, and keeps it up to date.

import { ApiError, hasLogin, messageOf, setLogin } from "./api.js";
import { connectorPage } from "./connector.js";
import { byId, h, render } from "./dom.js";
import { formPage } from "./form.js";
import { loginPage } from "./login.js";
import { hurry, observe, seen } from "./monitor.js";
import { overviewPage } from "./overview.js";
import { button, notice } from "./parts.js";
import { tablePage } from "./table.js";

const INTERVAL_MS = 1500;
/** A slow poll, as of thousands of tables, is followed by a pause this many times as long. */
const REST_FACTOR = 3;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
/** @type {View | undefined} */
let view;
let wake = () => {};
let [hurried, loggedOut] = [false, false];

function addressedPage() {
  const { page, connector, table, tab } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (page === "form") return formPage(connector);
  if (connector === undefined) return overviewPage();
  return table === undefined ? connectorPage(connector, tab) : tablePage(connector, table, tab);
}

/** @param {View} next */
function show(next) {
  const focused = document.activeElement?.id ?? "";
  view = next;
  view.update?.();
  main.replaceChildren(view.element);
  document.title = `${main.querySelector("h1")?.textContent} · Spile`;
  // The keyboard goes on from the tab that was chosen, or else from the top of the new page.
  main.tabIndex = -1;
  const tab = focused.startsWith("tab-") && document.getElementById(focused);
  (tab || main).focus({ preventScroll: true });
  if (!tab) scrollTo(0, 0);
}

function showSession() {
  const logOut = () => {
    setLogin(null);
    location.reload();
  };
  const { cluster } = seen;
  render(
    byId("session"),
    cluster && [h("span", {}, `Group ${cluster.group}`), cluster.role === "reader" && h("span", { class: "badge" }, "Read only")],
    hasLogin() && button("Log out", logOut),
  );
}

async function poll() {
  try {
    await observe();
    if (!view || loggedOut) show(addressedPage());
    loggedOut = false;
    view?.update?.();
    await view?.poll?.();
    view?.update?.();
    render(byId("outage"));
  } catch (error) {
    const refused = error instanceof ApiError && error.status === 401;
    if (refused && !loggedOut) show(loginPage());
    loggedOut ||= refused;
    render(byId("outage"), !refused && notice("bad", messageOf(error), view && " What you see may be out of date."));
  }
  showSession();
}

addEventListener("hurry", () => {
  hurried = true;
  wake();
});
addEventListener("hashchange", () => {
  if (view && !loggedOut) show(addressedPage());
  hurry();
});
document.addEventListener("visibilitychange", hurry);

for (;;) {
  const start = performance.now();
  hurried = false;
  await poll();
  if (hurried) continue;
  await new Promise((resolve) => {
    wake = () => resolve(undefined);
    if (!loggedOut && !document.hidden) setTimeout(wake, Math.max(INTERVAL_MS, REST_FACTOR * (performance.now() - start)));
  });
}
