// From the login to the deletion of a connector, with markup in every name and value.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { facts, inBrowser, sql } from "./browser.js";

const MARKUP = "<img src=x onerror=alert(1)>";
const CONNECTOR = `it's ${MARKUP} a/b?c#d&e`;
const [TABLE, QUOTED] = [`APP./BIC/A,${MARKUP}`, `APP."/BIC/A,${MARKUP}"`];

sql(`CREATE COLUMN TABLE ${QUOTED} (ID BIGINT PRIMARY KEY, "${MARKUP}" NVARCHAR(99))`);
sql(`INSERT INTO ${QUOTED} VALUES (9007199254740993, 'plain')`);

await inBrowser(async (page, { confirm, inspect, press, see, type }) => {
  async function logIn(user, secret) {
    await type("User", user);
    await type("Password or token", secret);
    await page.keyboard.press("Enter");
  }
  const state = (word) => page.locator(".title", { hasText: new RegExp(`${word}(?! pending)`) }).waitFor();

  await logIn("admin", "wrong");
  await see("The worker does not accept these credentials.");
  await inspect("login");
  await logIn("admin", "pässword");
  await see("There is no connector yet.");

  await press("link", "New connector");
  const hana = new URL(facts.hana);
  await type("name required", CONNECTOR);
  await type("database.hostname required", hana.hostname);
  await type("database.user required", hana.username);
  await type("database.password required", hana.password.slice(0, 3));
  await type("database.port", "many");
  await see("1 problem");
  assert.equal(await page.getByLabel("database.port").getAttribute("aria-invalid"), "true");
  await type("database.port", hana.port);
  await type("table.include.list required", "APP.NONE");
  await type("topic.prefix required", facts.prefix);
  // It would stay if half the password had been tried, or the source asked for its tables.
  await page.getByText("1 problem").waitFor({ state: "detached" });
  await type("database.password required", hana.password);
  await press("button", "Test connection");
  await see("1 problem");
  await type("table.include.list required", " ");
  await type("Search the source", "bic");
  await page.keyboard.press("Enter");
  await press("checkbox", TABLE, "Space");
  assert.equal(await page.getByRole("checkbox").count(), 1);
  await inspect("form");
  const json = JSON.parse(await page.locator("#json").textContent());
  assert.deepEqual([json.name, json["database.password"]], [CONNECTOR, "[hidden]"]);
  const echoed = execFileSync("sh", ["-c", `curl() { printf '%s\\0' "$@"; }; ${await page.locator("#curl").textContent()}`]);
  assert.deepEqual(JSON.parse(echoed.toString().split("\0").at(-2)), json);
  await press("button", "Create");

  await press("link", TABLE);
  await state("Replicating");
  await see("plain");
  sql(`UPDATE ${QUOTED} SET "${MARKUP}" = '${MARKUP}'`);
  await see("Update");
  assert.deepEqual(await page.locator(".comparison tbody :is(th, td)").allTextContents(), [
    ...["ID", "9007199254740993", "9007199254740993"],
    ...[MARKUP, "plain", MARKUP],
  ]);
  assert.equal(await page.locator(".changed").count(), 1);
  await inspect("tail");
  sql(`ALTER TABLE ${QUOTED} ADD (EXTRA INTEGER)`);
  await press("link", "DDL");
  await page.locator("pre", { hasText: /^ALTER TABLE.*EXTRA/ }).waitFor();
  await inspect("ddl");

  await press("button", "Rewind…");
  await page.getByLabel("Time, in").fill("2020-01-02T03:04:05");
  await page.keyboard.press("Enter");
  await page.getByRole("dialog").getByText("earliest").waitFor();
  await page.keyboard.press("Escape");
  await press("button", "Suspend");
  await state("Suspended");
  await press("button", "Resume");
  await state("Replicating");
  await press("button", "Stop…");
  await inspect("question");
  await page.keyboard.press("Enter");
  await page.getByRole("dialog").waitFor({ state: "detached" });
  assert.match(await page.locator("#toast").textContent(), /^(Resume|$)/, "a second Enter cancels");
  await confirm("Stop");
  await state("Stopped");
  sql(`INSERT INTO ${QUOTED} VALUES (1, 'unseen', NULL)`);
  await confirm("Replicate", "Leave out the load, and send only changes from now on");
  await state("Replicating");
  await press("link", "Verification");
  await confirm("Verify");
  await see("Different");
  await page.getByRole("cell", { name: "Missing" }).waitFor();
  await inspect("verification");
  await confirm("Repair");
  await page.locator(".badge.repaired").waitFor();
  await press("link", "Tail");
  await see("unseen");

  await press("link", CONNECTOR);
  await confirm("Begin maintenance");
  await page.getByText("In maintenance: no trigger is left").waitFor();
  await confirm("End maintenance");
  await press("link", "Edit");
  await type("One NAME=VALUE on each line, for transforms, masks and topic groups", "producer.override.linger.ms=7");
  await press("button", "Save");
  await press("link", "Config");
  await page.locator("pre", { hasText: '"producer.override.linger.ms": "7"' }).waitFor();

  await press("button", "Log out");
  await logIn("", "only-reads");
  await press("link", "Tables");
  await press("link", TABLE);
  await see("Only an admin may see rows.");
  assert.deepEqual(await page.getByRole("button").allTextContents(), ["Log out"]);

  await press("button", "Log out");
  await logIn("admin", "pässword");
  await press("link", CONNECTOR);
  await confirm("Delete");
  await confirm("Purge");
  await page.getByText("The deleted connector").waitFor({ state: "detached" });
  await see("There is no connector yet.");
});
