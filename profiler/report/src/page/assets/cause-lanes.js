// Marks on the timeline when the slow requests of each cause went on. Beside a list, each cause has a
// lane of its own. Beside a graph, they share one.

import { byId, element, holdHeight } from "./dom.js";
import { changeDetector } from "./memo.js";
import { formatCount, formatDuration } from "./text.js";
import { paintGroups } from "./timeline-paint.js";

/**
 * @import { Group } from "./listing.js"
 * @import { Navigator } from "./navigation.js"
 * @import { Range } from "./recording.js"
 * @import { Scene } from "./scene.js"
 */

/** Past this many lanes, the last has all the other causes. */
const MAX_CAUSE_LANES = 30;

export class CauseLanes {
  /**
   * @param {Scene} scene
   * @param {Navigator} navigator
   */
  constructor(scene, navigator) {
    this.scene = scene;
    this.navigator = navigator;
    /** @type {Map<EventTarget | null, Group[]>} The groups that each canvas shows. */
    this.groups = new Map();
    this.hasNewLanes = changeDetector();
    this.hasNewPaint = changeDetector();
  }

  /** @param {number} width */
  render(width) {
    const { recording, state, request, group, showsList, window, palette } = this.scene;
    const shown = recording.listing.groups.filter(({ worst }) =>
      recording.isInService(worst.process, state.service),
    );
    byId("cause-lanes").hidden = shown.length === 0 || request !== undefined;
    if (byId("cause-lanes").hidden) return;
    if (this.hasNewLanes(state.service, showsList)) this.build(shown, showsList);
    if (!this.hasNewPaint(state.service, showsList, group, window, width, palette)) return;
    for (const [target, groups] of this.groups) {
      const canvas = /** @type {HTMLCanvasElement} */ (target);
      paintGroups(canvas, this.scene, groups);
      canvas.parentElement?.classList.toggle("chosen", groups.length === 1 && groups[0] === group);
    }
  }

  /**
   * @param {Group[]} groups
   * @param {boolean} hasLaneForEach
   */
  build(groups, hasLaneForEach) {
    const own = hasLaneForEach ? groups.slice(0, MAX_CAUSE_LANES) : [];
    const others = groups.slice(own.length);
    this.groups.clear();
    holdHeight(byId("cause-lanes"), hasLaneForEach && this.scene.state.service !== "");
    const tracks = own.map((it) =>
      this.track(`${it.number}. ${it.title}`, [it], () => this.navigator.showGroup(it)),
    );
    const title = hasLaneForEach ? "Other causes" : "Slow requests";
    if (others.length > 0)
      tracks.push(this.track(title, others, () => this.navigator.showView("causes")));
    byId("cause-lanes").replaceChildren(...tracks);
  }

  /**
   * @param {string} title
   * @param {Group[]} groups
   * @param {() => void} onclick
   */
  track(title, groups, onclick) {
    const canvas = element("canvas", {});
    this.groups.set(canvas, groups);
    const name = element("button", { className: "cause-name", title, onclick }, title);
    return element(
      "div",
      { className: "track" },
      element("div", { className: "label" }, name),
      canvas,
    );
  }

  /**
   * Returns the group that has lost most among those that a canvas shows in a range.
   * @param {EventTarget | null} canvas
   * @param {Range} range
   */
  groupAt(canvas, { from, to }) {
    const groups = this.groups.get(canvas);
    return groups?.find(({ times }) => times.some(([start, end]) => start < to && end > from));
  }

  /**
   * @param {EventTarget | null} canvas
   * @param {Range} range
   */
  describe(canvas, range) {
    const group = this.groupAt(canvas, range);
    if (!group) return [];
    const count = formatCount(group.count, group.isOfTasks ? "task" : "request");
    return [`${group.number}. ${count} lost ${formatDuration(group.nanos)}`, group.text];
  }
}
