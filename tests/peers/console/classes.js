// Creates a connector for CDS views, the log and ODP in the form, and sees a row of each.

import assert from "node:assert/strict";
import { facts, inBrowser } from "./browser.js";

const hana = new URL(facts.hana);

await inBrowser(async (page, { inspect, press, see, type }) => {
  async function begin(name) {
    await press("link", "Spile");
    await press("link", "New connector");
    await type("name required", name);
    await type("topic.prefix required", `${facts.prefix}-${name}`);
    await type("database.hostname required", hana.hostname);
    await type("database.port", hana.port);
    await type("database.user required", hana.username);
    await type("database.password required", hana.password);
  }
  async function choose(connectorClass) {
    await page.getByLabel("connector.class").selectOption(connectorClass);
    await page.locator("#json", { hasText: connectorClass }).waitFor();
  }
  async function pick(words, name) {
    await type("Search the source", words);
    await page.keyboard.press("Enter");
    await press("checkbox", name, "Space");
  }
  async function create(table, column) {
    await press("button", "Create");
    await press("link", table);
    await page.locator(".title", { hasText: /Replicating(?! pending)/ }).waitFor();
    await page.getByRole("rowheader", { name: column, exact: true }).waitFor();
  }

  await begin("views");
  // The form of a class that was only passed on the way arrives last, and must not show.
  let hold;
  const held = new Promise((resolve) => (hold = resolve));
  await page.route(/SapOdpConnector\/config\/validate/, hold, { times: 1 });
  await page.getByLabel("connector.class").selectOption("SapOdpConnector");
  const late = await held;
  await choose("SapCdsConnector");
  await late.continue();
  await (await late.request().response()).finished();
  await pick("supplier", "SAPHANADB.ZI_SUPPLIER");
  assert.equal(await page.getByLabel("database.port").inputValue(), hana.port);
  await press("button", "Create");
  await see("1 problem");
  await page.locator("[id='setting-abap.clients']:focus").waitFor();
  assert.doesNotMatch(await page.locator("form").textContent(), /\]\(/, "a link of the manual shows raw");
  await inspect("cds");
  await type("abap.clients", "100");
  await create("SAPHANADB.ZI_SUPPLIER", "STREET");

  await begin("swept");
  await choose("HanaLogConnector");
  await pick("lfa1", "SAPHANADB.LFA1");
  await type("One NAME=VALUE on each line, for transforms, masks and topic groups", "log.source=none");
  await create("SAPHANADB.LFA1", "ORT01");

  await begin("odp");
  await choose("SapOdpConnector");
  await type("odp.url required", facts.gateway);
  await type("odp.client", "100");
  await type("odp.user", hana.username);
  await type("odp.password", hana.password);
  await pick("salesitem", "ZSPILE_SRV.FactsOfZSALESITEM");
  await press("button", "Test connection");
  await see("The source answers, and the config has no problem.");
  await inspect("odp");
  await create("ZSPILE_SRV.FactsOfZSALESITEM", "NetAmount");
});
