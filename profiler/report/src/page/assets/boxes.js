// The trees of boxes that flame graphs show. A box's children are computed only when they are asked
// for, so the work depends on the size of the screen, and not on that of the profile.

/** @import { Profile, Weights } from "./stacks.js" */

/**
 * @typedef {object} Tree
 * @property {Profile} profile
 * @property {boolean} goesToCallers
 * @property {"own" | "total"} counts Says which weight of its origins a box adds up.
 * @property {Box} [method] In the tree of a method's callers or callees, this is its root.
 */

/**
 * A box merges all nodes that have one name and are reached through the same names, whatever their
 * lines and kinds.
 */
export class Box {
  /**
   * @param {Tree} tree
   * @param {Box | undefined} parent
   * @param {number} name
   */
  constructor(tree, parent, name) {
    this.tree = tree;
    this.parent = parent;
    this.name = name;
    this.amount = 0;
    /** @type {number[]} */
    this.nodes = [];
    /**
     * For each of `nodes`, the node whose weight it contributes. In a tree of callers, that is the
     * callee at which the path began. Otherwise it is the node itself.
     */
    this.origins = tree.goesToCallers ? [] : this.nodes;
    /** @type {Box[] | undefined} */
    this.cachedChildren = undefined;
  }

  /** @param {Profile} profile */
  static topDown(profile) {
    const root = new Box(
      { profile, goesToCallers: false, counts: "total" },
      undefined,
      profile.stacks.nameOf[0],
    );
    root.add(0, 0);
    return root;
  }

  /** @param {Profile} profile */
  static bottomUp(profile) {
    const { stacks, amount } = profile;
    const root = new Box(
      { profile, goesToCallers: true, counts: "own" },
      undefined,
      stacks.nameOf[0],
    );
    /** @type {Map<number, Box>} */
    const leaves = new Map();
    for (let node = 0; node < stacks.length; node++) {
      if (amount.own[node] === 0) continue;
      root.add(0, node);
      if (node !== 0) root.addToChild(leaves, node, node);
    }
    root.cachedChildren = widestFirst(leaves);
    return root;
  }

  /**
   * Returns the root of the tree of a method's callers, or of its callees. Where the method is
   * recursive, only its outermost frame counts.
   * @param {Profile} profile
   * @param {number} name
   * @param {boolean} goesToCallers
   */
  static ofMethod(profile, name, goesToCallers) {
    const { stacks, amount } = profile;
    const root = new Box({ profile, goesToCallers, counts: "total" }, undefined, name);
    root.tree.method = root;
    for (let node = 0; node < stacks.length; ) {
      const isEmpty = amount.total[node] === 0;
      const isIt = stacks.nameOf[node] === name;
      if (isIt && !isEmpty) root.add(node, node);
      node = isIt || isEmpty ? stacks.endOf[node] : node + 1;
    }
    return root;
  }

  /**
   * @param {number} node
   * @param {number} origin
   */
  add(node, origin) {
    this.nodes.push(node);
    if (this.tree.goesToCallers) this.origins.push(origin);
    this.amount += this.tree.profile.amount[this.tree.counts][origin];
  }

  /**
   * @param {Map<number, Box>} children
   * @param {number} node
   * @param {number} origin
   */
  addToChild(children, node, origin) {
    const name = this.tree.profile.stacks.nameOf[node];
    let child = children.get(name);
    if (!child) {
      child = new Box(this.tree, this, name);
      children.set(name, child);
    }
    child.add(node, origin);
  }

  /** @returns {Box[]} The widest child comes first. */
  get children() {
    if (this.cachedChildren) return this.cachedChildren;
    const { parentOf, endOf } = this.tree.profile.stacks;
    const { total } = this.tree.profile.amount;
    /** @type {Map<number, Box>} */
    const children = new Map();
    this.nodes.forEach((node, index) => {
      if (this.tree.goesToCallers) {
        if (parentOf[node] !== 0) this.addToChild(children, parentOf[node], this.origins[index]);
        return;
      }
      for (let child = node + 1; child < endOf[node]; child = endOf[child]) {
        if (total[child] > 0) this.addToChild(children, child, child);
      }
    });
    this.cachedChildren = widestFirst(children);
    return this.cachedChildren;
  }

