// Wraps the page's data in classes that the views can query.

import { Rows } from "./data.js";
import { RequestIndex } from "./listing.js";
import { Stacks } from "./stacks.js";
import { formatBytes, formatCount, formatDuration, formatInteger, formatNumber } from "./text.js";

/**
 * @import { Data, Difference, EventData } from "./data.js"
 * @import { Request } from "./listing.js"
 * @import { Measure } from "./stacks.js"
 * @typedef {{from: number, to: number}} Range
 */

/** @type {Range} */
export const ALL_TIME = { from: -Infinity, to: Infinity };

/** From this factor on, a rise is easier to read as a factor than in percent. */
const LARGE_FACTOR = 10;

export class Recording {
  /** @param {Data} data */
  constructor(data) {
    const { tree, events, stalls, listing, ...rest } = data;
    /** The data without its large arrays, which would otherwise be in memory twice. */
    this.data = rest;
    this.stacks = new Stacks(data);
    this.events = events.map((event) => new RecordedEvent(event));
    this.stalls = new Rows(stalls);
    /** The name of each state, indexed by the number that rows have for it. */
    this.states = ["unknown", ...data.states.map(([name]) => name)];
    this.processes = [...new Set(data.threads.map((thread) => thread.process))].filter(Boolean);
    this.services = new Map(data.services);
    this.hasSeveralServices = new Set(this.services.values()).size > 1;
    this.threadNumbers = new Map(
      data.threads.map(({ name, process }, number) => [`${process} ${name}`, number]),
    );
    this.listing = new RequestIndex(listing);
    const covered = events.flatMap((event) => event.covered);
    /** @type {Range} */
    this.range = {
      from: covered.reduce((first, [start]) => Math.min(first, start), Infinity),
      to: covered.reduce((last, [, end]) => Math.max(last, end), -Infinity),
    };
    this.hasTime = data.isTimed && this.range.from < this.range.to;
    /**
     * The texts that a search looks in: the name of each frame, and then one text for each request.
     */
    this.texts = [
      ...this.stacks.names,
      ...this.listing.requests.map(({ id, trace, name, context, causes }) =>
        [id, trace, name, context, ...causes.map((it) => it.text)].join(" "),
      ),
    ];
  }

  /** @param {Request} request */
  textNumberOf({ number }) {
    return this.stacks.names.length + number - 1;
  }

  /**
   * Returns a thread's index among the data's threads, or -1 if the page has no sample of it.
   * @param {string} name
   * @param {number} process
   */
  threadNumber(name, process) {
    return (name ? this.threadNumbers.get(`${process} ${name}`) : undefined) ?? -1;
  }

  /**
   * Returns whether a process belongs to a service. An empty name stands for all services.
   * @param {number} process
   * @param {string} service
   */
  isInService(process, service) {
    return service === "" || this.services.get(process) === service;
  }

  /**
   * Returns " in " and the service of a process, if there are several services.
   * @param {number} process
   */
  serviceSuffix(process) {
    const service = this.services.get(process);
    return this.hasSeveralServices && service ? ` in ${service}` : "";
  }

  /** The event that covers all of each thread's time, if it was recorded. */
  get wallEvent() {
    return this.events.find((event) => event.data.hasAllThreadTime);
  }

  /** @param {string} name */
  event(name) {
    return this.events.find((event) => event.data.name === name);
  }

  /** The event that puts each wait for a lock on the holder's stack, if it was recorded. */
  get holderEvent() {
    return this.events.find((event) => event.data.isOfLockHolders);
  }

  /**
   * Returns the value of the `threads` filter that selects this thread, or its pool.
   * @param {"thread" | "pool"} kind
   * @param {Data["threads"][number]} thread
   */
  threadFilter(kind, { name, pool, process }) {
    return `${kind}:${kind === "pool" ? pool : name}${this.processSuffix(process)}`;
  }

  /**
   * Returns the text that follows a thread's name. It is empty unless there are several processes,
   * whose threads could share a name.
   * @param {number} process
   */
  processSuffix(process) {
    return this.processes.length > 1 ? `, pid ${process}` : "";
  }

  /** @param {number} process */
  processTitle(process) {
    const name = this.data.programs.find(([known]) => known === process)?.[1];
    return name ? `${name} (pid ${process})` : `pid ${process}`;
  }
}

/** Holds the samples of one event, and formats their weights in the event's unit. */
export class RecordedEvent {
  /** @param {EventData} data */
  constructor({ rows, ...data }) {
    this.data = data;
    this.rows = new Rows(rows);
    /** @type {Set<string> | undefined} Each request's number with each of its threads, once asked for. */
    this.workers = undefined;
    const { difference } = data;
    difference?.amounts[0].forEach((before, row) => {
      this.rows.weights[row] = before + difference.amounts[1][row];
    });
  }

