// A thread's workspace: the frame around its files and its steps, and uploading.

import { Problem, get, search, threadPath, upload } from "./api.js";
import { ask } from "./dialog.js";
import { h, put, redraw } from "./dom.js";
import { bytes, count, titleOf } from "./format.js";
import { poll, wakeAll } from "./poll.js";
import { filesLink, threadLink } from "./routes.js";
import { line, spelled } from "./text.js";
import { Mistake, button, empty, failure, labelled, loading, toast } from "./widgets.js";
import { filesPane } from "./workspace-files.js";
import { stepsPane } from "./workspace-steps.js";

const MOST_UPLOAD_BYTES = 32_000_000;
const PANES = new Map([
  ["", ["Browse", filesPane]],
  ["steps", ["Steps", stepsPane]],
]);

const mayUpload = (thread) => thread.rights.includes("upload") && !thread.parent;
export const hasFiles = (thread) =>
  thread.has_workspace && (thread.rights.includes("download") || mayUpload(thread));

function askForFiles(thread, folderAtFirst) {
  const chosen = h("input", { type: "file", multiple: true, required: true });
  const folder = h("input", { value: folderAtFirst, autocapitalize: "off", spellcheck: "false" });
  const text = h("p.muted", null, "A file replaces any at its path. The model is told at its next turn.");
  const sent = new Set(); // After a failure, only the rest are sent again.

  async function send(file) {
    const path = [folder.value.trim().replace(/\/+$/, ""), file.name].filter(Boolean).join("/");
    const key = JSON.stringify([path, file.size, file.lastModified]);
    if (sent.has(key)) return;
    // The file's own type is left off, since the server refuses those of forms.
    await upload(threadPath(thread.id, `/workspace/file${search({ path })}`), new Blob([file])).catch(
      (error) => {
        throw new Problem(error.status, `${file.name} was not uploaded. ${error.message}`);
      },
    );
    sent.add(key);
  }

  ask(
    "Upload files",
    [labelled("Files", chosen), labelled("Into the folder", folder), text],
    "Upload",
    async () => {
      const files = [...chosen.files];
      const large = files.find((file) => file.size > MOST_UPLOAD_BYTES);
      if (large)
        throw new Mistake(`${large.name} is larger than ${bytes(MOST_UPLOAD_BYTES)}. Nothing was uploaded.`);
      try {
        for (const file of files) await send(file);
      } finally {
        wakeAll();
      }
      toast(`Uploaded ${count(files.length, "file")}.`);
    },
  );
}

export function workspaceView({ id, tab, query }, signal) {
  const key = PANES.has(tab) ? tab : "";
  const links = [...PANES].map(([each, [label]]) => {
    const current = each === key ? "page" : "false";
    return h("a", { id: `tab-${label}`, href: filesLink(id, each), "aria-current": current }, label);
  });
  const tabs = h("nav.tabs", { "aria-label": "Views of the files" }, links);
  const add = button("Upload", () => askForFiles(thread, query.folder), ".primary");
  const [back, stale, body] = [h("p.muted"), h("p.error", { role: "alert" }), h("div", null, loading())];
  let thread, pane, loadedAt;
  add.hidden = true;

  async function refresh() {
    thread = await get(threadPath(id), {}, signal);
    redraw(back, thread.title, () => [
      "Of ",
      h("a", { href: threadLink(id) }, line(titleOf(thread))),
    ]);
    add.hidden = !mayUpload(thread);
    tabs.hidden = !thread.rights.includes("download");
    if (tabs.hidden) {
      loadedAt = undefined;
      return put(body, empty("file", "These files are not shown", "That needs the right “download”."));
    }
    pane ??= PANES.get(key)[1](thread, query, signal);
    // The files change only when the journal grows.
    const { cursor } = thread;
    if (loadedAt !== cursor) await pane.refresh();
    loadedAt = cursor;
    put(stale);
    if (!pane.element.parentNode) put(body, pane.element);
  }

  function fail(error) {
    if (error.status === 404 && thread && !pane?.element.parentNode) {
      put(body, empty("file", "No files", spelled(error.message)));
    } else if (!pane?.element.parentNode || [403, 404].includes(error.status)) {
      put(body, failure(error, "thread"));
    } else if (error.status !== 401) put(stale, `This may be out of date. ${spelled(error.message)}`);
  }

  poll(signal, 3000, refresh, fail);
  const head = h("header.page-head", null, h("h1", { tabindex: -1 }, "Files"), add);
  return { title: "Files", element: h("div.page.sections", null, head, back, tabs, stale, body) };
}
