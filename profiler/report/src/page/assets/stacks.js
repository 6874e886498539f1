// All stacks as one tree in flat arrays. A node's descendants follow it, so one pass adds up anything.

import { withoutPackage } from "./text.js";

/** @import { Data } from "./data.js" */

export const JAVA_KINDS = ["interpreted", "C1", "C2", "inlined", "Java", "native method"];

export class Stacks {
  /** @param {Data} data */
  constructor({ names, files, frames, tree }) {
    // The root and the last node have frames that no sample has.
    this.names = [...names, "all", "[threads that run no Java]"];
    this.files = [...files, ""];
    /** @type {Data["frames"]} */
    this.frames = [
      ...frames,
      [names.length, files.length, 0, "marker"],
      [names.length + 1, files.length, 0, "marker"],
    ];
    this.length = tree.frames.length + 2;
    /** Where waits of threads without Java are counted. */
    this.withoutJava = this.length - 1;

    this.frameOf = new Uint32Array(this.length);
    this.frameOf.set(tree.frames, 1);
    this.frameOf[0] = frames.length;
    this.frameOf[this.withoutJava] = frames.length + 1;
    this.nameOfFrame = Uint32Array.from(this.frames, (frame) => frame[0]);
    this.nameOf = this.frameOf.map((frame) => this.nameOfFrame[frame]);
    this.isJavaFrame = this.frames.map((frame) => JAVA_KINDS.includes(frame[3]));
    /** Whether each frame is jprof's own note, such as `[truncated]` or a thread's name, and no code. */
    this.isNoteFrame = this.frames.map((frame) => ["marker", "thread"].includes(frame[3]));
    this.numberOfName = new Map(
      [...this.names.entries()].reverse().map(([number, name]) => [name, number]),
    );
    /** For each name, how many of its last parts are no package. Zero for native code. */
    this.ownParts = new Uint8Array(this.names.length);
    this.frames.forEach(([name, , , kind], frame) => {
      this.ownParts[name] ||= this.isJavaFrame[frame] ? 2 : Number(kind === "class");
    });

    this.parentOf = new Uint32Array(this.length);
    for (let node = 1; node < this.withoutJava; node++) {
      let parent = node - 1;
      for (let rise = tree.rises[node - 1]; rise > 0; rise--) parent = this.parentOf[parent];
      this.parentOf[node] = parent;
    }
    /** The node after each one's last descendant. */
    this.endOf = new Uint32Array(this.length).map((_, node) => node + 1);
    for (let node = this.length - 1; node > 0; node--) {
      const parent = this.parentOf[node];
      this.endOf[parent] = Math.max(this.endOf[parent], this.endOf[node]);
    }
    /** The last Java frame of each stack, or else the root. */
    this.lastJavaOf = this.lastWhere((frame) => this.isJavaFrame[frame]);
  }

  /** @param {number} name */
  shortName(name) {
    return withoutPackage(this.names[name], this.ownParts[name]);
  }

  /** @param {number} name */
  shortestName(name) {
    return withoutPackage(this.names[name], Math.min(this.ownParts[name], 1));
  }

  /**
   * For each stack, the last node whose frame passes, or else the root.
   * @param {(frame: number) => boolean} passes
   */
  lastWhere(passes) {
    const passing = Uint8Array.from(this.frames, (_, frame) => Number(passes(frame)));
    const last = new Uint32Array(this.length);
    for (let node = 1; node < this.length; node++) {
      last[node] = passing[this.frameOf[node]] ? node : last[this.parentOf[node]];
    }
    return last;
  }

  /**
   * The names of a stack's last Java methods, or else of its last frame.
   * @param {number} stack
   * @param {number} count
   */
  lastMethods(stack, count) {
    const names = [];
    for (let node = this.lastJavaOf[stack]; node && names.length < count; ) {
      names.push(this.shortName(this.nameOf[node]));
      node = this.lastJavaOf[this.parentOf[node]];
    }
    return names.length > 0 ? names : [this.shortName(this.nameOf[stack])];
  }
}

/** An amount for each stack. */
export class Weights {
  /**
   * @param {Stacks} stacks
   * @param {Float64Array} own Of the stacks that end at each node.
   */
  constructor(stacks, own) {
    this.stacks = stacks;
    this.own = own;
    /** Of the stacks that pass through each node. */
    this.total = own.slice();
    const { total } = this;
    const { parentOf } = stacks;
    for (let node = own.length - 1; node > 0; node--) total[parentOf[node]] += total[node];
  }

  /** @param {Uint8Array | Uint32Array} isKept For each stack. */
  only(isKept) {
    const own = new Float64Array(this.own.length);
    for (let node = 0; node < own.length; node++) if (isKept[node]) own[node] = this.own[node];
    return new Weights(this.stacks, own);
  }

  /** @param {Uint32Array | undefined} ends The node at which each stack is to end. */
  endingAt(ends) {
    if (!ends) return this;
    const own = new Float64Array(this.own.length);
    for (let node = 0; node < own.length; node++) own[ends[node]] += this.own[node];
    return new Weights(this.stacks, own);
  }
}

/**
 * What some stacks come to. In a difference, `amount` is both sides together, and each side has
 * the variance of its own amount.
 * @typedef {{amount: number, change: number, variances: number[]}} Measure
 * @param {number[]} sums In the order of a profile's columns.
 * @returns {Measure}
 */
export function measureOf([amount, change = 0, ...variances]) {
  return { amount, change, variances };
}

/** What every view of stacks is drawn from. */
export class Profile {
  /** @param {Weights[]} columns The amount, and in a difference the rest of a measure. */
  constructor(columns) {
    this.columns = columns;
    this.amount = columns[0];
    this.stacks = this.amount.stacks;
  }

  /** @param {(weights: Weights) => Weights} derive */
  map(derive) {
    return new Profile(this.columns.map(derive));
  }

  /** @param {(weights: Weights) => number} sum */
  measure(sum) {
    return measureOf(this.columns.map(sum));
  }
}
