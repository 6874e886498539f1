// Holds all stacks as one tree in flat arrays. A stack is the number of its last node. The nodes
// are in depth-first order, so one pass over an array adds up every subtree.

import { withoutPackage } from "./text.js";

/** @import { Data } from "./data.js" */

export const JAVA_KINDS = ["interpreted", "C1", "C2", "inlined", "Java", "native method"];

export class Stacks {
  /** @param {Data} data */
  constructor({ names, applicationNames, files, frames, tree }) {
    // Two nodes are synthetic, and need frames that no sample has: the root, and a last node for
    // the threads that run no Java.
    this.names = [...names, "all", "[threads that run no Java]"];
    this.files = [...files, ""];
    /** @type {Data["frames"]} */
    this.frames = [
      ...frames,
      [names.length, files.length, 0, "marker"],
      [names.length + 1, files.length, 0, "marker"],
    ];
    this.length = tree.frames.length + 2;
    /** The synthetic node at which the waits of threads that run no Java are counted. */
    this.withoutJava = this.length - 1;

    this.frameOf = new Uint32Array(this.length);
    this.frameOf.set(tree.frames, 1);
    this.frameOf[0] = frames.length;
    this.frameOf[this.withoutJava] = frames.length + 1;
    this.nameOfFrame = Uint32Array.from(this.frames, (frame) => frame[0]);
    this.nameOf = this.frameOf.map((frame) => this.nameOfFrame[frame]);
    this.isJavaFrame = this.frames.map((frame) => JAVA_KINDS.includes(frame[3]));
    const ownNames = new Set(applicationNames);
    this.isApplicationFrame = this.frames.map(
      ([name], frame) => this.isJavaFrame[frame] && ownNames.has(name),
    );
    /** Whether each frame is a note from jprof, such as `[truncated]` or a thread's name. */
    this.isNoteFrame = this.frames.map((frame) => ["marker", "thread"].includes(frame[3]));
    this.numberOfName = new Map(
      [...this.names.entries()].reverse().map(([number, name]) => [name, number]),
    );
    /**
     * For each name, how many of its last parts follow the package: two for a method, one for a
     * class, and zero for native code, which has no package.
     */
    this.unqualifiedParts = new Uint8Array(this.names.length);
    this.frames.forEach(([name, , , kind], frame) => {
      this.unqualifiedParts[name] ||= this.isJavaFrame[frame] ? 2 : Number(kind === "class");
    });

    this.parentOf = new Uint32Array(this.length);
    for (let node = 1; node < this.withoutJava; node++) {
      let parent = node - 1;
      for (let rise = tree.rises[node - 1]; rise > 0; rise--) parent = this.parentOf[parent];
      this.parentOf[node] = parent;
    }
    /** For each node, the number that follows its last descendant. */
    this.endOf = new Uint32Array(this.length).map((_, node) => node + 1);
    for (let node = this.length - 1; node > 0; node--) {
      const parent = this.parentOf[node];
      this.endOf[parent] = Math.max(this.endOf[parent], this.endOf[node]);
    }
    /** For each stack, the node of its last Java frame, or the root if it has none. */
    this.lastJavaOf = this.lastWhere((frame) => this.isJavaFrame[frame]);
  }

  /** The name under which the waits of threads that run no Java are counted. */
  get nameWithoutJava() {
    return this.nameOf[this.withoutJava];
  }

  /** @param {number} name */
  isClass(name) {
    return this.unqualifiedParts[name] === 1;
  }

  /**
   * Returns a name without its package.
   * @param {number} name
   */
  shortName(name) {
    return withoutPackage(this.names[name], this.unqualifiedParts[name]);
  }

  /**
   * Returns a name without its package and, for a method, without its class.
   * @param {number} name
   */
  shortestName(name) {
    return withoutPackage(this.names[name], Math.min(this.unqualifiedParts[name], 1));
  }

  /**
   * Returns for each stack the last node whose frame passes the test, or the root if none does.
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
   * Returns the names of a stack's last Java methods, leaf first. A stack without Java gives the
   * name of its last frame.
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

/** Holds an amount for each stack, and the totals of the subtrees. */
export class Weights {
  /**
   * @param {Stacks} stacks
   * @param {Float64Array} own For each node, the weight of the stacks that end there.
   */
  constructor(stacks, own) {
    this.stacks = stacks;
    this.own = own;
    /** For each node, the weight of the stacks that end there or pass through it. */
    this.total = own.slice();
    const { total } = this;
    const { parentOf } = stacks;
    for (let node = own.length - 1; node > 0; node--) total[parentOf[node]] += total[node];
  }

  /**
   * Returns a copy in which only some stacks have weight.
   * @param {Uint8Array | Uint32Array} isKept Is nonzero for each stack that keeps its weight.
   */
  only(isKept) {
    const own = new Float64Array(this.own.length);
    for (let node = 0; node < own.length; node++) if (isKept[node]) own[node] = this.own[node];
    return new Weights(this.stacks, own);
  }

  /**
   * Returns weights in which each stack is cut short, or these weights if `ends` is undefined.
   * @param {Uint32Array | undefined} ends The node at which each stack is to end.
   */
  endingAt(ends) {
    if (!ends) return this;
    const own = new Float64Array(this.own.length);
    for (let node = 0; node < own.length; node++) own[ends[node]] += this.own[node];
    return new Weights(this.stacks, own);
  }
}

/**
 * A measure is the sum over some stacks. In a difference, `amount` is before plus after, `change`
 * is after less before, and `variances` has the variance of each side.
 * @typedef {{amount: number, change: number, variances: number[]}} Measure
 * @param {number[]} sums Has one sum for each of a profile's columns.
 * @returns {Measure}
 */
export function measureOf([amount, change = 0, ...variances]) {
  return { amount, change, variances };
}

/** Holds the weights of the selected stacks, from which the graphs and the tables are drawn. */
export class Profile {
  /** @param {Weights[]} columns Has the amount. A difference adds the change and two variances. */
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
