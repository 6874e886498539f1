// The call tree. A box's children are worked out only once it is wide enough to be seen, so the
// work follows the size of the screen and not that of the profile.

import { CHANGES, changeOf } from "./difference.js";
import { COLOURS, KINDS, sum } from "./profile.js";

/** @import { Data, Profile, Stack } from "./profile.js" */

export class Box {
  /**
   * @param {Profile} profile
   * @param {boolean} isBottomUp
   * @param {Box | null} parent
   * @param {number} name
   * @param {number} depth
   */
  constructor(profile, isBottomUp, parent, name, depth) {
    this.profile = profile;
    this.isBottomUp = isBottomUp;
    this.parent = parent;
    this.name = name;
    this.depth = depth;
    /** @type {Stack[]} */
    this.stacks = [];
    this.samples = 0;
    /** @type {Box[] | undefined} */
    this.knownChildren = undefined;
    /** @type {string | undefined} */
    this.knownColour = parent || profile.data.difference ? undefined : COLOURS.marker;
  }

  /**
   * @param {Profile} profile
   * @param {boolean} isBottomUp
   * @param {Stack[]} stacks
   */
  static root(profile, isBottomUp, stacks) {
    return Object.assign(new Box(profile, isBottomUp, null, -1, 0), {
      stacks,
      samples: sum(stacks),
    });
  }

  get title() {
    return this.parent ? this.profile.data.names[this.name] : "all";
  }

  /**
   * @param {Stack} stack
   * @param {number} depth
   */
  frameIn({ frames }, depth = this.depth) {
    return frames[this.isBottomUp ? frames.length - depth : depth - 1];
  }

  /** @returns {Box[]} The widest first. */
  get children() {
    if (this.knownChildren) return this.knownChildren;
    /** @type {Map<number, Box>} */
    const byName = new Map();
    /** @type {Box | undefined} */
    let child;
    for (const stack of this.stacks) {
      if (stack.frames.length <= this.depth) continue;
      const name = this.profile.nameOf[this.frameIn(stack, this.depth + 1)];
      if (child?.name !== name) {
        child =
          byName.get(name) ?? new Box(this.profile, this.isBottomUp, this, name, this.depth + 1);
        byName.set(name, child);
      }
      child.stacks.push(stack);
      child.samples += stack.samples;
    }
    this.knownChildren = [...byName.values()].sort((a, b) => b.samples - a.samples);
    return this.knownChildren;
  }

  /** The CSS variable for how it has changed, or else for the kind that most of its samples have. */
  get colour() {
    if (this.knownColour !== undefined) return this.knownColour;
    if (this.profile.data.difference) {
      this.knownColour = CHANGES[changeOf(this.profile, this.stacks).direction];
    } else {
      const samples = KINDS.map(() => 0);
      for (const stack of this.stacks) {
        samples[this.profile.kindOf[this.frameIn(stack)]] += stack.samples;
      }
      this.knownColour = COLOURS[KINDS[samples.indexOf(Math.max(...samples))]];
    }
    return this.knownColour;
  }

  /**
   * Its samples, by what `describe` says of their frames, the most first.
   * @param {(frame: Data["frames"][number]) => string} describe
   */
  breakdown(describe) {
    /** @type {Map<number, number>} */
    const byFrame = new Map();
    for (const stack of this.parent ? this.stacks : []) {
      const frame = this.frameIn(stack);
      byFrame.set(frame, (byFrame.get(frame) ?? 0) + stack.samples);
    }
    /** @type {Map<string, number>} */
    const byText = new Map();
    for (const [frame, samples] of byFrame) {
      const text = describe(this.profile.data.frames[frame]);
      if (text) byText.set(text, (byText.get(text) ?? 0) + samples);
    }
    return [...byText].sort((a, b) => b[1] - a[1]);
  }
}
