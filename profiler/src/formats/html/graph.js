// Draws the part of the tree that is on the screen.

import { withoutPackage } from "./details.js";
import { CHANGES } from "./difference.js";
import { COLOURS } from "./profile.js";

/** @import { Box } from "./tree.js" */

const ROW_HEIGHT = 18;
const MIN_WIDTH = 0.5;
const MIN_TEXT_WIDTH = 24;
const CHARACTER_WIDTH = 6.2;

/** @typedef {{box: Box, left: number, width: number}} Placed */

export class Graph {
  /**
   * @param {HTMLElement} frame Holds the canvas, and a spacer that gives the rest of the height.
   * @param {Box} root
   */
  constructor(frame, root) {
    this.frame = frame;
    this.canvas = /** @type {HTMLCanvasElement} */ (frame.firstElementChild);
    this.spacer = /** @type {HTMLElement} */ (frame.lastElementChild);
    this.focus = root;
    /** @type {Uint8Array} */
    this.marked = new Uint8Array();
    /** @type {Placed[][]} */
    this.rows = [];
    frame.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.show(this.focus)).observe(frame);
  }

  /** @param {Box} focus Takes the whole width. */
  show(focus) {
    this.focus = focus;
    const width = this.frame.clientWidth;
    const scale = width / focus.samples;
    this.rows = [];
    for (let box = focus.parent; box; box = box.parent) {
      this.rows[box.depth] = [{ box, left: 0, width }];
    }
    /** @type {Placed[]} */
    let row = [{ box: focus, left: 0, width }];
    while (row.length > 0) {
      this.rows.push(row);
      row = row.flatMap(({ box, left }) => {
        const visible = box.children.filter((child) => child.samples * scale >= MIN_WIDTH);
        return visible.map((child) => {
          const placed = { box: child, left, width: child.samples * scale };
          left += placed.width;
          return placed;
        });
      });
    }
    const rest = this.rows.length * ROW_HEIGHT - this.frame.clientHeight;
    this.spacer.style.height = `${Math.max(rest, 0)}px`;
    this.draw();
  }

  draw() {
    const { clientWidth, clientHeight, scrollTop } = this.frame;
    this.canvas.width = clientWidth * devicePixelRatio;
    this.canvas.height = clientHeight * devicePixelRatio;
    const pen = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext("2d"));
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    const style = getComputedStyle(this.frame);
    const colour = (/** @type {string} */ variable) => style.getPropertyValue(variable);
    const fills = new Map(Object.values({ ...COLOURS, ...CHANGES }).map((it) => [it, colour(it)]));
    const [match, ink] = [colour("--match"), colour("--text")];

    const first = Math.floor(scrollTop / ROW_HEIGHT);
    const visible = this.rows.slice(first, first + clientHeight / ROW_HEIGHT + 2).flat();
    for (const { box, left, width } of visible) {
      const top = box.depth * ROW_HEIGHT - scrollTop;
      pen.globalAlpha = box.depth < this.focus.depth ? 0.55 : 1;
      pen.fillStyle = this.marked[box.name] ? match : (fills.get(box.colour) ?? ink);
      pen.fillRect(left, top, width > 2 ? width - 1 : width, ROW_HEIGHT - 1);
      if (width >= MIN_TEXT_WIDTH) {
        pen.fillStyle = ink;
        const text = shortened(box.title, Math.floor((width - 6) / CHARACTER_WIDTH));
        pen.fillText(text, left + 3, top + 13, width - 6);
      }
    }
  }

  /** @param {MouseEvent} event */
  boxAt({ offsetX, offsetY }) {
    const row = this.rows[Math.floor((offsetY + this.frame.scrollTop) / ROW_HEIGHT)];
    return row?.find(({ left, width }) => left <= offsetX && offsetX < left + width)?.box;
  }
}

/**
 * The package goes first, since it says the least.
 * @param {string} name
 * @param {number} room
 */
function shortened(name, room) {
  const short = name.length > room ? withoutPackage(name) : name;
  return short.length > room ? `${short.slice(0, room - 1)}…` : short;
}
