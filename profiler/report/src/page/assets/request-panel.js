// Fills the panel that names the open request with its causes, and that leads back from it.

import { culpritLinks } from "./culprits.js";
import { byId, element, link } from "./dom.js";
import { changeDetector } from "./memo.js";
import { BAR_WIDTH, causeBar, idsOf } from "./requests.js";
import { parseState } from "./state.js";
import { formatClock, formatDuration } from "./text.js";

/**
 * @import { Request } from "./listing.js"
 * @import { Navigator } from "./navigation.js"
 * @import { Scene } from "./scene.js"
 */

const MAX_OTHER_CALLS = 10;

export class RequestPanel {
  /**
   * @param {Scene} scene
   * @param {Navigator} navigator
   */
  constructor(scene, navigator) {
    this.scene = scene;
    this.navigator = navigator;
    this.hasNewRequest = changeDetector();
    byId("back").onclick = () => navigator.goBack();
  }

  render() {
    const { request, palette, state, showsList } = this.scene;
    byId("request").hidden = !request && (showsList || state.back === "");
    byId("back").textContent = this.backLabel;
    if (!this.hasNewRequest(request, palette)) return;
    byId("request-title").replaceChildren(...(request ? this.title(request) : []));
    byId("request-story").replaceChildren(...(request ? this.story(request) : []));
  }

  get backLabel() {
    const { state, recording } = this.scene;
    const { view, request, cause } = parseState(state.back || "view=requests");
    if (view === "requests") return cause ? "← Requests with this cause" : "← All requests";
    if (view === "causes") return "← Slow requests";
    const before = recording.listing.find(request);
    if (!before) return "← Back";
    if (before !== this.scene.request) return "← The request before";
    return view === "path" ? "← Its path" : "← Back";
  }

  /** @param {Request} request */
  title(request) {
    const { recording } = this.scene;
    const { start, end, name, process } = request;
    const time = formatClock(recording.data.origin + start, { fractionalSecondDigits: 3 });
    return [
      element("strong", {}, name),
      `${recording.serviceSuffix(process)} took `,
      element("strong", { id: "took" }, formatDuration(end - start)),
      ` from ${time} `,
      element("small", {}, idsOf(request)),
    ];
  }

  /** @param {Request} request */
  story(request) {
    const { navigator } = this;
    const { palette, recording } = this.scene;
    const told = request.causes.filter((cause) => cause.text !== "");
    const others = recording.listing.requests
      .filter((it) => it !== request && it.trace !== "" && it.trace === request.trace)
      .slice(0, MAX_OTHER_CALLS)
      .map((it) => {
        const text = `${it.name}${recording.serviceSuffix(it.process)}, ${formatDuration(it.end - it.start)}`;
        return link(text, () => navigator.openRequest(it));
      });
    const otherCalls = element("span", { className: "links" }, ...others);
    return [
      element("p", {}, causeBar(palette, request, BAR_WIDTH), ` ${request.split}`),
      ...told.map(({ text, culprit }) =>
        element("p", { className: "sentence" }, text, ...culpritLinks(navigator, request, culprit)),
      ),
      ...(others.length > 0 ? [element("p", {}, "Other calls of this trace: ", otherCalls)] : []),
    ];
  }
}
