// Opens a page in a real browser, and operates it as a person would.

import assert from "node:assert/strict";
import puppeteer from "puppeteer-core";

const ROW_HEIGHT = 18;
const FIRST_ROW = 6;
export const FOLDER = process.env.JPROF_TEST_PAGES;

export function launch() {
  const executablePath = process.env.JPROF_TEST_BROWSER;
  if (executablePath.includes("firefox"))
    return puppeteer.launch({ browser: "firefox", executablePath });
  const args = process.getuid() === 0 ? ["--no-sandbox"] : [];
  return puppeteer.launch({ executablePath, args, ignoreDefaultArgs: ["--hide-scrollbars"] });
}

export class Page {
  /** Loads a page. The test `t` fails on any error, console message, dialog or network request. */
  static async load(browser, t, name, state = {}, width = 1400) {
    const tab = await browser.newPage();
    await tab.setViewport({ width, height: 1000 });
    const problems = [];
    tab.on("pageerror", (error) => problems.push(error));
    tab.on("console", (message) => problems.push(message.text()));
    tab.on("dialog", (dialog) => problems.push(dialog.message()) && dialog.dismiss());
    tab.on("request", (it) => /^(file|data|blob):/.test(it.url()) || problems.push(it.url()));
    t.after(async () => {
      await tab.close();
      assert.deepEqual(problems, []);
    });
    await tab.goto(`file://${FOLDER}/${name}.html#${new URLSearchParams(state)}`);
    return new Page(tab, problems);
  }

  /** Loads a page, and waits until it has unpacked its data and is shown. */
  static async open(...openArguments) {
    const page = await Page.load(...openArguments);
    await page.waitFor("#page");
    return page;
  }

  constructor(tab, problems) {
    this.tab = tab;
    this.problems = problems;
  }

  async waitFor(selector, pattern = /(?:)/) {
    await this.tab.waitForFunction(
      (selector, source) => {
        const found = document.querySelector(selector);
        return found?.checkVisibility() && new RegExp(source).test(found.textContent);
      },
      {},
      selector,
      pattern.source,
    );
  }

  text(selector) {
    return this.tab.$eval(selector, (it) => it.textContent);
  }

  texts(selector) {
    return this.tab.$$eval(selector, (all) =>
      all.filter((it) => it.checkVisibility()).map((it) => it.textContent),
    );
  }

  isShown(selector) {
    return this.tab.$eval(selector, (it) => it.checkVisibility());
  }

  async state() {
    return Object.fromEntries(
      new URLSearchParams(await this.tab.evaluate(() => location.hash.slice(1))),
    );
  }

  /** Returns the first visible button whose text begins with `text`. */
  async button(text, within = "body") {
    const button = await this.tab.evaluateHandle(
      (text, within) =>
        [...document.querySelectorAll(`${within} button`)].find(
          (it) => it.checkVisibility() && it.textContent.startsWith(text),
        ),
      text,
      within,
    );
    assert.ok(button.asElement(), `no button ${text}`);
    return button;
  }

  async click(text, within) {
    await (await this.button(text, within)).click();
  }

  /** Puts a text into the search box at once, as pasting does. */
  paste(text) {
    return this.tab.$eval(
      "#search",
      (it, text) => {
        it.focus();
        it.select();
        document.execCommand("insertText", false, text);
      },
      text,
    );
  }

  goBack() {
    return this.tab.evaluate(
      () => new Promise((done) => [addEventListener("popstate", () => done()), history.back()]),
    );
  }

  /** Returns the id of the element with the focus, or its text if it has none. */
  focused() {
    return this.tab.evaluate(() => document.activeElement.id || document.activeElement.textContent);
  }

  /** Returns the text of the selected tab. */
  view() {
    return this.text('#views [aria-pressed="true"]');
  }

  /** Returns the number that the heading begins with, such as that of the listed requests. */
  async count() {
    return Number((await this.text("#heading strong")).replace(/\D/g, ""));
  }

  async type(selector, text) {
    await this.tab.$eval(selector, (it) => [it.focus(), it.select()].length);
    await this.tab.keyboard.type(text);
  }

