// JSON that loses nothing. JavaScript's own rounds integers above 2^53, turns 1.0 into 1 and reorders
// keys, so a person could approve other arguments than they saw. In what users, models and tools wrote,
// a number is therefore a Numeral and an object is a Map.

const DATA_KEYS = new Set([
  ...["arguments", "value", "input", "output", "exports", "working_set", "metadata", "matching"],
  ...["enum", "const"], // The choices of a schema, which may be sent back as an answer.
]);
const WORDS = new Map([
  ["true", true],
  ["false", false],
  ["null", null],
]);
export const HIDDEN = /(?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu;

class Numeral {
  constructor(text) {
    this.text = text;
  }
}

function read(text, isAllData) {
  JSON.parse(text); // It words the errors, and what follows can trust the syntax.
  const token = /[\s,:]*([[\]{}"]|[^\s,\]}]+)/y;
  const next = () => token.exec(text)[1];

  function string() {
    const start = token.lastIndex;
    let end = start;
    while (text[end] !== '"') end += text[end] === "\\" ? 2 : 1;
    token.lastIndex = end + 1;
    return JSON.parse(text.slice(start - 1, end + 1));
  }

  function value(first, isData) {
    const members = [];
    if (first === '"') return string();
    if (first === "[") {
      for (let each = next(); each !== "]"; each = next()) members.push(value(each, isData));
      return members;
    }
    if (first === "{") {
      while (next() !== "}") {
        const key = string();
        members.push([key, value(next(), isData || DATA_KEYS.has(key))]);
      }
      return isData ? new Map(members) : Object.fromEntries(members);
    }
    if (WORDS.has(first)) return WORDS.get(first);
    return isData ? new Numeral(first) : Number(first);
  }

  return value(next(), isAllData);
}

export const parseResponse = (text) => read(text, false);
export const parseData = (text) => read(text, true);

/** The data that a text holds, or else the text. */
export function parseIfJson(text) {
  try {
    return parseData(text);
  } catch {
    return text;
  }
}

export function stringify(value, indent = "", margin = "\n") {
  if (value instanceof Numeral) return value.text;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  const inner = margin + indent;
  const write = (member) => stringify(member, indent, inner);
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const members = Array.isArray(value)
    ? value.map(write)
    : [...(value instanceof Map ? value : Object.entries(value))]
        .filter(([, member]) => member !== undefined)
        .map(([key, member]) => `${JSON.stringify(key)}: ${write(member)}`);
  if (!indent || !members.length) return open + members.join(", ") + close;
  return open + inner + members.join(`,${inner}`) + margin + close;
}

export const pretty = (value) => stringify(value, "  ");
export const hasHidden = (text) => text.search(HIDDEN) >= 0;

/** For a text field, where nothing can be marked: what cannot be seen is an escape. */
export function editable(value) {
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return pretty(value).replace(HIDDEN, (found) => found.split("").map(escape).join(""));
}
