// Numbers and names as people read them.

/** @type {[size: number, unit: string][]} */
const TIME_UNITS = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
  [1, "ns"],
];
/** @type {[size: number, unit: string][]} */
const BYTE_UNITS = [
  [1e12, "TB"],
  [1e9, "GB"],
  [1e6, "MB"],
  [1e3, "kB"],
  [1, "B"],
];
const WHOLE_NUMBERS = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

/** @param {number} value */
export function whole(value) {
  return WHOLE_NUMBERS.format(value);
}

/** @param {number} value Not negative. */
export function threeDigits(value) {
  if (value >= 99.95 || value === 0) return whole(value);
  return value < 0.0001 ? "<0.0001" : value.toPrecision(value < 0.1 ? 2 : 3);
}

/**
 * @param {number} value
 * @param {[size: number, unit: string][]} units
 */
function inUnits(value, units) {
  const [size, unit] = units.find(([size]) => value >= size * 0.9995) ?? units[units.length - 1];
  return value === 0 ? "0" : `${threeDigits(value / size)} ${unit}`;
}

/** @param {number} nanos */
export function timeWords(nanos) {
  return inUnits(nanos, TIME_UNITS);
}

/** @param {number} nanos That of a recording. */
export function lengthWords(nanos) {
  return inUnits(nanos, [[3600e9, "h"], [60e9, "min"], ...TIME_UNITS]);
}

/** @param {number} bytes */
export function byteWords(bytes) {
  return inUnits(bytes, BYTE_UNITS);
}

/**
 * Never rounds a little to none.
 * @param {number} part
 * @param {number} all
 */
export function percent(part, all) {
  const share = all ? (100 * part) / all : 0;
  return share > 0 && share < 0.005 ? "<0.01%" : `${share.toFixed(2)}%`;
}

/**
 * An offset as `--from` takes it, with no more digits than tell it from one that is `step` away.
 * @param {number} nanos
 * @param {number} step
 */
export function seconds(nanos, step) {
  const digits = Math.min(Math.max(Math.ceil(9 - Math.log10(step)), 0), 9);
  return (nanos / 1e9).toFixed(digits);
}

/**
 * In the reader's time zone.
 * @param {number} nanos Since 1970.
 * @param {Intl.DateTimeFormatOptions} [more]
 */
export function clock(nanos, more) {
  return new Date(nanos / 1e6).toLocaleString("en-GB", {
    hour: "2-digit",
    minute: "2-digit",
    second: "2-digit",
    ...more,
  });
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * @param {string} name
 * @param {number} parts How many of its last parts are no package: none of a native name.
 */
export function withoutPackage(name, parts) {
  return name.split(".").slice(-parts).join(".");
}

/** @type {Record<string, number>} */
const NANOS_IN = { h: 3600e9, m: 60e9, min: 60e9, s: 1e9, "": 1e9, ms: 1e6, us: 1e3, µs: 1e3 };

/**
 * From such as "2.5", "2,5 s", "500ms" or "1m 30s". Not a number for anything else.
 * @param {string} text
 */
export function nanosOf(text) {
  const parts = text
    .trim()
    .toLowerCase()
    .replace(",", ".")
    .split(/(?<=[a-z]) *(?=\d)/);
  const nanos = parts.map((part) => {
    const [, amount, unit] = part.match(/^(-?[\d.]+) *(h|min|m?s?|[uµ]s)$/) ?? [];
    return Number(amount) * NANOS_IN[unit];
  });
  return Math.round(nanos.reduce((sum, part) => sum + part));
}
