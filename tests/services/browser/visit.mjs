// A browser, and the server that TINE_URL and TINE_TOKEN name.

import assert from "node:assert/strict";
import { createRequire } from "node:module";

export const { TINE_URL: url, TINE_TOKEN: token } = process.env;

export async function post(path, body) {
  const response = await fetch(url + path, { method: "POST", headers: { Authorization: `Bearer ${token}` }, body });
  const text = await response.text();
  assert.equal(response.status, 200, text);
  return JSON.parse(text);
}

export const submit = (name, script) => post(`/api/v1/topology/${encodeURIComponent(name)}/submit`, script);
export const sql = (name, text) => post(`/sql?topology=${encodeURIComponent(name)}`, text);

/** Runs `scenario` on a page. A script error, a broken security policy or a request to another host fails it. */
export async function visit(scenario) {
  const { chromium } = createRequire(import.meta.url)(process.env.TINE_TEST_PLAYWRIGHT);
  const browser = await chromium.launch({
    executablePath: process.env.TINE_TEST_CHROMIUM,
    chromiumSandbox: process.getuid() !== 0,
    args: ["--disable-gpu", "--disable-quic"],
  });
  const page = await browser.newPage();
  page.setDefaultTimeout(60_000);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (message) => {
    if (message.type() === "error" && !message.text().startsWith("Failed to load")) faults.push(message.text());
  });
  page.on("request", (request) => {
    const target = request.url();
    if (new URL(target).origin !== url || target.includes(token)) faults.push(`a request for ${target}`);
  });
  try {
    await scenario(page);
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(faults, await page.locator("body").innerText());
    throw error;
  } finally {
    await browser.close();
  }
}
