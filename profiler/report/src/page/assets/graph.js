// Paints the visible rows of the flame graph, and handles the pointer and the keys in it.

import { describeBox, styleOf } from "./details.js";
import { byId, element, hideTooltip, resetCanvas, showTooltip } from "./dom.js";
import { Layout } from "./layout.js";
import { changeDetector } from "./memo.js";
import { CHANGE_STYLES, KIND_STYLES } from "./palette.js";

/**
 * @import { Box } from "./boxes.js"
 * @import { BoxStyle } from "./details.js"
 * @import { Placed } from "./layout.js"
 * @import { Navigator } from "./navigation.js"
 * @import { Scene } from "./scene.js"
 */

const ROW_HEIGHT = 18;
const MIN_TEXT_WIDTH = 22;
const TEXT_MARGIN = 4;
const MIN_MATCH_WIDTH = 3;
/**
 * The height of the strip at the top, which marks matches even if they are scrolled out of sight.
 */
const STRIP_HEIGHT = 6;
/** @type {Record<string, [across: number, down: number]>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class GraphView {
  /**
   * @param {Scene} scene
   * @param {Navigator} navigator
   */
  constructor(scene, navigator) {
    this.scene = scene;
    this.navigator = navigator;
    this.frame = byId("graph");
    this.canvas = /** @type {HTMLCanvasElement} */ (this.frame.firstElementChild);
    this.spacer = /** @type {HTMLElement} */ (this.frame.lastElementChild);
    /** @type {Layout | undefined} It is made when the graph is first shown. */
    this.layout = undefined;
    /** @type {ReturnType<Layout["matches"]>} */
    this.matches = [];
    /**
     * The box that has the keyboard's focus.
     * @type {Placed | undefined}
     */
    this.cursor = undefined;
    /** @type {WeakMap<Box, BoxStyle>} */
    this.styles = new WeakMap();
    this.hasNewLayout = changeDetector();
    this.hasNewPlace = changeDetector();
    this.hasNewMatches = changeDetector();
    this.frame.onscroll = () => this.paint();
    new ResizeObserver(() => this.render()).observe(this.frame);
    this.listenToPointer();
    this.frame.onkeydown = (event) => this.handleKey(event);
    this.frame.onfocus = () => this.frame.matches(":focus-visible") && this.moveCursor(this.cursor);
    this.frame.onblur = () => this.paint();
  }

  render() {
    const { scene, frame } = this;
    if (!scene.showsGraph) return;
    const [callers, focus] =
      scene.view === "method" ? scene.callersAndCallees : [undefined, scene.focus];
    if (this.hasNewLayout(focus, frame.clientWidth, frame.clientHeight) || !this.layout) {
      this.layout = new Layout(focus, callers, frame.clientWidth);
      this.cursor = this.layout.rows[this.layout.focusRow]?.[0];
      this.spacer.style.height = `${Math.max(STRIP_HEIGHT + this.layout.rows.length * ROW_HEIGHT - frame.clientHeight, 0)}px`;
      this.describeCursor();
    }
    if (this.hasNewPlace(scene.view, scene.event, focus.address, focus.name, callers))
      this.scrollToRow(this.layout.focusRow);
    const { matchMask } = scene.found;
    const { matched } = scene;
    if (this.hasNewMatches(this.layout, matched)) {
      this.matches =
        matchMask && matched && !callers ? this.layout.matches(matchMask, matched.amount) : [];
    }
    this.paint();
    this.renderLegend();
  }

  /** @param {number} row */
  scrollToRow(row) {
    const { frame } = this;
    const top = row * ROW_HEIGHT;
    const isInSight = top >= frame.scrollTop && top < frame.scrollTop + frame.clientHeight / 2;
    if (this.scene.view === "method") frame.scrollTop = top - frame.clientHeight / 2;
    else if (!isInSight) frame.scrollTop = top - 3 * ROW_HEIGHT;
  }

  /** @param {Box} box */
  style(box) {
    const style =
      this.styles.get(box) ?? styleOf(box, this.scene.event, this.scene.selection.weight);
    this.styles.set(box, style);
    return style;
  }

  renderLegend() {
    const { stacks } = this.scene.recording;
    const kinds = new Set(stacks.frames.map((frame) => frame[3]));
    const { difference } = this.scene.event.data;
    const hasLoss = difference?.uncertainty.lostFall || difference?.uncertainty.lostRise;
    const styles = difference
      ? Object.entries(CHANGE_STYLES)
          .filter(([, [, sign]]) => hasLoss || sign !== "?")
          .map(([direction, [colour, sign]]) => [`${sign} ${direction}`, colour])
      : Object.entries(KIND_STYLES)
          .filter(
            ([kind]) => kinds.has(kind) && !["marker", "thread", "native method"].includes(kind),
          )
          .map(([kind, [colour]]) => [kind, colour]);
    const entries = styles.map(([title, colour]) => {
      const entry = element("li", {}, title);
      entry.style.background = `var(${colour})`;
      return entry;
    });
    byId("legend").replaceChildren(...entries);
  }

  paint() {
    if (!this.layout || !this.scene.showsGraph) return;
    const { clientWidth, clientHeight, scrollTop } = this.frame;
    const { palette, found, view } = this.scene;
    const ctx = resetCanvas(this.canvas, clientWidth, clientHeight);
    const first = Math.floor(scrollTop / ROW_HEIGHT);
    const visible = this.layout.rows.slice(first, first + clientHeight / ROW_HEIGHT + 2).flat();
    /** @type {(place: {row: number, left: number, width: number}, least?: number) => [number, number, number, number]} */
    const area = ({ row, left, width }, least = 0) => [
      Math.min(left, clientWidth - least),
      STRIP_HEIGHT + row * ROW_HEIGHT - scrollTop,
      Math.max(width > 2 ? width - 1 : width, least),
      ROW_HEIGHT - 1,
    ];
    for (const placed of visible) {
      const isMatch = found.matchMask?.[placed.box.name];
      ctx.globalAlpha = isMatch || !(found.matchMask || placed.isAboveFocus) ? 1 : 0.45;
      ctx.fillStyle = palette.colour(isMatch ? "--match" : this.style(placed.box).colour);
      ctx.fillRect(...area(placed));
    }
    ctx.globalAlpha = 1;
    ctx.fillStyle = palette.colour("--match-edge");
    for (const match of this.matches) {
      const [left, top, width, height] = area(match, MIN_MATCH_WIDTH);
      if (match.width < MIN_MATCH_WIDTH) ctx.fillRect(left, top, width, height);
      else ctx.fillRect(left, top + height - 2, width, 2);
    }
    ctx.fillStyle = ctx.strokeStyle = palette.colour("--text");
    for (const placed of visible) {
      if (placed.width >= MIN_TEXT_WIDTH) this.label(ctx, placed.box, area(placed));
    }
    const isOutlined = view === "method" || this.frame.matches(":focus-visible");
    if (this.cursor && isOutlined) {
      const [left, top, width, height] = area(this.cursor, MIN_MATCH_WIDTH);
      ctx.lineWidth = 2;
      ctx.strokeRect(left + 1, top + 1, width - 2, height - 2);
    }
    ctx.clearRect(0, 0, clientWidth, STRIP_HEIGHT);
    ctx.fillStyle = palette.colour("--match-edge");
    for (const [left, , width] of this.matches.map((match) => area(match, MIN_MATCH_WIDTH))) {
      ctx.fillRect(left, 1, width, STRIP_HEIGHT - 2);
    }
  }

  /**
   * Writes a box's name and figures in it. Where room is short, the package is dropped first, since
   * it says the least. The figures go next, and then the class.
   * @param {CanvasRenderingContext2D} ctx
   * @param {Box} box
   * @param {number[]} area
   */
  label(ctx, box, [left, top, width, height]) {
    const widthOf = (/** @type {string} */ text) => ctx.measureText(text).width;
    const { sign } = this.style(box);
    const room = Math.max(width - 2 * TEXT_MARGIN - widthOf(sign), 1);
    const short = this.scene.recording.stacks.shortName(box.name);
    const shortWidth = widthOf(short);
    const figures =
      this.style(box).figures.find((it) => shortWidth + widthOf(it) + 12 <= room) ?? "";
    let name = widthOf(box.title) + widthOf(figures) + 12 <= room ? box.title : short;
    if (shortWidth > room) name = this.scene.recording.stacks.shortestName(box.name);
    const tooWide = widthOf(name) / room;
    if (tooWide > 1) name = `${name.slice(0, Math.max(name.length / tooWide - 2, 1))}…`;
    const middle = top + height / 2 + 0.5;
    ctx.textAlign = "left";
    ctx.fillText(sign + name, left + TEXT_MARGIN, middle, width - 2 * TEXT_MARGIN);
    ctx.textAlign = "right";
    ctx.globalAlpha = 0.8;
    ctx.fillText(figures, left + width - TEXT_MARGIN, middle);
    ctx.globalAlpha = 1;
  }

  /** @param {Box} box */
  describe(box) {
    return describeBox(box, this.scene.event, this.scene.selfProfile.amount);
  }

  describeCursor() {
    const lines = this.cursor ? this.describe(this.cursor.box) : [];
    byId("cursor").replaceChildren(
      ...lines.slice(0, 4).map((line) => element("span", { title: line }, line)),
    );
  }

  /** @param {Placed | undefined} placed */
  moveCursor(placed) {
    if (!placed) return;
    const { frame } = this;
    const top = placed.row * ROW_HEIGHT;
    frame.scrollTop = Math.min(
      Math.max(frame.scrollTop, STRIP_HEIGHT + top + ROW_HEIGHT - frame.clientHeight),
      top,
    );
    this.cursor = placed;
    this.describeCursor();
    this.paint();
  }

  /**
   * Zooms to a box, or shows the callers and callees of its method.
   * @param {Box} box
   * @param {boolean} wantsMethod
   */
  choose(box, wantsMethod) {
    const { store, view } = this.scene;
    hideTooltip();
    if (wantsMethod || view === "method") this.navigator.showMethod(box.title);
    else store.change({ zoom: box.address });
  }

  /** @param {KeyboardEvent} event */
  handleKey(event) {
    if (!this.cursor || event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key in ARROWS)
      this.moveCursor(this.layout?.beside(this.cursor, ...ARROWS[event.key]));
    else if (event.key === "Enter") this.choose(this.cursor.box, event.shiftKey);
    else return;
    event.preventDefault();
  }

  listenToPointer() {
    const under = (/** @type {MouseEvent} */ { offsetX, offsetY }) =>
      this.layout?.at(
        Math.floor((offsetY - STRIP_HEIGHT + this.frame.scrollTop) / ROW_HEIGHT),
        offsetX,
      )?.box;
    this.canvas.onclick = (event) => {
      const box = under(event);
      if (box) this.choose(box, event.shiftKey || event.altKey);
    };
    this.canvas.onmouseleave = hideTooltip;
    this.canvas.onmousemove = (event) => {
      const box = under(event);
      this.canvas.style.cursor = box ? "pointer" : "";
      showTooltip(event, box ? this.describe(box) : []);
    };
  }
}
