// The reply that a model is writing, and its reasoning, as they arrive.

import { h, put } from "./dom.js";
import { format } from "./markdown.js";
import { code, spelled } from "./text.js";

const FORMAT_EVERY_MS = 400;

export class LiveReply {
  #text = "";
  #formattedTo = 0;
  #timer = null;
  #rest = h("span");
  #body = h("div.prose.markdown", null, this.#rest);
  #bubble = h("div.message.assistant.draft", { hidden: true }, this.#body);
  #thoughts = h("div.prose.disclosed");
  #thinking = h(
    "details.aside.thinking",
    { hidden: true, open: true },
    h("summary", null, "Thinking"),
    this.#thoughts,
  );
  elements = [this.#thinking, this.#bubble];

  begin() {
    this.end();
    this.#bubble.hidden = false;
  }

  end() {
    this.#clear();
    put(this.#thoughts);
    this.#thinking.hidden = this.#bubble.hidden = true;
  }

  think({ text, offset }) {
    if (offset === 0) put(this.#thoughts);
    this.#thoughts.append(spelled(text));
    this.#thinking.hidden = false;
  }

  write({ text, offset }) {
    if (offset === 0) this.#clear();
    this.#text += text;
    this.#rest.append(spelled(text));
    this.#bubble.hidden = false;
    this.#timer ??= setTimeout(() => this.#format(), FORMAT_EVERY_MS);
  }

  showOutput(value) {
    this.#clear();
    put(this.#body, code(value));
    this.#bubble.hidden = false;
  }

  #clear() {
    [this.#text, this.#formattedTo] = ["", 0];
    this.#rest = h("span");
    put(this.#body, this.#rest);
  }

  /** Only whole lines are formatted, since half of one can look like something else. */
  #format() {
    this.#timer = null;
    const [end, rest] = [this.#text.lastIndexOf("\n") + 1, this.#rest];
    if (end <= this.#formattedTo) return;
    this.#formattedTo = end;
    format(this.#body, this.#text.slice(0, end), (nodes) => {
      if (rest !== this.#rest) return;
      put(this.#body, nodes, put(rest, spelled(this.#text.slice(end))));
    });
  }
}
