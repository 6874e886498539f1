// How a box or a name has changed, in a page that `jprof diff` wrote.

/** @import { Profile, Stack } from "./profile.js" */

/** Each direction, and the CSS variable of its colour. */
export const CHANGES = { more: "--more", less: "--less", "within noise": "--marker" };

/**
 * @param {Profile} profile
 * @param {Stack[]} stacks
 */
export function changeOf(profile, stacks) {
  let [samples, change, variance] = [0, 0, 0];
  for (const stack of stacks) {
    samples += stack.samples;
    change += stack.change;
    variance += stack.variance;
  }
  const isNoise = Math.abs(change) <= (profile.data.difference?.noise ?? 0) * Math.sqrt(variance);
  /** @type {keyof typeof CHANGES} */
  const direction = isNoise ? "within noise" : change > 0 ? "more" : "less";
  return { before: (samples - change) / 2, after: (samples + change) / 2, direction };
}

/** @param {number} amount */
export function signed(amount) {
  return amount.toLocaleString("en", { signDisplay: "exceptZero", notation: "compact" });
}
