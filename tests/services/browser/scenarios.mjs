// What a user does in the web UI. The argument names the scenario.

import assert from "node:assert/strict";
import { appendFileSync, writeFileSync } from "node:fs";
import { sql, submit, token, url, visit } from "./visit.mjs";

const WORDS = `
  CREATE TABLE lines (line TEXT);
  CREATE MATERIALIZED VIEW counts AS SELECT word, count(*) AS n FROM lines, unnest(split(line)) AS t(word) GROUP BY word;
  CREATE DRPC times AS SELECT n FROM counts WHERE word = $args;
  CREATE DRPC scaled(word TEXT, k INT) AS SELECT n * $k AS n FROM counts WHERE word = $word;`;

const named = (page, role, name) => page.getByRole(role, { name, exact: true });
const sees = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
const seesCell = (page, text) => named(page, "cell", text).first().waitFor();
const openTab = (page, name) => named(page.locator(".tabs"), "link", name).click();

async function open(page, topology) {
  await page.goto(`${url}/#token=${token}`);
  await named(page, "link", topology).click();
}

async function run(page, text) {
  await named(page, "textbox", "SQL").fill(text);
  await page.keyboard.press("Control+Enter");
}

const scenarios = {
  async signing_in_keeps_the_token_in_the_tab_alone(page) {
    assert.equal((await page.goto(url)).status(), 401);
    await page.getByLabel("Token").fill("wrong");
    await page.keyboard.press("Enter");
    await sees(page, "[role=alert]", "does not accept");
    await page.getByLabel("Token").fill(token);
    await page.keyboard.press("Enter");
    await sees(page, ".empty", "Nothing is running yet");
    await page.reload();
    await named(page, "button", "Sign out").click();
    await page.getByLabel("Token").waitFor();
    assert.equal(await page.evaluate(() => sessionStorage.length), 0);

    await page.goto(`${url}/#token=${token}`);
    await named(page, "link", "tine").waitFor();
    assert.equal(page.url(), `${url}/`);
    assert.deepEqual(await page.context().storageState(), { cookies: [], origins: [] });
  },

  async the_graph_and_charts_follow_the_input(page) {
    writeFileSync("times.csv", "ts\n");
    await submit(
      "times",
      `CREATE SOURCE s (ts TIMESTAMP, WATERMARK FOR ts AS ts)
         WITH (connector = 'file', path = 'times.csv', follow = true);
       CREATE MATERIALIZED VIEW v AS SELECT window_start, count(*) FROM TUMBLE(s, ts, INTERVAL '1' HOUR) GROUP BY 1;`,
    );
    await open(page, "times");
    await sees(page, ".spout .flow", /^0\/s/);
    await sees(page, ".edge", "fields");
    const feeder = setInterval(() => appendFileSync("times.csv", "2020-05-06 07:08:09\n".repeat(50)), 100).unref();
    await sees(page, ".spout .flow", /^[1-9]/);
    await sees(page, ".chart strong", /^[1-9].*\/s/);
    await sees(page, ".chart strong", "2020-05-06 07:08:09");
    await page.locator(".node", { hasText: "aggregate" }).first().focus();
    await sees(page, ".details", /aggregate.*In[1-9].*State[1-9]/);
    clearInterval(feeder);
    await sees(page, ".spout .flow", /^0\/s/);
    assert.match(await page.evaluate(() => document.activeElement.textContent), /aggregate/);
  },

  async the_console_follows_commits_and_never_repeats_a_write(page) {
    await submit("words", WORDS);
    const add = (line) => sql("words", `INSERT INTO lines VALUES ('${line}')`);
    await open(page, "words");
    await openTab(page, "Console");
    await run(page, "SELECT 1; INSERT INTO lines VALUES ('once')");
    await sees(page, ".results", "1 row written");
    const { txid } = await add("cat");
    await sees(page, ".facts", `Txid${txid}`);
    await run(page, "SELECT word || n, 9007199254740993 FROM counts");
    await seesCell(page, "9007199254740993");
    await add("cat cat");
    await seesCell(page, "cat3");
    await seesCell(page, "once1");

    await run(page, "SELECT * FROM conts");
    await sees(page, ".results .notice", "conts");
    await run(page, "SUBSCRIBE TO counts");
    await seesCell(page, "cat");
    await add("cat");
    await seesCell(page, "-1");

    await named(page, "button", "times drpc").click();
    await page.keyboard.type("dog\n");
    await sees(page, ".results", "0 rows");
    await add("dog dog");
    await seesCell(page, "2");
    await page.getByLabel("Function").selectOption("scaled");
    await named(page, "textbox", "k").fill("21");
    await page.keyboard.press("Enter");
    await seesCell(page, "42");
  },

  async actions_ask_first_and_work_by_keyboard(page) {
    await submit("words", WORDS);
    await open(page, "words");
    await page.locator(".heading").waitFor();
    const ask = (verb) => named(page, "button", `${verb} words`).press("Enter");
    const agree = (verb) => named(page.getByRole("dialog"), "button", verb).press("Enter");
    // A second Enter must not kill.
    await ask("Kill");
    await page.keyboard.press("Enter");
    await ask("Rebalance");
    await page.getByLabel("Workers").fill("3");
    await page.keyboard.press("Enter");
    await sees(page, ".facts", "Workers3");
    await sees(page, ".badge", /^Active/);
    for (const [verb, status] of Object.entries({ Deactivate: /^Inactive/, Activate: /^Active/, Kill: /^Killed/ })) {
      await ask(verb);
      await agree(verb);
      await sees(page, ".badge", status);
    }
    await ask("Purge");
    await agree("Purge");
    await sees(page, ".empty", "Nothing is running yet");
  },

  async a_failing_topology_shows_its_error_and_next_restart(page) {
    writeFileSync("in.csv", "n\n1\n");
    await submit(
      "strict",
      `CREATE SOURCE s (n INT) WITH (connector = 'file', path = 'in.csv', follow = true, on_error = 'fail');
       CREATE MATERIALIZED VIEW v AS SELECT sum(n) FROM s;`,
    );
    await open(page, "strict");
    await sees(page, ".heading .badge", "Active");
    appendFileSync("in.csv", "seven\n");
    await sees(page, ".notice", /has failed. It restarts in \d+s.*seven/);
    await openTab(page, "Logs");
    await page.getByLabel("Search logs").fill("no such words");
    await sees(page, ".empty", "No line matches");
    await page.getByLabel("Search logs").fill("SEVEN");
    await sees(page, "td", "seven");
  },

  async hostile_names_and_data_stay_text(page) {
    const markup = "<img src=x onerror=alert(1)>";
    const topology = `${markup} #?%&+'`;
    writeFileSync("in.csv", `n,t\n1,${markup}\n${markup},\n`);
    await submit(
      topology,
      `CREATE SOURCE s (n INT, t TEXT) WITH (connector = 'file', path = 'in.csv');
       CREATE MATERIALIZED VIEW "${markup}""/" AS SELECT t AS "${markup}" FROM s WHERE t <> '</svg>${markup}x';`,
    );
    const isText = async (selector) => {
      await sees(page, selector, markup);
      assert.equal(await page.locator("img").count(), 0);
    };
    await open(page, topology);
    for (const selector of ["h1", ".owner", ".node"]) await isText(selector);
    await named(page, "button", `Kill ${topology}`).click();
    await isText("dialog");
    await page.keyboard.press("Escape");
    for (const tab of ["Components", "Rejects"]) {
      await openTab(page, tab);
      await sees(page, "[aria-current]", tab);
      await isText("td");
    }
    await page.getByLabel("Search rejects").fill("' OR true --");
    await sees(page, ".empty", "No reject matches");
    await openTab(page, "Console");
    await page.locator(".catalog button", { hasText: markup }).click();
    for (const selector of [".results th", ".results td"]) await isText(selector);
    await run(page, `SELECT '${markup}'::INT`);
    await isText(".notice");
    await named(page.locator(".bar"), "link", "Logs").click();
    await isText("td");
  },

  async a_large_graph_has_no_overlaps_and_fits_a_narrow_window(page) {
    const views = Array.from(
      { length: 12 },
      (_, at) => `CREATE MATERIALIZED VIEW v${at} AS SELECT word, sum(a.n + ${at}) AS n
        FROM counts a JOIN ${at < 3 ? "counts" : `v${at - 3}`} b USING (word) WHERE a.n > ${at} GROUP BY word;`,
    );
    await submit("large", WORDS + views.join("\n"));
    await page.setViewportSize({ width: 380, height: 700 });
    await open(page, "large");
    await page.locator(".node").nth(60).waitFor();
    const boxes = await page.$$eval(".node > rect", (all) => all.map((one) => one.getBoundingClientRect().toJSON()));
    for (const a of boxes) {
      const met = boxes.filter((b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom);
      assert.equal(met.length, 1);
    }
    for (const [tab, content] of Object.entries({ Components: "td", Console: ".catalog button", Overview: ".node" })) {
      await openTab(page, tab);
      await page.locator(content).first().waitFor();
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 380, tab);
    }
  },
};

await visit(scenarios[process.argv[2]]);
