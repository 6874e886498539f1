// Formats numbers and names for people, and parses the times that they type.
//
// The terminal formats the same figures in Rust. `../parity/vectors.json` keeps the two alike.

/** @type {[size: number, unit: string][]} */
const TIME_UNITS = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
  [1, "ns"],
];
/** @type {[size: number, unit: string][]} */
const BYTE_UNITS = [
  [1e15, "PB"],
  [1e12, "TB"],
  [1e9, "GB"],
  [1e6, "MB"],
  [1e3, "kB"],
];
const INTEGER_FORMAT = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
/** Two sums of the same fractional weights can differ by this part, if their order differs. */
const SUM_TOLERANCE = 1e-9;

/**
 * Works like `toFixed`, but rounds an exact half to the even digit, as Rust does.
 * @param {number} value Must not be negative.
 * @param {number} decimals
 */
function toFixedHalfEven(value, decimals) {
  // A binary fraction is exactly halfway only if it is an odd multiple of 2^-(decimals + 1).
  const isHalfway = (value * 2 ** (decimals + 1)) % 2 === 1;
  const scale = 10 ** decimals;
  return (isHalfway ? (2 * Math.round((value * scale) / 2)) / scale : value).toFixed(decimals);
}

/**
 * Rounds to a whole number, and puts commas between the thousands.
 * @param {number} value
 */
export function formatInteger(value) {
  return INTEGER_FORMAT.format(value);
}

/**
 * Formats an amount with two or three significant digits, as `text::number` does in Rust.
 * @param {number} value Must not be negative.
 */
export function formatNumber(value) {
  if (value === 0) return "0";
  if (value < 0.00001) return "<1e-5";
  const decimals =
    value < 0.001 ? 5 : value < 0.00995 ? 4 : value < 1 ? 3 : value < 10 ? 2 : value < 100 ? 1 : 0;
  return toFixedHalfEven(value, decimals);
}

/**
 * Formats a time in the largest unit of which it has at least one, after rounding.
 * @param {number} nanos
 * @param {[size: number, unit: string][]} units The largest comes first.
 */
function formatInUnits(nanos, units) {
  const [size, unit] = units.find(([size]) => nanos >= size * 0.9995) ?? units[units.length - 1];
  return nanos === 0 ? "0" : `${formatNumber(nanos / size)} ${unit}`;
}

/**
 * Formats a time in seconds or a smaller unit.
 * @param {number} nanos
 */
export function formatDuration(nanos) {
  return formatInUnits(nanos, TIME_UNITS);
}

/**
 * Formats a time that may be minutes or hours, such as the length of a recording.
 * @param {number} nanos
 */
export function formatLongDuration(nanos) {
  return formatInUnits(nanos, [[3600e9, "h"], [60e9, "min"], ...TIME_UNITS]);
}

/** @param {number} bytes */
export function formatBytes(bytes) {
  const [size, unit] = BYTE_UNITS.find(([size]) => bytes >= size) ?? [1, "B"];
  return `${toFixedHalfEven(bytes / size, size === 1 ? 0 : 1)} ${unit}`;
}

/**
 * Formats a share in percent. It never rounds a little to none, or nearly all to all.
 * @param {number} part
 * @param {number} all
 * @param {number} decimals The terminal shows one. The page shows two, because a zoomed graph has
 * many frames of under a thousandth.
 */
export function formatShare(part, all, decimals = 2) {
  const share = all ? (100 * part) / all : 0;
  const least = 1 / 10 ** decimals;
  if (share > 0 && share < least) return `<${least.toFixed(decimals)}%`;
  if (share > 100 - least && part < all * (1 - SUM_TOLERANCE))
    return `>${(100 - least).toFixed(decimals)}%`;
  return `${toFixedHalfEven(share, decimals)}%`;
}

/**
 * Formats an offset from the start in seconds, as `--from` takes it. It gets just enough digits to
 * differ from an offset that is `precision` nanoseconds away.
 * @param {number} nanos
 * @param {number} precision
 */
export function formatOffset(nanos, precision) {
  const digits = Math.min(Math.max(Math.ceil(9 - Math.log10(precision)), 0), 9);
  return (nanos / 1e9).toFixed(digits);
}

/**
 * Returns the distance between the ticks of an axis: 1, 2 or 5 times a power of ten.
 * @param {number} least The distance is no less than this.
 */
export function tickStep(least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(least, 1)));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/**
 * Formats a time of day in the reader's time zone.
 * @param {number} nanos The time since 1970.
 * @param {Intl.DateTimeFormatOptions} [options] Further parts to show, such as the date.
 */
export function formatClock(nanos, options) {
  return new Date(nanos / 1e6).toLocaleString("en-GB", {
    hour: "2-digit",
    minute: "2-digit",
    second: "2-digit",
    ...options,
  });
}

/**
 * Returns a text such as "1 sample" or "1,200 samples".
 * @param {number} count
 * @param {string} noun
 */
export function formatCount(count, noun) {
  return `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * @param {string} name
 * @param {number} parts How many of the name's last parts to keep. Zero keeps the whole name, since
 * a native name has no package.
 */
export function withoutPackage(name, parts) {
  return name.split(".").slice(-parts).join(".");
}

/** @type {[spellings: RegExp, nanos: number][]} */
const OFFSET_UNITS = [
  [/^(d|days?)$/, 86400e9],
  [/^(h|hrs?|hours?)$/, 3600e9],
  [/^(m|mins?|minutes?)$/, 60e9],
  [/^(s|secs?|seconds?)$/, 1e9],
  [/^(ms|msec|millis)$/, 1e6],
  [/^([uµ]s|usec)$/, 1e3],
  [/^(ns|nsec|nanos)$/, 1],
];

/**
 * Parses an offset as `--from` does, such as "2.5", "500ms" or "1m 30s", and returns nanoseconds.
 * Returns NaN for any other text.
 *
 * The page takes two more forms. A phone's keypad may offer only a decimal comma, and the timeline
 * can begin before the start, where offsets are negative.
 * @param {string} text
 */
export function parseOffset(text) {
  const cleaned = text.trim().toLowerCase().replace(",", ".");
  const parts = /^[+-]?[\d.]+(e[+-]?\d+)?$/.test(cleaned)
    ? [Number(cleaned) * 1e9]
    : cleaned.split(/(?<=[a-z]) *(?=\d)/).map((part) => {
        const [, amount, unit = ""] = part.match(/^(-?[\d.]+) *([a-zµ]+)$/) ?? [];
        const size = OFFSET_UNITS.find(([spellings]) => spellings.test(unit))?.[1];
        return Number(amount) * (size ?? Number.NaN);
      });
  const nanos = Math.round(parts.reduce((sum, part) => sum + part));
  return Number.isFinite(nanos) ? nanos : Number.NaN;
}
