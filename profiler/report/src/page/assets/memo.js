// Lets each step from the state to the screen run only when what it depends on has changed.

/**
 * Wraps a function so that it runs again only if an argument is not identical to that of the last
 * call.
 * @template {unknown[]} Arguments
 * @template Result
 * @param {(...args: Arguments) => Result} compute
 * @returns {(...args: Arguments) => Result}
 */
export function memo(compute) {
  /** @type {{args: Arguments, result: Result} | undefined} */
  let last;
  return (...args) => {
    if (!last?.args.every((it, index) => Object.is(it, args[index]))) {
      last = { args, result: compute(...args) };
    }
    return last.result;
  };
}

/**
 * Returns a function that tells whether its arguments differ from those of its last call. A view
 * uses it to skip drawing.
 */
export function changeDetector() {
  const stamp = memo((/** @type {unknown[]} */ ..._) => ({ isNew: true }));
  return (/** @type {unknown[]} */ ...inputs) => {
    const last = stamp(...inputs);
    const { isNew } = last;
    last.isNew = false;
    return isNew;
  };
}
