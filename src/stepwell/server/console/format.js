// Numbers and times, in words.

const whole = new Intl.NumberFormat("en");
const dateTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const timeOnly = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

export const number = (value) => whole.format(value);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const moment = (at) => dateTime.format(at * 1000);
export const clock = (at) => timeOnly.format(at * 1000);
export const words = (name) => name.replaceAll("_", " ");
export const sentence = (name) => words(name).replace(/^./, (first) => first.toUpperCase());

export const titleOf = (thread) => thread.title || thread.agent || "Untitled";

export function duration(seconds) {
  if (seconds < 1) return `${Math.max(Math.round(seconds * 1000), 0)} ms`;
  if (seconds < 90) return `${seconds.toFixed(1)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

export function ago(at) {
  const seconds = Date.now() / 1000 - at;
  return seconds < 90 ? "just now" : `${duration(seconds)} ago`;
}

export function cost(dollars) {
  if (dollars == null) return "";
  return dollars > 0 && dollars < 0.0001 ? "<$0.0001" : `$${dollars.toFixed(dollars < 1 ? 4 : 2)}`;
}

export function bytes(size) {
  if (size < 1000) return count(size, "byte");
  return size < 1e6 ? `${Math.round(size / 1000)} kB` : `${(size / 1e6).toFixed(1)} MB`;
}

export function tokens(usage) {
  if (!usage?.input_tokens && !usage?.output_tokens) return "";
  const reasoning = usage.reasoning_tokens ? ` (${number(usage.reasoning_tokens)} reasoning)` : "";
  return `${number(usage.input_tokens)} in, ${number(usage.output_tokens)} out${reasoning}`;
}
