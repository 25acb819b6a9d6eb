// Showing what users, models and tools wrote.

import { h, put } from "./dom.js";
import { count } from "./format.js";
import { HIDDEN, pretty } from "./json.js";

// Prose keeps the joiners and marks that emoji and many scripts need.
const MISLEADING = /(?![\n\r\t])[\p{Cc}\u202a-\u202e\u2066-\u2069\u{e0000}-\u{e007f}]/gu;
const MOST_MARKS = 200;
const CLIP_CHARACTERS = 4000;

const codeOf = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;

function marked(text, pattern) {
  const pieces = [];
  let end = 0;
  for (const found of text.matchAll(pattern)) {
    if (pieces.length === 2 * MOST_MARKS) break;
    pieces.push(text.slice(end, found.index), h("mark", { title: "A hidden character" }, codeOf(found[0])));
    end = found.index + found[0].length;
  }
  return [...pieces, spelled(text.slice(end), pattern)];
}

/** As a string, for where there can be no marks. */
export const spelled = (text, pattern = MISLEADING) => text.replace(pattern, (x) => `‹${codeOf(x)}›`);

/** Whole, and with every character that cannot be seen shown by its code. */
export const exact = (text) => h("bdi", { dir: "ltr" }, marked(text, HIDDEN));

export const line = (text) => h("bdi", null, spelled(text.slice(0, 300)));

export const whole = (text) => marked(text, MISLEADING);

export function prose(text, selector = "div.prose") {
  const element = h(selector, null, marked(text.slice(0, CLIP_CHARACTERS), MISLEADING));
  if (text.length > CLIP_CHARACTERS) {
    const onclick = () => put(element, whole(text));
    element.append("… ", h("button.link", { onclick }, `Show all ${count(text.length, "character")}`));
  }
  return element;
}

export const code = (value) => prose(typeof value === "string" ? value : pretty(value), "pre");

/** A string is in quotes, so that "5" is not taken for 5, and a space at its end shows. */
export function fields(values) {
  const rows = [...values].map(([name, value]) => [
    h("dt", null, exact(name)),
    h("dd", null, typeof value === "string" ? h("q", null, exact(value)) : exact(pretty(value))),
  ]);
  return h("dl.fields", null, rows);
}
