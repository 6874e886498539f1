// Handles the title, the buttons of events and views, and the keys. The controls show the state and
// change it, and keep no state of their own.

import { byId, element, fieldById, setAvailable, setPressed } from "./dom.js";
import { formatClock, formatLongDuration } from "./text.js";

/**
 * @import { Navigator } from "./navigation.js"
 * @import { Scene } from "./scene.js"
 */

export class ControlsView {
  /**
   * @param {Scene} scene
   * @param {Navigator} navigator
   */
  constructor(scene, navigator) {
    this.scene = scene;
    this.navigator = navigator;
    const { recording, store } = scene;
    const { title, origin } = recording.data;
    const start = origin + recording.range.from;
    const length = Math.max(...recording.events.map((event) => event.data.length));
    const isDated = origin > 0 && Number.isFinite(start);
    /** @type {string} */
    this.date = isDated
      ? formatClock(start, {
          day: "numeric",
          month: "short",
          year: "numeric",
          timeZoneName: "short",
        })
      : "";
    byId("title").textContent = title;
    const isOneRecording = length > 0 && !scene.event.data.difference;
    byId("when").textContent = [this.date, isOneRecording && `for ${formatLongDuration(length)}`]
      .filter(Boolean)
      .join(", ");
    for (const { data } of recording.events) {
      const onclick = () => navigator.showEvent(data.name);
      byId("events").append(
        element("button", { value: data.name, title: data.help, onclick }, data.name),
      );
    }
    for (const button of byId("views").querySelectorAll("button")) {
      button.onclick = () => navigator.showView(button.value);
      button.hidden = !scene.canShow(button.value === "path" ? "requests" : button.value);
    }
    byId("clear").onclick = () => navigator.clearFilters();
    byId("reset").onclick = () => store.change({ zoom: "" });
    byId("show-table").onclick = () => store.toggle("table", "hidden");
    byId("show-timeline").onclick = () => store.toggle("timeline", "hidden");
    byId("show-timeline").hidden = !recording.hasTime;
    byId("dark").onclick = () => store.change({ theme: scene.isDark ? "light" : "dark" });
    document.onkeydown = (event) => this.handleKey(event);
    const dropClick = (/** @type {MouseEvent} */ event) => {
      if (event.target instanceof Element && event.target.ariaDisabled) event.stopPropagation();
    };
    document.addEventListener("click", dropClick, { capture: true });
  }

  render() {
    const { state, event, view, isDark, recording, request, showsGraph } = this.scene;
    document.title = [recording.data.title, event.data.name, this.date, "jprof"]
      .filter(Boolean)
      .join(" · ");
    for (const button of byId("events").querySelectorAll("button"))
      setPressed(button, button.value === event.data.name);
    for (const button of byId("views").querySelectorAll("button")) {
      setPressed(button, button.value === view);
      setAvailable(button, button.value !== "path" || request !== undefined);
    }
    setAvailable(byId("clear"), this.scene.canClear);
    setAvailable(byId("reset"), showsGraph && state.zoom !== "");
    setAvailable(byId("show-table"), showsGraph);
    setAvailable(byId("show-timeline"), view !== "path");
    byId("stacks").hidden = !showsGraph;
    setPressed(byId("show-table"), state.table !== "hidden");
    setPressed(byId("show-timeline"), state.timeline !== "hidden");
    setPressed(byId("dark"), isDark);
  }

  /** @param {KeyboardEvent} event */
  handleKey(event) {
    const isTyping =
      event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement;
    const isFind = event.key === "f" && (event.ctrlKey || event.metaKey);
    if (!isFind && (isTyping || event.ctrlKey || event.metaKey || event.altKey)) return;
    if (isFind || event.key === "/") {
      event.preventDefault();
      byId("search").focus();
      fieldById("search").select();
    } else if (event.key === "Escape") {
      this.stepOut();
    } else if (event.key.toLowerCase() === "n") {
      byId(event.shiftKey ? "previous" : "next").click();
    } else if (event.key.toLowerCase() === "b") {
      this.navigator.showView(this.scene.view === "bottom-up" ? "" : "bottom-up");
    }
  }

  /** Undoes the innermost choice: the zoom, the range, or the open request. */
  stepOut() {
    const { state, store, request } = this.scene;
    if (state.zoom) store.change({ zoom: "" });
    else if (state.back && !request) this.navigator.goBack();
    else if (state.from || state.to || state.window) store.change({ from: "", to: "", window: "" });
    else if (request) this.navigator.goBack();
  }
}
