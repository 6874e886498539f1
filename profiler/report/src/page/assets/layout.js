// Places the boxes of a flame graph in rows.

/**
 * @import { Box } from "./boxes.js"
 * @import { Weights } from "./stacks.js"
 * @typedef {{box: Box, row: number, left: number, width: number, isAboveFocus?: boolean}} Placed
 */

const MIN_WIDTH = 0.5;

/**
 * Returns the row of a box and the rows of its descendants, without the boxes that are too narrow
 * to see.
 * @param {Box} first
 * @param {number} width
 */
function rowsFrom(first, width) {
  const scale = width / first.amount;
  /** @type {Omit<Placed, "row">[][]} */
  const rows = [];
  for (let row = first.amount > 0 ? [{ box: first, left: 0, width }] : []; row.length > 0; ) {
    rows.push(row);
    const next = [];
    for (let { box, left } of row) {
      for (const child of box.children) {
        if (child.amount * scale < MIN_WIDTH) break;
        next.push({ box: child, left, width: child.amount * scale });
        left += child.amount * scale;
      }
    }
    row = next;
  }
  return rows;
}

export class Layout {
  /**
   * @param {Box} focus The box that takes the whole width.
   * @param {Box | undefined} callers The tree of the focus's callers. If it is given, it goes above
   * the focus in place of the path from the root.
   * @param {number} width
   */
  constructor(focus, callers, width) {
    const path = focus.path.map((box) => [
      { box: box.parent ?? box, left: 0, width, isAboveFocus: true },
    ]);
    const above = callers ? rowsFrom(callers, width).slice(1).reverse() : path;
    this.focus = focus;
    this.focusRow = above.length;
    /** @type {Placed[][]} */
    this.rows = [...above, ...rowsFrom(focus, width)].map((boxes, row) =>
      boxes.map((it) => ({ ...it, row })),
    );
  }

  /**
   * @param {number} row
   * @param {number} x
   */
  at(row, x) {
    return this.rows[row]?.find(({ left, width }) => left <= x && x < left + width);
  }

  /**
   * Returns the box to which an arrow key leads, if there is one.
   * @param {Placed} from
   * @param {number} across
   * @param {number} down
   */
  beside(from, across, down) {
    const row = this.rows[from.row];
    if (across) return row[row.indexOf(from) + across];
    return this.at(from.row + down, from.left + MIN_WIDTH / 2);
  }

  /**
   * Returns the places of the matches in the focus and below it. The children of a box that are too
   * narrow to be placed share one place of no width, if any of them contains a match.
   * @param {Uint8Array} matchMask Says for each name whether it matches.
   * @param {Weights} matched The weights of the stacks that have a match.
   */
  matches(matchMask, matched) {
    /** @type {{row: number, left: number, width: number}[]} */
    const found = [];
    /** @type {Set<Box | undefined>} */
    const withinMatch = new Set(
      this.focus.path.some((box) => matchMask[box.name]) ? [this.focus.parent] : [],
    );
    for (const { box, row, left, width } of this.rows.slice(this.focusRow).flat()) {
      if (matchMask[box.name]) found.push({ row, left, width });
      if (matchMask[box.name] || withinMatch.has(box.parent)) {
        withinMatch.add(box);
        continue;
      }
      let childLeft = left;
      for (const child of box.children) {
        const childWidth = (child.amount * width) / box.amount;
        if (childWidth < MIN_WIDTH && child.sum(matched) > 0) {
          found.push({ row: row + 1, left: childLeft, width: 0 });
          break;
        }
        childLeft += childWidth;
      }
    }
    return found;
  }
}
