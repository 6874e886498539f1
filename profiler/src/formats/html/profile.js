// The profile in flat arrays, and the questions that take one pass over it.

/**
 * @typedef {object} Data As `mod.rs` writes it.
 * @property {string} heading
 * @property {string} quality
 * @property {string} unit What "samples" stands for in these scripts.
 * @property {string[]} names
 * @property {string[]} files
 * @property {string[]} threads
 * @property {[name: number, file: number, line: number, kind: string][]} frames
 * @property {number[]} stacks
 * @property {{stacks: [before: number, after: number, variance: number][], noise: number}} [difference]
 */

/**
 * @typedef {object} Stack
 * @property {number} thread
 * @property {number} samples In a difference, those before and after together.
 * @property {number} change
 * @property {number} variance That of the change.
 * @property {Uint32Array} frames Root first.
 */

/** Each kind of frame, and the CSS variable of its colour. @type {Record<string, string>} */
export const COLOURS = {
  interpreted: "--interpreted",
  C1: "--c1",
  C2: "--c2",
  inlined: "--inlined",
  stub: "--stub",
  native: "--native",
  kernel: "--kernel",
  class: "--class",
  Java: "--c2",
  "native method": "--stub",
  marker: "--marker",
};
export const KINDS = Object.keys(COLOURS);

export class Profile {
  /** @param {string} packed */
  static async unpack(packed) {
    const text = atob(packed);
    const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    return new Profile(await new Response(stream).json());
  }

  /** @param {Data} data */
  constructor(data) {
    this.data = data;
    this.nameOf = Uint32Array.from(data.frames, (frame) => frame[0]);
    this.kindOf = Uint8Array.from(data.frames, (frame) => KINDS.indexOf(frame[3]));
    /** @type {Stack[]} */
    this.stacks = [];
    const numbers = data.stacks;
    let size = 0;
    for (let at = 0; at < numbers.length; at += 4 + numbers[at + 3]) {
      size += numbers[at + 2] + numbers[at + 3];
    }
    const all = new Uint32Array(size);
    for (let at = 0, previous = 0, start = 0; at < numbers.length; at += 4 + numbers[at + 3]) {
      const [thread, samples, shared, more] = numbers.slice(at, at + 4);
      all.copyWithin(start, previous, previous + shared);
      all.set(numbers.slice(at + 4, at + 4 + more), start + shared);
      const [before, after, variance] = data.difference?.stacks[this.stacks.length] ?? [
        0,
        samples,
        0,
      ];
      const frames = all.subarray(start, start + shared + more);
      this.stacks.push({
        thread,
        samples: before + after,
        change: after - before,
        variance,
        frames,
      });
      previous = start;
      start += shared + more;
    }
  }

  /**
   * Marks the names that hold `query`, or that match it as a regular expression.
   * @param {string} query
   */
  search(query) {
    const text = query.trim().toLowerCase();
    let pattern = /(?!)/;
    try {
      pattern = new RegExp(query.trim(), "i");
    } catch {
      // Then it is plain text, such as `operator(`.
    }
    const isMatch = (/** @type {string} */ name) =>
      text !== "" && (name.toLowerCase().includes(text) || pattern.test(name));
    return Uint8Array.from(this.data.names, (name) => Number(isMatch(name)));
  }

  /**
   * @param {Stack[]} stacks
   * @param {Uint8Array} marked
   */
  samplesWith(stacks, marked) {
    return sum(stacks.filter((it) => it.frames.some((frame) => marked[this.nameOf[frame]])));
  }

  /**
   * The self and total samples of each name. A recursive method counts once in a stack.
   * In a difference, their changes.
   * @param {Stack[]} stacks
   */
  times(stacks) {
    const length = this.data.names.length;
    const self = new Float64Array(length);
    const total = new Float64Array(length);
    const countedIn = new Int32Array(length).fill(-1);
    stacks.forEach(({ frames, change: samples }, index) => {
      self[this.nameOf[frames[frames.length - 1]]] += samples;
      for (let depth = 0; depth < frames.length; depth++) {
        const name = this.nameOf[frames[depth]];
        if (countedIn[name] !== index) {
          countedIn[name] = index;
          total[name] += samples;
        }
      }
    });
    return { self, total };
  }
}

/** @param {Stack[]} stacks */
export function sum(stacks) {
  return stacks.reduce((samples, stack) => samples + stack.samples, 0);
}
