// Unpacks the data that is embedded in the page. `../data.rs` writes it, and describes each field.
// Times are nanoseconds from the data's origin.

/**
 * @typedef {object} Data
 * @property {string} title
 * @property {[process: number, name: string][]} programs
 * @property {[process: number, name: string][]} services
 * @property {string[]} notes
 * @property {number} origin
 * @property {boolean} isTimed
 * @property {[name: string, meaning: string][]} states
 * @property {string[]} names
 * @property {number[]} applicationNames
 * @property {string[]} files
 * @property {[name: number, file: number, line: number, kind: string][]} frames
 * @property {{rises: number[], frames: number[]}} tree
 * @property {{name: string, pool: string, process: number}[]} threads
 * @property {Label[]} labels
 * @property {EventData[]} events
 * @property {Columns} stalls
 * @property {string[]} stallTitles
 * @property {Listing} listing
 */

/** @typedef {{route: string, context: [key: string, value: string][], attributes?: [key: string, value: string][]}} Label */

/**
 * @typedef {object} EventData
 * @property {string} name
 * @property {string} help
 * @property {"time" | "bytes" | "count"} unit
 * @property {string} totalWords
 * @property {[unit: string, weightOfOne: number]} rate
 * @property {boolean} hasStates
 * @property {boolean} hasEqualWeights
 * @property {boolean} hasAllThreadTime
 * @property {boolean} isOfLockHolders
 * @property {number} period
 * @property {number} length
 * @property {[start: number, end: number][]} covered
 * @property {string} quality
 * @property {{start: number, end: number, samples: number, kind: "samples" | "stacks"}[]} losses
 * @property {string[]} lossNotes
 * @property {Columns} rows
 * @property {Difference | null} difference
 */

/**
 * @typedef {{length: number, resolution: number, exactAbove: number} & Record<ColumnName, number[]>} Columns
 * @typedef {"gaps" | "durations" | "surpluses" | "counts" | "threads" | "stacks" | "states" | "labels" | "requests" | "holderRequests" | "waiterThreads" | "waiterStacks"} ColumnName
 * @typedef {{unit: string, amounts: number[][], variances: number[][], uncertainty: Uncertainty, showsIdle: boolean, caveats: string[]}} Difference
 * @typedef {{noise: number, ratios: number[], lostFall: number, lostRise: number}} Uncertainty
 */

/**
 * @typedef {object} Listing
 * @property {RequestData[]} requests
 * @property {GroupData[]} groups
 * @property {number} slowerThan
 * @property {boolean} isOfOneTrace
 * @property {boolean} lacksOtherRequests
 * @property {string} note
 * @property {string} recordings
 */

/**
 * @typedef {object} RequestData
 * @property {string} id
 * @property {string} trace
 * @property {string} name
 * @property {Label} label
 * @property {number} process
 * @property {number} start
 * @property {number} end
 * @property {number} group
 * @property {string} split
 * @property {Cause[]} causes
 * @property {Step[]} steps
 * @property {number} stepsLeftOut
 */

/**
 * @typedef {{state: string, nanos: number, text: string, peer: string, file: string, culprit: Culprit | null}} Cause
 * @typedef {{start: number, end: number, state: string, thread: string, hasThread: boolean, text: string, culprits: Culprit[]}} Step
 * @typedef {{text: string, nanos: number, start: number, end: number, state: string, role: "holder" | "allocator" | "other", request: number, id: string, thread: string, process: number}} Culprit
 */

/**
 * @typedef {object} GroupData
 * @property {string} title
 * @property {string} text
 * @property {string} state
 * @property {number} nanos
 * @property {number} count
 * @property {boolean} isOfTasks
 * @property {string[]} routes
 * @property {string} hit
 * @property {[start: number, end: number][]} times
 * @property {number} example
 */

/**
 * Decodes the data, which is JSON that was gzipped and then encoded in base64.
 * @param {string} packed
 * @returns {Promise<Data>}
 */
export async function unpack(packed) {
  const text = atob(packed);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = text.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

/**
 * Holds samples in order of their starts, with one typed array for each field. The stored columns
 * have gaps between starts, and weights less durations. These arrays have the starts and the
 * weights themselves.
 */
export class Rows {
  /** @param {Columns} columns */
  constructor(columns) {
    const { length } = columns;
    /**
     * @template {Float64Array | Uint32Array} Column
     * @param {new (length: number) => Column} Kind
     * @param {number[]} cells
     */
    const column = (Kind, cells) => {
      const padded = new Kind(length);
      padded.set(cells);
      return padded;
    };
    this.length = length;
    this.resolution = columns.resolution;
    this.exactAbove = columns.exactAbove;
    this.starts = column(Float64Array, columns.gaps);
    this.durations = column(Float64Array, columns.durations);
    this.weights = column(Float64Array, columns.surpluses);
    this.counts = column(Float64Array, columns.counts);
    this.threads = column(Uint32Array, columns.threads);
    this.stacks = column(Uint32Array, columns.stacks);
    this.states = column(Uint32Array, columns.states);
    this.labels = column(Uint32Array, columns.labels);
    this.requests = column(Uint32Array, columns.requests);
    this.holderRequests = column(Uint32Array, columns.holderRequests);
    this.waiterThreads = column(Uint32Array, columns.waiterThreads);
    this.waiterStacks = column(Uint32Array, columns.waiterStacks);
    for (let row = 0; row < length; row++) {
      if (row > 0) this.starts[row] += this.starts[row - 1];
      this.weights[row] += this.durations[row];
    }
  }

  /**
   * Returns the fraction of a row that lies in a range, from 0 to 1.
   * @param {number} row
   * @param {number} from
   * @param {number} to
   */
  fractionIn(row, from, to) {
    const start = this.starts[row];
    const duration = this.durations[row];
    if (duration === 0) return from <= start && start < to ? 1 : 0;
    return Math.max(Math.min(start + duration, to) - Math.max(start, from), 0) / duration;
  }
}
