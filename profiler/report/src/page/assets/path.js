// Draws the open request's path as a waterfall: its time in queues, what each thread did, and beneath
// a wait what its culprit was doing.

import { culpritLinks } from "./culprits.js";
import { byId, element, link } from "./dom.js";
import { changeDetector } from "./memo.js";
import { formatCount, formatDuration, tickStep } from "./text.js";

/**
 * @import { Culprit, Step } from "./data.js"
 * @import { Content } from "./dom.js"
 * @import { Request } from "./listing.js"
 * @import { Navigator } from "./navigation.js"
 * @import { Scene } from "./scene.js"
 * @typedef {{start: number, end: number}} Time
 * @typedef {Step & {parts: Step[], nanos: number}} PathRow
 */

/** Work that goes on after the response is drawn up to this many times the request's length. */
const MAX_LENGTHS = 1.5;
const MAX_TICKS = 6;
/** A culprit whose time exceeds its wait by this factor is also blamed for other waits of that cause. */
const MAX_SHARE = 1.05;

/** From this many steps that are alike on, they share one row. */
const MIN_REPEATS = 3;
const MAX_CULPRIT_ROWS = 3;

/**
 * Returns a row for each step. Steps that repeat, as under a CPU limit or in a loop, share a row.
 * @param {Step[]} steps
 * @returns {PathRow[]}
 */
function rowsOfPath(steps) {
  // A text can end with the step's own split by state, in parentheses.
  const commonText = (/** @type {Step} */ step) => step.text.replace(/ \(\w+ [\d.]+ ms, .*\)$/, "");
  const alike = Map.groupBy(steps, (it) => JSON.stringify([it.thread, it.state, commonText(it)]));
  const rows = [...alike.values()].flatMap((parts) =>
    parts.length >= MIN_REPEATS ? [parts] : parts.map((it) => [it]),
  );
  return rows
    .map((parts) => ({
      ...parts[0],
      end: Math.max(...parts.map((it) => it.end)),
      text: parts.length > 1 ? commonText(parts[0]) : parts[0].text,
      culprits: parts
        .flatMap((it) => it.culprits)
        .sort((a, b) => b.nanos - a.nanos)
        .slice(0, MAX_CULPRIT_ROWS),
      parts,
      nanos: parts.reduce((sum, it) => sum + it.end - it.start, 0),
    }))
    .sort((a, b) => a.start - b.start);
}

export class PathView {
  /**
   * @param {Scene} scene
   * @param {Navigator} navigator
   */
  constructor(scene, navigator) {
    this.scene = scene;
    this.navigator = navigator;
    this.hasNewRequest = changeDetector();
    /** @type {Time} The time that the width of the waterfall stands for. */
    this.shown = { start: 0, end: 1 };
  }

  render() {
    const { view, request, palette } = this.scene;
    byId("path").hidden = view !== "path";
    if (view !== "path" || !request || !this.hasNewRequest(request, palette)) return;
    const { start, end, steps, stepsLeftOut } = request;
    const last = Math.max(end, ...steps.map((it) => it.end));
    this.shown = {
      start,
      end: Math.max(Math.min(last, start + MAX_LENGTHS * (end - start)), start + 1),
    };
    byId("path").style.setProperty("--end", this.percent(end));
    byId("path-axis").replaceChildren(...this.ticks());
    byId("steps").replaceChildren(
      ...rowsOfPath(steps).flatMap((row) => [
        this.stepRow(request, row),
        ...row.culprits.map((culprit) => this.culpritRow(request, culprit, row)),
      ]),
    );
    byId("path-note").textContent = [
      steps.length === 0 && "No thread was seen with this request.",
      stepsLeftOut > 0 && `The path lacks ${formatCount(stepsLeftOut, "shorter step")}.`,
      last > end && "What lies right of the line went on after the response.",
      this.scene.recording.listing.data.note,
    ]
      .filter(Boolean)
      .join(" ");
  }

  /** @param {number} time */
  percent(time) {
    const { start, end } = this.shown;
    return `${100 * Math.min(Math.max((time - start) / (end - start), 0), 1)}%`;
  }