  async press(...keys) {
    for (const key of keys) await this.tab.keyboard.press(key);
  }

  /** Returns the exact total of the selection, in nanoseconds or bytes. */
  total() {
    return this.tab.$eval("#total", (it) => Number(it.title.replace(/\D/g, "")));
  }

  async showAll(table = "#methods") {
    while ((await this.text(`${table} caption`)).includes("Show more"))
      await this.click("Show more", table);
  }

  /**
   * Returns each row of a table, with its full name, the name that is shown, and its four figures.
   */
  table(id = "methods") {
    return this.tab.$$eval(`#${id} tbody tr`, (rows) =>
      rows.map(({ cells }) => ({
        name: cells[4].firstChild.title,
        shown: cells[4].textContent,
        figures: [...cells].slice(0, 4).map((it) => it.textContent),
        self: Number.parseFloat(cells[1].textContent.replace(">", "")) || 0,
        total: Number.parseFloat(cells[3].textContent.replace(">", "")) || 0,
      })),
    );
  }

  /**
   * Returns the screen position of a point in an element, given as fractions of its width and
   * height.
   */
  async place(selector, across, down = 0.5) {
    const { x, y, width, height } = await (await this.tab.$(selector)).boundingBox();
    return [x + across * width, y + down * height];
  }

  async placeInGraph(row, across) {
    const [x, top] = await this.place("#graph canvas", across, 0);
    const scrolled = await this.tab.$eval("#graph", (it) => it.scrollTop);
    return [x, top + FIRST_ROW + (row + 0.5) * ROW_HEIGHT - scrolled];
  }

  async tooltipAt(place) {
    await this.tab.mouse.move(...place);
    return this.texts("#tooltip div");
  }

  async hover(row, across = 0.004) {
    return this.tooltipAt(await this.placeInGraph(row, across));
  }

  /** Returns the name and the figures of the box that has the keyboard's focus. */
  async cursor() {
    const [name, figures] = await this.texts("#cursor span");
    return { name, figures, share: Number(figures.match(/([\d.]+)%/)[1]) };
  }

  /** Moves the focus to the row below or above, and then along that row until it is on `name`. */
  async stepTo(name, key = "ArrowDown") {
    await this.tab.focus("#graph");
    await this.press(key);
    for (let tries = 0; (await this.cursor()).name !== name; tries++) {
      assert.ok(tries < 30, `no ${name}`);
      await this.press("ArrowRight");
    }
    return this.cursor();
  }

  /**
   * Moves the focus down through the widest boxes until it is on `name`, and returns how many rows
   * that took.
   */
  async descendTo(name) {
    await this.tab.focus("#graph");
    for (let row = 0; row < 60; row++) {
      if ((await this.cursor()).name === name) return row;
      await this.press("ArrowDown");
    }
    assert.fail(`no ${name}`);
  }

  /** Returns the colour that a canvas has at a position on the screen. */
  colourAt([x, y]) {
    return this.tab.evaluate(
      (x, y) => {
        const canvas = document.elementFromPoint(x, y);
        const { left, top } = canvas.getBoundingClientRect();
        // Chromium warns about repeated reads from one canvas, so the pixel is read from a copy.
        const copy = new OffscreenCanvas(1, 1).getContext("2d");
        copy.drawImage(canvas, Math.round(left - x), Math.round(top - y));
        return `rgb(${copy.getImageData(0, 0, 1, 1).data.slice(0, 3).join(", ")})`;
      },
      x,
      y,
    );
  }

  /** Returns the colour of a CSS variable, in the same notation as `colourAt`. */
  colour(variable) {
    return this.tab.evaluate((variable) => {
      const probe = document.body.appendChild(document.createElement("i"));
      probe.style.color = `var(${variable})`;
      const { color } = getComputedStyle(probe);
      probe.remove();
      return color;
    }, variable);
  }

  async drag(selector, from, to) {
    await this.tab.mouse.move(...(await this.place(selector, from)));
    await this.tab.mouse.down();
    await this.tab.mouse.move(...(await this.place(selector, to)), { steps: 3 });
    await this.tab.mouse.up();
  }
}
