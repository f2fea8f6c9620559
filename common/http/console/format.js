// Numbers as people read them.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
export const NONE = "–";

/** @param {number | null | undefined} number */
export const whole = (number) => (typeof number === "number" ? WHOLE.format(number) : NONE);

/** @param {number} number */
export const short = (number) => SHORT.format(number);

/** @param {number} perSecond */
export const rate = (perSecond) => (perSecond < 10 ? short(perSecond) : whole(perSecond));

/** @param {number} share */
export const percent = (share) => `${Math.round(share * 100)}%`;

/** @param {number} micros */
export const latency = (micros) => `${Number((micros / 1000).toPrecision(2))} ms`;

/**
 * @param {number} number
 * @param {string} noun
 */
export const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} millis */
export function span(millis) {
  const seconds = Math.floor(millis / 1000);
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (seconds < 60) return `${seconds}s`;
  if (minutes < 60) return `${minutes}m ${seconds % 60}s`;
  return hours < 24 ? `${hours}h ${minutes % 60}m` : `${Math.floor(hours / 24)}d ${hours % 24}h`;
}

/**
 * In the browser's zone.
 * @param {number | null | undefined} unixMillis
 */
export function time(unixMillis) {
  const local = new Date(Number(unixMillis) - new Date(Number(unixMillis)).getTimezoneOffset() * 60_000);
  return unixMillis && local.toJSON() ? local.toJSON().slice(0, -1).replace("T", " ") : NONE;
}

/** The browser's time zone, which may not be the broker's. */
export const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** @param {string} text */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");