  get title() {
    return this.tree.profile.stacks.names[this.name];
  }

  /** @param {Weights} weights */
  sum(weights) {
    const counted = weights[this.tree.counts];
    return this.origins.reduce((sum, origin) => sum + counted[origin], 0);
  }

  get measure() {
    return this.tree.profile.measure((weights) => this.sum(weights));
  }

  /**
   * Splits the box's amount by the text that `describe` gives each frame. The largest part comes
   * first, and frames with an empty text are left out.
   * @param {(frame: import("./data.js").Data["frames"][number]) => string} describe
   */
  breakdown(describe) {
    const { stacks, amount } = this.tree.profile;
    const counted = amount[this.tree.counts];
    /** @type {Map<number, number>} */
    const byFrame = new Map();
    this.nodes.forEach((node, index) => {
      const frame = stacks.frameOf[node];
      byFrame.set(frame, (byFrame.get(frame) ?? 0) + counted[this.origins[index]]);
    });
    /** @type {Map<string, number>} */
    const byText = new Map();
    for (const [frame, part] of byFrame) {
      const text = describe(stacks.frames[frame]);
      if (text) byText.set(text, (byText.get(text) ?? 0) + part);
    }
    return [...byText].sort((a, b) => b[1] - a[1]);
  }

  /** For each stack of the profile, whether its weight is part of this box. */
  get stackMask() {
    const { stacks } = this.tree.profile;
    const mask = new Uint8Array(stacks.length);
    for (const origin of this.origins) {
      mask.fill(1, origin, this.tree.counts === "own" ? origin + 1 : stacks.endOf[origin]);
    }
    return mask;
  }

  /** The boxes on the way from the root to this box. The root is not among them. */
  get path() {
    const path = [];
    for (let box = /** @type {Box} */ (this); box.parent; box = box.parent) path.push(box);
    return path.reverse();
  }

  /**
   * Identifies the box in the URL. The address is made of hashes of the names on its path, so it
   * also fits other events and other pages.
   */
  get address() {
    return this.path.map((box) => hashName(box.title)).join(".");
  }

  /**
   * Returns the box at an address. If there is none, returns the last box that exists on the way to
   * it.
   * @param {string} address
   */
  find(address) {
    let box = /** @type {Box} */ (this);
    for (const key of address.split(".")) {
      const child = box.children.find((child) => hashName(child.title) === key);
      if (!child) break;
      box = child;
    }
    return box;
  }
}

/** @param {Map<number, Box>} boxes */
function widestFirst(boxes) {
  return [...boxes.values()].sort((a, b) => b.amount - a.amount || a.name - b.name);
}

/**
 * Returns a short FNV-1a hash of a name.
 * @param {string} name
 */
function hashName(name) {
  let hash = 0x811c9dc5;
  for (let at = 0; at < name.length; at++) hash = Math.imul(hash ^ name.charCodeAt(at), 0x01000193);
  return (hash >>> 2).toString(36);
}

/**
 * Returns the boxes below the root that match a search, the widest first. A match within another
 * match is skipped.
 * @param {Box} root
 * @param {Uint8Array} matchMask Says for each name whether it matches.
 * @param {Weights} matched The weights of the stacks that have a match.
 */
export function outermostMatches(root, matchMask, matched) {
  const found = [];
  for (const pending = [...root.children]; pending.length > 0; ) {
    const box = /** @type {Box} */ (pending.pop());
    if (matchMask[box.name]) found.push(box);
    else if (box.sum(matched) > 0) for (const child of box.children) pending.push(child);
  }
  return found.sort((a, b) => b.amount - a.amount);
}