  /**
   * Returns whether a thread has any sample in a request.
   * @param {number} request
   * @param {number} thread
   */
  hasWork(request, thread) {
    const { requests, threads } = this.rows;
    if (!this.workers) {
      /** @type {Set<string>} */
      const workers = new Set();
      requests.forEach((number, row) => {
        if (number !== 0) workers.add(`${number} ${threads[row]}`);
      });
      this.workers = workers;
    }
    return this.workers.has(`${request} ${thread}`);
  }

  /** @param {number} weight */
  format(weight) {
    const { difference, unit } = this.data;
    if (difference) return `${formatNumber(weight)} ${difference.unit}`;
    return { time: formatDuration, bytes: formatBytes, count: formatInteger }[unit](weight);
  }

  /** @param {number} weight */
  formatExact(weight) {
    return formatInteger(weight) + { time: " ns", bytes: " bytes", count: "" }[this.data.unit];
  }

  /**
   * @param {number} weight
   * @param {number} nanos
   */
  formatRate(weight, nanos) {
    const [unit, one] = this.data.rate;
    return `${formatNumber(weight / one / (nanos / 1e9))} ${unit}`;
  }

  /**
   * Returns how many nanoseconds of a range were recorded, or zero if that is unknown.
   * @param {Range} range
   */
  lengthIn(range) {
    if (range === ALL_TIME) return this.data.length;
    const parts = this.data.covered.map(
      ([start, end]) => Math.min(end, range.to) - Math.max(start, range.from),
    );
    return parts.reduce((sum, part) => sum + Math.max(part, 0), 0);
  }

  /**
   * Counts the samples and the stacks that were lost in a range. A loss that lies partly in the range
   * counts in proportion, rounded up so that it is never hidden.
   * @param {Range} range
   */
  lostIn(range) {
    const lost = { samples: 0, stacks: 0 };
    for (const { start, end, samples, kind } of this.data.losses) {
      const length = Math.max(end - start, 1);
      const inside = Math.min(start + length, range.to) - Math.max(start, range.from);
      if (inside > 0) lost[kind] += Math.ceil((samples * inside) / length);
    }
    return lost;
  }

  /**
   * Returns a clause for each kind of loss in a range.
   * @param {Range} range
   */
  describeLosses(range) {
    if (range === ALL_TIME) return this.data.lossNotes;
    const lost = this.lostIn(range);
    return [
      lost.samples > 0
        ? `${formatCount(lost.samples, "sample")} got lost here, so the amounts are too low`
        : "",
      lost.stacks > 0
        ? `${formatCount(lost.stacks, "stack")} got lost here, and [stack lost] stands in`
        : "",
    ].filter(Boolean);
  }

  /**
   * Splits a measure of a difference into before and after, and judges whether the change is more
   * than noise or lost samples can explain.
   * @param {Measure} measure
   */
  compare({ amount, change, variances }) {
    // Rounding errors can leave a tiny amount on a side that has none.
    const [before, after] = [amount - change, amount + change].map((it) =>
      it > amount * 1e-6 ? it / 2 : 0,
    );
    // These lines repeat `Uncertainty::margin` and `Uncertainty::verdict` of the Rust code, whose
    // comments explain the statistics.
    const { uncertainty } = /** @type {Difference} */ (this.data.difference);
    const estimates = uncertainty.ratios.map(
      (ratio) => variances[0] * ratio + variances[1] / ratio,
    );
    const margin = uncertainty.noise * Math.sqrt(Math.max(...estimates));
    const excess = Math.abs(change) - margin;
    const isChange = excess > (change < 0 ? uncertainty.lostFall : uncertainty.lostRise);
    const mayBeLost = excess > 0 && !isChange;
    const sign = change < 0 ? "−" : "+";
    const explanation = mayBeLost ? "may be lost samples" : "within noise";
    return {
      before,
      after,
      margin,
      isChange,
      mayBeLost,
      direction: !isChange ? explanation : change > 0 ? "more" : "less",
      signed: mayBeLost ? "" : `${sign}${formatNumber(Math.abs(change))}`,
      relative: !before
        ? "new"
        : !after
          ? "gone"
          : after >= LARGE_FACTOR * before
            ? `×${formatInteger(after / before)}`
            : `${sign}${formatInteger((100 * Math.abs(change)) / before)}%`,
    };
  }
}
