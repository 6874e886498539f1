// Finds the texts that match a search. A regular expression can backtrack without end, so it runs
// in a worker, which can be terminated.

const PATTERN_TIMEOUT_MILLIS = 1500;

/**
 * @typedef {object} Found
 * @property {Uint8Array} [matchMask] Whether each text matches. Only a finished search has it.
 * @property {string} [status] Tells the user why a search has no result.
 */

/**
 * Compiles a regular expression that ignores letter case, and throws if it is invalid. As on the
 * command line, `[]` stands for the brackets of an array, since an empty class could match nothing.
 * @param {string} query
 */
export function compilePattern(query) {
  return new RegExp(query.replaceAll("[]", "\\[\\]"), "i");
}

/**
 * Matches the texts in the worker. Only this function's source is sent there, so it can use nothing
 * else from the scripts.
 * @param {MessageEvent<[RegExp, string[]]>} message
 */
function matchPattern({ data: [pattern, texts] }) {
  postMessage("begun");
  postMessage(Uint8Array.from(texts, (text) => Number(pattern.test(text))));
}

export class Searcher {
  /**
   * @param {string[]} texts
   * @param {number} unmatched The index of a text that never matches: the name of the graph's root.
   * @param {() => void} onFound Is called when the worker has finished, or has been given up.
   */
  constructor(texts, unmatched, onFound) {
    this.texts = texts;
    this.unmatched = unmatched;
    this.onFound = onFound;
    this.lastQuery = { query: "", isPattern: false };
    /** @type {Found} */
    this.found = {};
    this.stop = () => {};
  }

  /**
   * Returns the result of a search that ignores letter case. A regular expression first gives a
   * status, and has its result once `onFound` is called.
   * @param {string} query
   * @param {boolean} isPattern
   */
  find(query, isPattern) {
    if (query !== this.lastQuery.query || isPattern !== this.lastQuery.isPattern) {
      this.lastQuery = { query, isPattern };
      this.stop();
      this.found = query === "" ? {} : isPattern ? this.startPattern(query) : this.findText(query);
    }
    return this.found;
  }

  /** @param {string} query */
  findText(query) {
    const wanted = query.toLowerCase();
    return this.result(
      Uint8Array.from(this.texts, (text) => Number(text.toLowerCase().includes(wanted))),
    );
  }

  /** @param {Uint8Array} matchMask */
  result(matchMask) {
    matchMask[this.unmatched] = 0;
    return { matchMask };
  }

  /**
   * @param {string} query
   * @returns {Found}
   */
  startPattern(query) {
    let pattern;
    try {
      pattern = compilePattern(query);
    } catch {
      return {
        status:
          "This is no regular expression. Put a \\ before each bracket that is meant as text.",
      };
    }
    const source = URL.createObjectURL(
      new Blob([`onmessage = ${matchPattern}`], { type: "text/javascript" }),
    );
    const worker = new Worker(source);
    let timer = 0;
    this.stop = () => {
      clearTimeout(timer);
      worker.onmessage = null;
      worker.terminate();
      URL.revokeObjectURL(source);
    };
    const finish = (/** @type {Found} */ found) => {
      this.stop();
      this.found = found;
      this.onFound();
    };
    const giveUp = () => finish({ status: "This pattern takes too long. Make it simpler." });
    worker.onerror = giveUp;
    worker.onmessage = ({ data }) => {
      if (data === "begun") timer = setTimeout(giveUp, PATTERN_TIMEOUT_MILLIS);
      else finish(this.result(data));
    };
    worker.postMessage([pattern, this.texts]);
    return { status: "Searching…" };
  }
}