  ticks() {
    const length = this.shown.end - this.shown.start;
    const step = tickStep(length / MAX_TICKS);
    // A tick at the very end would have no room for its text.
    return Array.from({ length: Math.ceil((0.9 * length) / step) }, (_, index) => {
      const tick = element("span", {}, formatDuration(index * step));
      tick.style.left = this.percent(this.shown.start + index * step);
      return tick;
    });
  }

  /**
   * @param {Time} time
   * @param {string} state
   * @param {string} title
   */
  bar({ start, end }, state, title) {
    const bar = element("i", { title });
    bar.style.left = this.percent(start);
    bar.style.width = `calc(${this.percent(end)} - ${this.percent(start)})`;
    bar.style.backgroundImage = this.scene.palette.image(state);
    return bar;
  }

  /**
   * @param {string} className
   * @param {string} who
   * @param {HTMLElement[]} bars
   * @param {Content[]} text
   */
  row(className, who, bars, text) {
    return element(
      "li",
      { className },
      element("span", { className: "who", title: who }, who),
      element("div", { className: "rail" }, ...bars),
      element("p", {}, ...text),
    );
  }

  /**
   * @param {Request} request
   * @param {PathRow} row
   */
  stepRow(request, row) {
    const { navigator } = this;
    const { state, thread, hasThread, text, parts, nanos } = row;
    const stacks = hasThread && navigator.stacksOfStep(row, request.process, request);
    const title = (/** @type {Time} */ { start, end }) =>
      `${formatDuration(end - start)} from ${formatDuration(Math.max(start - request.start, 0))}`;
    const repeats = parts.length > 1 ? `, in ${parts.length} parts` : "";
    const show = () => navigator.jump({ ...stacks, state: parts.length > 1 ? state : "" });
    return this.row(
      "step",
      thread || "[unnamed]",
      parts.map((part) => this.bar(part, state, title(part))),
      [
        element(
          "strong",
          {},
          `${formatDuration(nanos)}${state === "queue" ? "" : ` ${state}${repeats}:`}`,
        ),
        ` ${text} `,
        ...(stacks ? [link("Its stack", show)] : []),
      ],
    );
  }

  /**
   * A culprit whose request the page has shows that request's own steps during the wait.
   * @param {Request} request
   * @param {Culprit} culprit
   * @param {PathRow} wait
   */
  culpritRow(request, culprit, wait) {
    const own = this.scene.recording.listing.requests[culprit.request - 1];
    const length = culprit.end - culprit.start;
    // What a culprit did during a wait tells of its part only if that part fills most of the wait.
    const isTelling =
      own && own !== request && culprit.role !== "allocator" && culprit.nanos > length / 2;
    const meanwhile = (isTelling ? own.steps : [])
      .map((it) => ({
        ...it,
        start: Math.max(it.start, culprit.start),
        end: Math.min(it.end, culprit.end),
      }))
      .filter((it) => it.start < it.end)
      .sort((a, b) => b.end - b.start - (a.end - a.start));
    const describe = (/** @type {Step} */ it) =>
      `${formatDuration(it.end - it.start)} ${it.state}, ${it.text}`;
    const times = culprit.nanos > MAX_SHARE * length ? wait.parts : [culprit];
    return this.row(
      "culprit",
      `↳ ${culprit.thread || "culprit"}`,
      meanwhile.length > 0
        ? meanwhile.map((it) => this.bar(it, it.state, describe(it)))
        : times.map((it) => this.bar(it, culprit.state, culprit.text)),
      [
        element("strong", {}, formatDuration(culprit.nanos)),
        culprit.nanos > MAX_SHARE * wait.nanos ? " of all such waits" : "",
        ` ${culprit.role === "holder" ? "held by" : "due to"} ${culprit.text}.`,
        ...meanwhile.slice(0, 1).map((it) => ` Meanwhile: ${describe(it)}.`),
        ...culpritLinks(this.navigator, request, culprit),
      ],
    );
  }
}
