// Computes the self and total weight of each method or line, in the same way as the terminal's
// summary.

import { measureOf } from "./stacks.js";

/**
 * @import { Box } from "./boxes.js"
 * @import { Measure, Profile, Stacks, Weights } from "./stacks.js"
 * @typedef {{key: number, self: Measure, total: Measure}} Times
 */

/** @param {Profile} profile */
export function hasJavaStacks({ stacks, amount }) {
  return amount.own.some((own, node) => own > 0 && stacks.lastJavaOf[node]);
}

/**
 * Returns for each stack the node that gets its self time. Every wait ends in the kernel's
 * scheduler, which would say nothing of its cause, so the time goes to the last Java frame.
 * @param {Stacks} stacks
 * @param {boolean} hasJava If the profile has Java stacks, all threads without Java share one row.
 */
export function selfNodesOfWaits(stacks, hasJava) {
  const lastMarker = stacks.lastWhere((frame) => stacks.frames[frame][3] === "marker");
  const native = nativeEnds(stacks);
  return stacks.lastJavaOf.map((lastJava, node) => {
    if (lastJava) return lastJava;
    return hasJava && !lastMarker[node] ? stacks.withoutJava : native[node];
  });
}

/**
 * Returns for each stack its last node outside the kernel, or its leaf if it has none.
 * @param {Stacks} stacks
 */
function nativeEnds(stacks) {
  const ends = stacks.lastWhere((frame) => !["kernel", "thread"].includes(stacks.frames[frame][3]));
  return ends.map((end, node) => end || node);
}

/**
 * Returns the part of a profile that is in a zoomed box, with each stack cut short at the node that
 * gets its self time. Where that node is not in the box, as in a thread that runs no Java, a native
 * frame takes its place.
 * @param {Profile} profile
 * @param {Box} focus
 * @param {Uint32Array | undefined} ends Is undefined if self time always goes to the leaf.
 */
export function zoomedProfile(profile, focus, ends) {
  const { stacks } = profile;
  if (focus.tree.goesToCallers && ends && focus.name === stacks.nameWithoutJava) {
    const lacksJava = ends.map((end) => Number(end === stacks.withoutJava));
    const native = nativeEnds(stacks);
    return profile.map((it) => it.only(lacksJava).endingAt(native));
  }
  const mask = focus.stackMask;
  if (focus.tree.goesToCallers || !ends) return focus.tree.profile.map((it) => it.only(mask));
  const native = nativeEnds(stacks);
  const inside = ends.map((end, node) =>
    mask[end] ? end : mask[native[node]] ? native[node] : node,
  );
  return profile.map((it) => it.only(mask).endingAt(inside));
}

/**
 * Adds up the self and total weight of each key. A key that occurs several times in a stack counts
 * once, so that recursion does not inflate its total.
 * @param {Profile} profile
 * @param {Uint32Array | Int32Array} keyOfFrame A frame with a negative key is left out.
 * @param {number} keyCount
 * @param {Uint8Array} [isCounted] If this is given, the nodes that it does not have are left out.
 * @returns {Times[]}
 */
function timesOf(profile, keyOfFrame, keyCount, isCounted) {
  const { stacks, amount, columns } = profile;
  const addUp = (/** @type {Weights} */ weights) => {
    const [self, total] = [new Float64Array(keyCount), new Float64Array(keyCount)];
    const countedUntil = new Uint32Array(keyCount);
    for (let node = 1; node < stacks.length; node++) {
      if (amount.total[node] === 0) {
        node = stacks.endOf[node] - 1;
        continue;
      }
      const key = keyOfFrame[stacks.frameOf[node]];
      if (key < 0 || isCounted?.[node] === 0) continue;
      self[key] += weights.own[node];
      if (stacks.isNoteFrame[stacks.frameOf[node]]) {
        // A note calls nothing, so the frames below it are not part of its total.
        total[key] += weights.own[node];
      } else if (node >= countedUntil[key]) {
        countedUntil[key] = stacks.endOf[node];
        total[key] += weights.total[node];
      }
    }
    return { self, total };
  };
  const sums = columns.map(addUp);
  const keys = [...sums[0].total.keys()].filter((key) => sums[0].total[key] > 0);
  return keys.map((key) => ({
    key,
    self: measureOf(sums.map((it) => it.self[key])),
    total: measureOf(sums.map((it) => it.total[key])),
  }));
}

/**
 * @param {Profile} profile
 * @param {Box} [focus] The callers of a box in a flame graph are not inside it, and are left out.
 * @param {boolean[]} [isListed] If this is given, only these frames are listed, and each also gets
 * the self time of the unlisted frames that it calls.
 */
export function methodTimes(profile, focus, isListed) {
  const { stacks } = profile;
  const isCounted = focus?.parent && !focus.tree.goesToCallers ? focus.stackMask : undefined;
  if (!isListed) return timesOf(profile, stacks.nameOfFrame, stacks.names.length, isCounted);
  const ends = stacks.lastWhere((frame) => isListed[frame]);
  const keys = Int32Array.from(stacks.nameOfFrame, (name, frame) => (isListed[frame] ? name : -1));
  const cut = profile.map((it) => it.endingAt(ends));
  return timesOf(cut, keys, stacks.names.length, isCounted);
}

/**
 * Returns the self and total weight of each line of one method.
 * @param {Profile} profile
 * @param {number} name
 */
export function lineTimes(profile, name) {
  const { frames, files } = profile.stacks;
  /** @type {Map<string, number>} */
  const keys = new Map();
  const keyOfFrame = Int32Array.from(frames, ([own, file, line]) => {
    if (own !== name || line === 0) return -1;
    const place = `${files[file]}:${line}`;
    if (!keys.has(place)) keys.set(place, keys.size);
    return keys.get(place) ?? -1;
  });
  return { places: [...keys.keys()], times: timesOf(profile, keyOfFrame, keys.size) };
}
