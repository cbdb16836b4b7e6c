// Opens the console in Chromium, and works it with the keyboard alone.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

const MOST_TABS = 200;

export const facts = JSON.parse(process.argv[2]);

export const sql = (statement) => execFileSync(facts.spile, ["sql", facts.hana, statement]);

/** Fails if a script throws, the page breaks its policy, or it asks anything but the worker. */
export async function inBrowser(scenario) {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath });
  const page = await browser.newPage({ viewport: { width: 1200, height: 800 } });
  const faults = [];
  page.setDefaultTimeout(45_000);
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (line) => line.type() === "error" && !line.text().startsWith("Failed to load") && faults.push(line.text()));
  page.on("request", (request) => request.url().startsWith(facts.url) || faults.push(request.url()));
  const user = actOn(page);
  try {
    const response = await page.goto(`${facts.url}/ui`);
    assert.match(response.headers()["content-security-policy"], /^default-src 'none'/);
    await scenario(page, user);
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(faults, await page.locator("body").innerText());
    throw error;
  } finally {
    await browser.close();
  }
}

function actOn(page) {
  /** Presses Tab, or Shift and Tab, until the focus is there. */
  async function reach(locator) {
    await locator.waitFor();
    for (let presses = 0; presses < MOST_TABS; presses++) {
      const key = await locator.evaluate((target) => {
        const order = target.compareDocumentPosition(document.activeElement);
        return order && (order & Node.DOCUMENT_POSITION_FOLLOWING ? "Shift+Tab" : "Tab");
      });
      if (!key) return;
      await page.keyboard.press(key);
    }
    assert.fail(`The keyboard does not reach ${locator}`);
  }

  async function press(role, name, key = "Enter") {
    await reach(page.getByRole(role, { name, exact: true }).last());
    await page.keyboard.press(key);
  }

  return {
    press,
    see: (text) => page.getByText(text, { exact: true }).filter({ visible: true }).first().waitFor(),
    async type(label, text) {
      await reach(page.getByLabel(label, { exact: true }));
      await page.keyboard.press("Control+A");
      await page.keyboard.insertText(text);
    },
    async confirm(verb, choice) {
      await press("button", `${verb}…`);
      if (choice) await press("checkbox", choice, "Space");
      await press("button", verb);
      await page.getByRole("dialog").waitFor({ state: "detached" });
    },
    /** Nothing may stick out, wide or narrow, and no markup may have become an element. */
    async inspect(name) {
      for (const width of [360, 1200]) {
        await page.setViewportSize({ width, height: 800 });
        await page.screenshot({ path: `${facts.screenshots}/console-${name}-${width}.png` });
        assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width, name);
      }
      assert.equal(await page.locator("main img, dialog img, #toast img").count(), 0, name);
    },
  };
}
