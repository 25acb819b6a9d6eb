// The steps that changed a workspace, each with its diff, and rewinding to one.

import { download, get, post, search, threadPath } from "./api.js";
import { saveAs } from "./attachments.js";
import { ask } from "./dialog.js";
import { h, put } from "./dom.js";
import { count, moment } from "./format.js";
import { numberOf } from "./log.js";
import { filesLink, go, threadLink } from "./routes.js";
import { line, spelled } from "./text.js";
import { button, disclosure, empty, loading } from "./widgets.js";

const PAGE_STEPS = 50;
const MOST_DIFF_LINES = 2000;
const MOST_DIFF_BYTES = 500_000;
const CAUSES = {
  call: "A call",
  upload: "An upload",
  attachment: "Files of a message",
  child: "A child",
  rewind: "A message was taken back",
};
const TAGS = { "+": "ins", "-": "del", "@": "i" };

/** Every line of a file has a sign before it, so none can pass for a heading. */
function coloured(lines) {
  let isHeading = true;
  return lines.map((text) => {
    if (text.startsWith("diff --git ")) isHeading = true;
    else if (text.startsWith("@@")) isHeading = false;
    return h(isHeading ? "b" : (TAGS[text[0]] ?? "span"), null, `${spelled(text)}\n`);
  });
}

async function diff(thread, { since, at }) {
  const blob = await download(threadPath(thread, `/workspace/diff${search({ since, at })}`));
  if (!blob.size) return h("p.muted", null, "No file differs.");
  const lines = (await blob.slice(0, MOST_DIFF_BYTES).text()).replace(/\n$/, "").split("\n");
  const shown = lines.slice(0, MOST_DIFF_LINES);
  const isCut = shown.length < lines.length || blob.size > MOST_DIFF_BYTES;
  return [
    h("pre.diff", null, coloured(shown)),
    isCut && h("p.muted", null, `It is cut after ${count(shown.length, "line")}. The download has it all.`),
    button("Download the diff", () => saveAs(blob, `step-${numberOf(at)}.diff`), ".link"),
  ];
}

function rewind(thread, step) {
  const text =
    "A new thread gets the conversation and the files as they were after this step. " +
    "This thread stays as it is, and what tools have done outside the workspace is not undone.";
  ask("Rewind to this step?", h("p", null, text), "Rewind in a new thread", async () => {
    go(threadLink((await post(threadPath(thread, "/fork"), { at: step.fork_at })).id));
  });
}

export function stepsPane({ id, rights, parent }, { after }, signal) {
  const [list, pager] = [h("div"), h("nav.pager", { "aria-label": "Pages" })];
  const mayRewind = rights.includes("fork") && !parent;
  let rows = new Map();

  function row(step) {
    const back = button("Rewind to here", () => rewind(id, step));
    const details = () => {
      const shown = h("div.stack", null, loading());
      const failed = (error) => h("p.error", { role: "alert" }, spelled(error.message));
      diff(id, step)
        .catch(failed)
        .then((content) => put(shown, content));
      const browse = h("a.button", { href: filesLink(id, "", { at: step.at }) }, "Files at this step");
      return [h("div.actions", null, browse, back), shown];
    };
    const summary = [
      h("strong", null, step.tool ? line(step.tool) : CAUSES[step.cause]),
      h("small", null, `Record ${numberOf(step.at)}, ${moment(step.changed_at)}`),
    ];
    const element = disclosure("details", summary, details);
    element.firstChild.dataset.stop = "";
    // A step has nowhere to fork until the calls beside it have ended.
    const update = (latest) => (back.hidden = !mayRewind || !(step = latest).fork_at);
    return { element: h("li", null, element), update };
  }

  async function refresh() {
    const { items, next } = await get(
      threadPath(id, "/workspace/steps"),
      { after, limit: PAGE_STEPS },
      signal,
    );
    const known = rows;
    rows = new Map(items.map((step) => [step.at, known.get(step.at) ?? row(step)]));
    for (const step of items) rows.get(step.at).update(step);
    if (!rows.size) put(list, empty("file", "No changes here", "Each step that changes a file is listed."));
    else if (!known.size) put(list, h("ul.rows.changes"));
    // The rows that are there stay in place, so that an open diff keeps its focus and selection.
    for (const [at, { element }] of known) if (!rows.has(at)) element.remove();
    list.firstChild.prepend(...[...rows].filter(([at]) => !known.has(at)).map(([, { element }]) => element));
    put(
      pager,
      after && h("a.button", { href: filesLink(id, "steps") }, "Newest"),
      next && h("a.button", { href: filesLink(id, "steps", { after: next }) }, "Older"),
    );
  }

  return { element: h("div", null, list, pager), refresh };
}
