// A connector of 2,000 tables, and one with a running load and a table in trouble.

import assert from "node:assert/strict";
import { inBrowser } from "./browser.js";

await inBrowser(async (page, { inspect, press, see, type }) => {
  await see("2,000");
  await see("1 in trouble");
  await page.locator(".throughput strong", { hasText: /^[1-9]/ }).waitFor();
  await inspect("cluster");

  await press("link", "many");
  await see("Page 1 of 40");
  assert.equal(await page.locator("tbody tr").count(), 50);
  assert.equal(await page.getByRole("button", { name: "Resume" }).count(), 1);
  await inspect("many");
  await press("button", "Next");
  await see("MANY.T0050");
  // The focus outlasts polls.
  for (let polls = 0; polls < 2; polls++) await page.waitForResponse(/many\/maintenance/);
  await page.keyboard.press("Enter");
  await see("Page 3 of 40");
  await type("Filter by name", "t199");
  await see("10 tables");
  await press("button", "Stop…");
  await see("Stop: 10 tables");
  await page.keyboard.press("Escape");

  await press("link", "Cluster");
  await press("link", "c");
  await see("Loading");
  await inspect("connector");
  await press("link", "APP.SLOW");
  await page.locator(".chunks .reading").first().waitFor();
  await inspect("load");
  await press("link", "c");
  await press("link", "APP.BROKEN");
  await page.locator(".notice pre", { hasText: "TRIGGER" }).waitFor();
  await inspect("trouble");

  await page.context().setOffline(true);
  await page.getByText("The worker does not answer.").waitFor();
  await page.context().setOffline(false);
  await page.getByText("The worker does not answer.").waitFor({ state: "detached" });
});
