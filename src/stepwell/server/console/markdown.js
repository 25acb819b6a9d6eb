// Answers in Markdown. The server parses them, and only the elements that are named here are ever made.

import { Problem, connection, post } from "./api.js";
import { h, put } from "./dom.js";
import { line, whole } from "./text.js";
import { button, toast, webLink } from "./widgets.js";

const MOST_CHARACTERS = 100_000;
const MOST_TEXTS = 100;
const NEAR_END_PIXELS = 4;
const PLAIN_TAGS = new Set("p em strong s code blockquote ul li hr thead tbody tr".split(" "));
let waiting = [];
let isAsking = false;

function build(node) {
  if (typeof node === "string") return whole(node);
  const { tag } = node;
  const children = node.children.map(build);
  if (PLAIN_TAGS.has(tag)) return h(tag, null, children);
  // The thread's title is the page's only heading of the first level.
  if (/^h[1-6]$/.test(tag)) return h(`h${Math.min(Number(tag[1]) + 1, 6)}`, null, children);
  switch (tag) {
    case "ol":
      return h("ol", { start: node.start }, children);
    case "th":
    case "td":
      return h(tag, { "data-align": node.align }, children);
    case "table":
      return h("div.table", { tabindex: 0, role: "group", "aria-label": "Table" }, h("table", null, children));
    case "pre":
      return codeBlock(node, children);
    case "a":
      return (node.is_web && webLink(node.address, children)) || [children, " (", line(node.address), ")"];
    case "image": // Fetching it would tell another host whatever the model put in its address.
      return h("span.muted", null, "[Image, not loaded: ", children, " ", line(node.address), "]");
    default:
      return children;
  }
}

function codeBlock({ language, children: [text] }, content) {
  const copy = () =>
    navigator.clipboard.writeText(text).then(
      () => toast("The code was copied."),
      () => toast("The browser did not allow copying."),
    );
  const caption = h("figcaption", null, line(language), navigator.clipboard && button("Copy", copy, ".link"));
  return h("figure", null, caption, h("pre", { tabindex: 0 }, h("code", null, content)));
}

/** `show` gets the text's nodes later, unless it cannot be parsed, or the element is given a newer text first. */
export function format(element, text, show) {
  if (text.length > MOST_CHARACTERS) return;
  waiting = [...waiting.filter((each) => each.element !== element), { element, text, show }];
  queueMicrotask(ask);
}

/** The newest go first, since they are the ones on show. */
function nextBatch() {
  const batch = [];
  let room = MOST_CHARACTERS;
  while (batch.length < MOST_TEXTS && waiting.at(-1)?.text.length <= room) {
    room -= waiting.at(-1).text.length;
    batch.push(waiting.pop());
  }
  return batch;
}

async function ask() {
  if (isAsking || !waiting.length) return;
  isAsking = true;
  const batch = nextBatch();
  try {
    const { trees } = await post("markdown", { texts: batch.map(({ text }) => text) });
    keepEnd(batch[0].element.closest(".scroller"), () =>
      batch.forEach(({ show }, n) => trees[n] && show(trees[n].map(build), trees[n])),
    );
  } catch (error) {
    if (!(error instanceof Problem)) throw error;
    // These are asked for again with the server's next answer. After any other fault they stay as written.
    if (error.isOffline || error.status === 401) return void waiting.unshift(...batch.reverse());
  } finally {
    isAsking = false;
  }
  ask();
}

function keepEnd(scroller, change) {
  const isAtEnd = scroller && scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PIXELS;
  change();
  if (isAtEnd) scroller.scrollTop = scroller.scrollHeight;
}

/** An answer, whole. It is plain text until it has been parsed, and can be turned back into that. */
export function markdown(text) {
  const body = h("div.prose.markdown", null, whole(text));
  const element = h("div.answer", null, body);
  format(element, text, (nodes, tree) => {
    put(body, nodes);
    const paragraphs = tree.map(({ tag, children }) => (tag === "p" ? children.join("") : ""));
    if (paragraphs.join("\n\n") === text.trim()) return;
    let isRaw = false;
    const toggle = button("Show as written", flip, ".link");
    element.append(toggle);

    function flip() {
      isRaw = !isRaw;
      put(body, isRaw ? whole(text) : nodes);
      put(toggle, isRaw ? "Show formatted" : "Show as written");
    }
  });
  return element;
}

connection.addEventListener("same-viewer", ask);
