// Fills the tables beside the graph, which list the top methods and the hot lines of one method.

import { byId, element, fieldById, link, setPressed } from "./dom.js";
import { changeDetector } from "./memo.js";
import { CHANGE_STYLES } from "./palette.js";
import { formatInteger, formatNumber, formatShare } from "./text.js";

/**
 * @import { Content } from "./dom.js"
 * @import { Times } from "./methods.js"
 * @import { Navigator } from "./navigation.js"
 * @import { Scene } from "./scene.js"
 * @import { Measure } from "./stacks.js"
 */

const FIRST_ROWS = 100;
/**
 * A stack of an allocation or a lock ends in a class, so the table can have those too.
 * @type {Record<string, [singular: string, plural: string]>}
 */
const NOUNS = {
  methods: ["method", "methods"],
  classes: ["class", "classes"],
  both: ["method or class", "methods and classes"],
};

/**
 * Fills a table with its first rows, and adds a link that shows more.
 * @template Item
 * @param {HTMLElement} table
 * @param {Item[]} items
 * @param {[singular: string, plural: string]} nouns
 * @param {(item: Item) => HTMLElement} rowOf
 */
export function fillTable(table, items, nouns, rowOf) {
  const [body, foot] = /** @type {HTMLElement[]} */ ([
    table.querySelector("tbody"),
    table.querySelector("caption"),
  ]);
  const showMore = () => {
    const shown = body.childElementCount;
    body.append(...items.slice(shown, shown + Math.max(FIRST_ROWS, shown)).map(rowOf));
    const isAll = body.childElementCount === items.length;
    const all = `${formatInteger(items.length)} ${nouns[Number(items.length !== 1)]}`;
    // The link is about to be replaced, so the first new row takes the focus.
    if (foot.contains(document.activeElement))
      body.children[shown]?.querySelector("button")?.focus();
    foot.replaceChildren(
      ...(isAll
        ? [all]
        : [`${formatInteger(body.childElementCount)} of ${all}. `, link("Show more", showMore)]),
    );
  };
  body.replaceChildren();
  showMore();
}

export class TableView {
  /**
   * @param {Scene} scene
   * @param {Navigator} navigator
   */
  constructor(scene, navigator) {
    this.scene = scene;
    this.navigator = navigator;
    this.hasNewMethods = changeDetector();
    this.hasNewLines = changeDetector();
    byId("by-self").onclick = () => scene.store.change({ order: "" });
    byId("by-total").onclick = () => scene.store.change({ order: "total" });
    byId("frames").onchange = () => scene.store.change({ frames: fieldById("frames").value });
    byId("application-frames").hidden = scene.recording.data.applicationNames.length === 0;
  }

  render() {
    const { view, state, found, showsGraph, event } = this.scene;
    const order = state.order === "total" ? "total" : "self";
    byId("tables").hidden = !showsGraph || state.table === "hidden";
    if (byId("tables").hidden) return;
    fieldById("frames").value = this.scene.listedFrames ? state.frames : "";
    byId("frames").classList.toggle("set", this.scene.listedFrames !== undefined);
    const unit = event.data.difference?.unit;
    byId("table-unit").textContent = unit ? `Changes are in ${unit}.` : "";
    setPressed(byId("by-self"), order === "self");
    setPressed(byId("by-total"), order === "total");
    if (this.hasNewMethods(this.scene.methods, order, found.matchMask)) this.fillMethods(order);
    const lines = view === "method" ? this.scene.lines : undefined;
    byId("lines").hidden = !lines?.times.length;
    if (this.hasNewLines(lines) && lines) {
      const placeOf = (/** @type {number} */ key) =>
        element("span", { title: lines.places[key] }, lines.places[key].replace(/.*\//, ""));
      fillTable(byId("lines"), this.ranked(lines.times, "total"), ["line", "lines"], (it) =>
        this.row(it, placeOf(it.key)),
      );
    }
  }

  /** @param {"self" | "total"} order */
  fillMethods(order) {
    const { recording, found, focus } = this.scene;
    const { stacks } = recording;
    const methods = found.matchMask ? this.scene.matchingMethods : this.scene.methods;
    const classCount = methods.filter(({ key }) => stacks.isClass(key)).length;
    const nouns =
      NOUNS[classCount === 0 ? "methods" : classCount < methods.length ? "both" : "classes"];
    const relation = focus.tree.goesToCallers ? "on stacks with" : "in";
    const scope = [
      nouns[1][0].toUpperCase() + nouns[1].slice(1),
      found.matchMask && "that match",
      focus.parent && `${relation} ${stacks.shortName(focus.name)}`,
    ];
    byId("scope").textContent = byId("scope").title = scope.filter(Boolean).join(" ");
    fillTable(byId("methods"), this.ranked(methods, order), nouns, (times) => {
      const method = stacks.names[times.key];
      const name = link(stacks.shortName(times.key), () => this.navigator.showMethod(method));
      name.title = method;
      return this.row(times, name);
    });
    byId("tables").scrollTop = 0;
  }

  /**
   * Sorts the rows, the largest first. In a difference, changes that noise or lost samples can
   * explain come last.
   * @param {Times[]} all
   * @param {"self" | "total"} order
   */
  ranked(all, order) {
    const { event } = this.scene;
    const rank = (/** @type {Measure} */ measure) => {
      if (!event.data.difference) return measure.amount;
      const size = Math.abs(measure.change);
      const { margin, isChange } = event.compare(measure);
      // On a busy CPU, the other methods lose what one method gains, so the rise is the likelier
      // cause. It therefore ranks above any fall that is not clearly larger.
      return isChange ? size + (measure.change > 0 ? margin : 0) : -1 / size;
    };
    const other = order === "self" ? "total" : "self";
    const ranks = all.map((times) => ({
      times,
      first: rank(times[order]),
      second: rank(times[other]),
    }));
    return ranks.sort((a, b) => b.first - a.first || b.second - a.second).map((it) => it.times);
  }

  /**
   * @param {Times} times
   * @param {Content} name
   */
  row({ self, total }, name) {
    return element(
      "tr",
      {},
      ...this.cells(self),
      ...this.cells(total),
      element("td", { className: "name" }, name),
    );
  }

  /** @param {Measure} measure */
  cells(measure) {
    const { event, selection } = this.scene;
    if (measure.amount === 0) return [element("td", {}), element("td", {})];
    if (event.data.difference) {
      const { before, after, signed, relative, direction, isChange } = event.compare(measure);
      const title = `${formatNumber(before)} → ${event.format(after)}, ${direction}`;
      const [, sign] = CHANGE_STYLES[direction];
      const className = isChange ? direction : "no-change";
      return [signed, isChange ? `${sign} ${relative}` : sign].map((text) =>
        element("td", { title, className }, text),
      );
    }
    const share = element(
      "td",
      { className: "share" },
      formatShare(measure.amount, selection.weight),
    );
    share.style.setProperty("--share", `${(100 * measure.amount) / selection.weight}%`);
    return [
      element("td", { title: event.formatExact(measure.amount) }, event.format(measure.amount)),
      share,
    ];
  }
}
