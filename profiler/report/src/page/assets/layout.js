// Where the boxes of a flame graph go.

/**
 * @import { Box } from "./boxes.js"
 * @import { Weights } from "./stacks.js"
 * @typedef {{box: Box, row: number, left: number, width: number, isAboveFocus?: boolean}} Placed
 */

const MIN_WIDTH = 0.5;

/**
 * The rows from a box on, without the boxes that are too narrow to see.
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
   * @param {Box} focus Takes the whole width.
   * @param {Box | undefined} callers Those of the focus, to go above it in place of its own path.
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
   * For the arrow keys.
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
   * The matches from the focus on, each at least wide enough to see. Boxes that are too narrow to
   * be placed get one mark for all, if any has a match.
   * @param {Uint8Array} marks For each name.
   * @param {Weights} matched The weights of the stacks that have a match.
   */
  matches(marks, matched) {
    /** @type {{row: number, left: number, width: number}[]} */
    const found = [];
    /** @type {Set<Box | undefined>} */
    const withinMatch = new Set(
      this.focus.path.some((box) => marks[box.name]) ? [this.focus.parent] : [],
    );
    for (const { box, row, left, width } of this.rows.slice(this.focusRow).flat()) {
      if (marks[box.name]) found.push({ row, left, width });
      if (marks[box.name] || withinMatch.has(box.parent)) {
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
