// Handles the search box, which finds frames and requests, and opens a request whose id is pasted.

import { describeMeasure } from "./details.js";
import { byId, fieldById, setAvailable, setPressed } from "./dom.js";
import { idIn } from "./listing.js";
import { formatInteger } from "./text.js";

/**
 * @import { Navigator } from "./navigation.js"
 * @import { Scene } from "./scene.js"
 */

export class SearchBox {
  /**
   * @param {Scene} scene
   * @param {Navigator} navigator
   */
  constructor(scene, navigator) {
    this.scene = scene;
    this.navigator = navigator;
    byId("regex").onclick = () => scene.store.toggle("regex", "on");
    byId("next").onclick = () => this.goToMatch(1);
    byId("previous").onclick = () => this.goToMatch(-1);
    byId("search").oninput = () => {
      const search = fieldById("search").value;
      if (!this.openById(search)) scene.store.change({ search }, true);
    };
    byId("search").onkeydown = (event) => this.handleKey(event);
  }

  render() {
    const { state, found, showsList } = this.scene;
    if (fieldById("search").value !== state.search) fieldById("search").value = state.search;
    setPressed(byId("regex"), state.regex !== "");
    byId("matched").textContent = found.status ?? (showsList ? "" : this.describeMatches());
    for (const id of ["next", "previous"]) setAvailable(byId(id), this.canStep);
  }

  get canStep() {
    const { scene } = this;
    return !scene.showsList && scene.view !== "method" && Boolean(scene.matched?.amount.total[0]);
  }

  describeMatches() {
    const { matched, found, event, view } = this.scene;
    if (!matched) return "";
    const measure = matched.measure(({ total }) => total[0]);
    if (measure.amount === 0) return view === "bottom-up" ? "No match in this view" : "No match";
    const { focus, selection } = this.scene;
    const index = found.matchMask?.[focus.name] ? this.scene.matches.indexOf(focus) : -1;
    const place =
      index < 0
        ? ""
        : `${formatInteger(index + 1)} of ${formatInteger(this.scene.matches.length)}. `;
    return `${place}Matched: ${describeMeasure(measure, event, selection.weight)}`;
  }

  /**
   * Opens the request that a text is the id of, and returns whether there is one.
   * @param {string} text
   */
  openById(text) {
    const request = idIn(text) && this.scene.recording.listing.find(text);
    if (request) this.navigator.openRequest(request, { search: "" });
    return Boolean(request);
  }

  /**
   * Zooms to the next smaller match, or the next larger one. It begins with the largest, and wraps
   * around at the ends.
   * @param {1 | -1} direction
   */
  goToMatch(direction) {
    if (!this.canStep) return;
    const { matches, focus, store, showsGraph } = this.scene;
    const { path } = focus;
    const index = matches.findIndex((box) => path.includes(box));
    const next = matches.at(
      index < 0 ? Math.min(direction, 0) : (index + direction) % matches.length,
    );
    store.change({ ...(!showsGraph && this.navigator.changesTo("")), zoom: next?.address ?? "" });
  }

  /** @param {KeyboardEvent} event */
  handleKey(event) {
    if (event.key === "Enter") {
      if (!this.openById(this.scene.state.search)) this.goToMatch(event.shiftKey ? -1 : 1);
    } else if (event.key === "Escape") {
      // Browsers differ in what Escape does in a text field.
      event.preventDefault();
      this.navigator.go({ search: "" });
    }
  }
}
