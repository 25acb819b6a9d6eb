// One thread in the list, with why it failed and the way to go on.

import { h, redraw } from "./dom.js";
import { ago, count, moment, sentence, titleOf } from "./format.js";
import { threadLink } from "./routes.js";
import { line, spelled } from "./text.js";
import { goOn, remedyOf } from "./thread-actions.js";
import { badge } from "./widgets.js";

function note({ failure, pending }) {
  if (failure) {
    const text = [sentence(failure.reason), failure.error].filter(Boolean).join(": ");
    return h("small.reason", null, line(text));
  }
  return pending > 0 && h("small", null, `${count(pending, "item")} for a person`);
}

const found = ({ excerpt, title }) => ![title, ""].includes(excerpt) && h("small.excerpt", null, line(excerpt));

const cells = (thread) => [
  h("span.title", null, line(titleOf(thread)), found(thread), h("small.mono", null, line(thread.id)), note(thread)),
  h("span.agent", null, line(thread.agent ?? ""), thread.owner && h("small.owner", null, line(thread.owner))),
  badge(thread.status),
  h("time", { title: moment(thread.updated_at) }, ago(thread.updated_at)),
];

function remedy(thread, link) {
  const verb = remedyOf(thread);
  const onclick = () => {
    link.focus(); // The dialog gives the focus back to this, since the button will be gone.
    goOn(thread);
  };
  const attributes = { type: "button", "aria-label": `${verb}: ${spelled(titleOf(thread))}`, onclick };
  return verb && h("button", attributes, verb);
}

export function threadRow(id) {
  const link = h("a.row", { href: threadLink(id), "data-stop": true });
  const actions = h("div.remedy");
  const update = (thread) => {
    redraw(link, [thread, ago(thread.updated_at)], () => cells(thread));
    redraw(actions, thread.failure, () => remedy(thread, link));
  };
  return { element: h("li", null, link, actions), update };
}
