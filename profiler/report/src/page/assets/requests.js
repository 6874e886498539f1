// Fills the list of the slowest requests, and the panel of the selected request.

import { byId, element, link } from "./dom.js";
import { changeDetector } from "./memo.js";
import { NO_FILTERS } from "./state.js";
import { fillTable } from "./table.js";
import { formatClock, formatDuration, formatOffset } from "./text.js";

/**
 * @import { Recording, Request } from "./recording.js"
 * @import { Scene } from "./scene.js"
 */

const BAR_WIDTH = 120;
const MAX_HOLDERS = 3;

export class RequestsView {
  /** @param {Scene} scene */
  constructor(scene) {
    this.scene = scene;
    this.hasNewList = changeDetector();
    this.hasNewRequest = changeDetector();
    byId("request-note").textContent = scene.recording.data.requestNote;
    byId("close-request").onclick = () =>
      scene.store.change({
        request: "",
        view: "requests",
        from: "",
        to: "",
        window: "",
        zoom: "",
        waiters: "",
        waitingIn: "",
      });
  }

  render() {
    const { view, request, palette, found } = this.scene;
    byId("requests").hidden = view !== "requests";
    byId("request").hidden = !request;
    if (
      view === "requests" &&
      this.hasNewList(this.scene.hasRequest, found.matchMask, palette, request)
    )
      this.fillList();
    if (this.hasNewRequest(request, palette) && request) this.fillPanel(request);
  }

  /**
   * The filters to keep when a request is opened. Route and context have no effect on one request,
   * and are kept so that the list is the same when the user returns to it.
   */
  get listFilters() {
    const { route, context } = this.scene.state;
    return { ...NO_FILTERS, route, context };
  }

  /** @param {Request} request */
  choose({ id }) {
    const { store, eventOfThreads } = this.scene;
    store.change({
      ...this.listFilters,
      request: id,
      event: eventOfThreads.data.name,
      view: "",
      zoom: "",
      search: "",
    });
  }

  /**
   * @param {Request} request
   * @param {number} width
   */
  bar({ states }, width) {
    const { palette, recording } = this.scene;
    return palette.bar(
      states.map(([state, time]) => [recording.states[state], time]),
      width,
    );
  }

  fillList() {
    const { recording, hasRequest, found } = this.scene;
    const isFound = (/** @type {Request} */ { number }) =>
      found.matchMask?.[recording.stacks.names.length + number - 1] ?? true;
    const listed = recording.requests.filter(
      (request) => hasRequest[request.number] && isFound(request),
    );
    const longest = listed.length > 0 ? listed[0].end - listed[0].start : 0;
    fillTable(byId("request-list"), listed, "request", (request) => {
      const { start, end, label, trace, context, split, cause } = request;
      const name = element("button", { className: "link" }, label.route || request.id);
      return element(
        "tr",
        {
          onclick: () => this.choose(request),
          className: request === this.scene.request ? "chosen" : "",
        },
        element("td", { className: "took" }, formatDuration(end - start)),
        element(
          "td",
          { className: "split" },
          this.bar(request, Math.max(Math.round((BAR_WIDTH * (end - start)) / longest), 2)),
        ),
        element("td", { className: "start" }, `${formatOffset(start, 1e7)} s`),
        element(
          "td",
          { className: "text" },
          name,
          element("small", {}, [trace, context].filter(Boolean).join("  ")),
        ),
        element("td", { className: "text cause" }, cause, element("small", {}, split)),
      );
    });
  }

  /** @param {Request} request */
  fillPanel(request) {
    const { start, end, label, trace, context, split, cause } = request;
    const time = formatClock(this.scene.recording.data.origin + start, {
      fractionalSecondDigits: 3,
    });
    byId("request-title").replaceChildren(
      element("strong", {}, label.route || "A request"),
      " took ",
      element("strong", { id: "took" }, formatDuration(end - start)),
      ` from ${time} `,
      element("small", {}, [trace, context].filter(Boolean).join("  ")),
    );
    byId("request-story").replaceChildren(
      element("p", {}, this.bar(request, BAR_WIDTH), ` ${split}`),
      element("p", {}, cause),
      ...this.holderLines(request),
    );
  }

  /**
   * Returns a line for each of the threads whose locks held a request up longest.
   * @param {Request} request
   */
  holderLines(request) {
    const { recording, store } = this.scene;
    const event = recording.holderEvent;
    if (!event) return [];
    const { rows } = event;
    /** @type {Map<string, {thread: Recording["data"]["threads"][number], holder: Request | undefined, weight: number}>} */
    const holders = new Map();
    rows.requests.forEach((number, row) => {
      if (number !== request.number) return;
      const key = `${rows.threads[row]} ${rows.holderRequests[row]}`;
      const thread = recording.data.threads[rows.threads[row]];
      const entry = holders.get(key) ?? {
        thread,
        holder: recording.requests[rows.holderRequests[row] - 1],
        weight: 0,
      };
      entry.weight += rows.weights[row] * rows.fractionIn(row, request.start, request.end);
      holders.set(key, entry);
    });
    const longest = [...holders.values()].sort((a, b) => b.weight - a.weight).slice(0, MAX_HOLDERS);
    return longest
      .filter((it) => it.weight > longest[0].weight / 100)
      .map(({ thread, holder, weight }) => {
        const showStack = () =>
          store.change({
            ...this.listFilters,
            request: request.id,
            event: event.data.name,
            threads: recording.threadFilter("thread", thread),
            view: "",
            zoom: "",
          });
        return element(
          "p",
          { className: "holder" },
          `Held up for ${formatDuration(weight)} by ${thread.name}: `,
          link("its stack", showStack),
          ...(holder
            ? [
                ", ",
                link(`its request, ${holder.label.route || holder.id}`, () => this.choose(holder)),
              ]
            : []),
        );
      });
  }
}
