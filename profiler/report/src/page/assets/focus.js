// Keeps the keyboard's focus on something visible, and brings what a click has opened into sight.

import { byId } from "./dom.js";

/** @import { Scene } from "./scene.js" */

export class FocusKeeper {
  /** @param {Scene} scene */
  constructor(scene) {
    this.scene = scene;
    /**
     * The element of each list that had the focus last. Going back to the list returns to that row.
     * @type {Map<string, HTMLElement>}
     */
    this.lastInList = new Map();
    const main = byId("main");
    main.addEventListener("focusin", ({ target }) => {
      if (scene.showsList) this.lastInList.set(scene.view, /** @type {HTMLElement} */ (target));
    });
    // A click here puts other things under the pointer, which the second of a double click would hit.
    let wasInMain = false;
    const dropSecondClick = (/** @type {MouseEvent} */ event) => {
      if (event.detail <= 1) wasInMain = event.composedPath().includes(main);
      else if (wasInMain) event.stopPropagation();
    };
    document.addEventListener("click", dropSecondClick, { capture: true });
  }

  get target() {
    const { view, showsGraph } = this.scene;
    if (showsGraph) return byId("graph");
    const last = this.lastInList.get(view);
    return last?.checkVisibility() ? last : byId(view === "path" ? "request" : view);
  }

  /**
   * Runs `render`. If that removes or hides the element with the focus, the view takes the focus.
   * @param {() => void} render
   */
  during(render) {
    const focused = document.activeElement;
    render();
    const isLost =
      !document.activeElement?.checkVisibility() || document.activeElement === document.body;
    if (focused !== document.body && isLost) this.reveal();
  }

  /** Gives the view the focus, and scrolls to it if its beginning is out of sight. */
  reveal() {
    const { target } = this;
    target.focus({ preventScroll: true });
    if (target.matches("button")) return target.scrollIntoView({ block: "center" });
    const { top, bottom } = target.getBoundingClientRect();
    if (top < 0 || (bottom > innerHeight && top > innerHeight / 2)) target.scrollIntoView();
  }
}
