// Unpacks the data, and draws every view whenever the state changes.

import { CausesView } from "./causes.js";
import { ControlsView } from "./controls.js";
import { unpack } from "./data.js";
import { byId, hideTooltip } from "./dom.js";
import { FocusKeeper } from "./focus.js";
import { GraphView } from "./graph.js";
import { MenusView } from "./menus.js";
import { Navigator, openingState } from "./navigation.js";
import { PathView } from "./path.js";
import { Recording } from "./recording.js";
import { RequestPanel } from "./request-panel.js";
import { RequestsView } from "./requests.js";
import { Scene } from "./scene.js";
import { SearchBox } from "./search-box.js";
import { Store } from "./state.js";
import { SummaryView } from "./summary.js";
import { TableView } from "./table.js";
import { TimelineView } from "./timeline.js";

/** The graph comes last, since it takes the room that the others leave. */
const VIEWS = [
  ControlsView,
  MenusView,
  SearchBox,
  SummaryView,
  CausesView,
  RequestsView,
  RequestPanel,
  PathView,
  TimelineView,
  TableView,
  GraphView,
];

/** @param {Recording} recording */
function open(recording) {
  if (recording.events.length === 0) {
    byId("status").textContent = "Nothing was recorded.";
    return;
  }
  const scene = new Scene(recording, new Store(openingState(recording), render));
  const focusKeeper = new FocusKeeper(scene);
  const navigator = new Navigator(scene, focusKeeper);
  const views = VIEWS.map((View) => new View(scene, navigator));
  function render() {
    document.documentElement.classList.toggle("dark", scene.isDark);
    hideTooltip();
    focusKeeper.during(() => {
      for (const view of views) view.render();
    });
  }
  matchMedia("(prefers-color-scheme: dark)").onchange = render;
  byId("status").hidden = true;
  byId("page").hidden = false;
  render();
}

const packed = byId("recording");
unpack(packed.textContent ?? "")
  .then((data) => new Recording(data))
  .then(open, (error) => {
    byId("status").textContent =
      `This file is damaged, or the browser is too old. Have jprof write it again, or use a newer browser. (${error})`;
  });
packed.remove();
