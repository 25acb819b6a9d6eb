// Browsing a workspace by folder. A preview is text or a plain picture, so no file can run on this origin.

import { download, get, threadPath } from "./api.js";
import { saveAs } from "./attachments.js";
import { dialog } from "./dialog.js";
import { h, put } from "./dom.js";
import { redrawInPlace } from "./figures.js";
import { bytes, sentence } from "./format.js";
import { numberOf } from "./log.js";
import { filesLink } from "./routes.js";
import { code, exact, spelled } from "./text.js";
import { button, empty, icon, loading, toast } from "./widgets.js";

const PAGE_ROWS = 200;
const MOST_TEXT_BYTES = 1_000_000;
const MOST_PICTURE_BYTES = 10_000_000;
const PICTURE = /\.(png|jpe?g|gif|webp)$/i;
const TONES = { added: "good", changed: "warn", deleted: "bad" };
const LAST_CHARACTER = "\u{10ffff}";

/** The query of a file's `url` has the exact bytes of its name, and the moment of the listing. */
const fetchFile = (thread, { url }) =>
  download(threadPath(thread, `/workspace/file${url.slice(url.indexOf("?"))}`));

function save(thread, file) {
  fetchFile(thread, file).then(
    (blob) => saveAs(blob, file.path.split("/").at(-1)),
    (error) => toast(error.message),
  );
}

const note = (text) => h("p.muted", null, text);

/** The type comes from our own list, and a browser never takes such a picture for an SVG. */
async function picture(blob, suffix) {
  const reader = new FileReader();
  reader.readAsDataURL(new Blob([blob], { type: `image/${suffix.toLowerCase().replace("jpg", "jpeg")}` }));
  await new Promise((resume) => (reader.onloadend = resume));
  const onerror = ({ target }) => target.replaceWith(note("This is not the picture that its name says."));
  return h("img", { src: reader.result, alt: "The picture in this file", onerror });
}

async function content(thread, file) {
  const suffix = PICTURE.exec(file.path)?.[1];
  if (!file.size) return note("This file is empty.");
  if (file.size > (suffix ? MOST_PICTURE_BYTES : MOST_TEXT_BYTES)) return note("It is too large to show.");
  const blob = await fetchFile(thread, file);
  if (suffix) return picture(blob, suffix);
  const text = await blob.text();
  return text.includes("\0") ? note("It is not text, so it is not shown.") : code(text);
}

async function preview(thread, file) {
  const shown = h("div.preview", null, loading());
  const actions = h(
    "div.actions",
    null,
    button(`Download (${bytes(file.size)})`, () => save(thread, file)),
  );
  dialog(spelled(file.path), h("div.stack", null, actions, shown), "dialog.wide.previewing");
  const failed = (error) => h("p.error", { role: "alert" }, spelled(error.message));
  put(shown, await content(thread, file).catch(failed));
}

/** The server lists paths in order, so a folder is one row, and all else in it is skipped. */
async function list(thread, { folder, after, at, changed }, signal) {
  const [prefix, rows] = [folder ? `${folder}/` : "", new Map()];
  after ??= encodeURIComponent(prefix);
  for (;;) {
    const query = { at, after, changed, limit: PAGE_ROWS };
    const page = await get(threadPath(thread, "/workspace/files"), query, signal);
    let inside;
    for (const file of page.items) {
      if (!file.path.startsWith(prefix)) return { rows: [...rows.values()] };
      const end = changed ? -1 : file.path.indexOf("/", prefix.length);
      inside = end >= 0 && file.path.slice(0, end);
      const name = (inside || file.path).slice(prefix.length);
      rows.set(inside || file, inside ? { name, folder: inside } : { name, ...file });
    }
    // A name that is not UTF-8 cannot be spelled here, so its folder is paged through.
    const canSkip = inside && !inside.includes("\ufffd");
    after = page.next && (canSkip ? encodeURIComponent(`${inside}/${LAST_CHARACTER}`) : page.next);
    if (!after || rows.size >= PAGE_ROWS) return { rows: [...rows.values()], next: after };
    at = page.at;
  }
}

export function filesPane({ id }, query, signal) {
  const { folder, at, changed } = query;
  const link = (label, given, selector = "a") =>
    h(selector, { href: filesLink(id, "", { at, ...given }) }, label);
  const listing = h("div");
  let latest;

  function row(entry, n) {
    if (entry.folder) {
      const href = filesLink(id, "", { at, folder: entry.folder });
      return h("li", null, icon("folder"), h("a", { href, "data-stop": true }, exact(entry.name)));
    }
    const { name, change, size, link_target, url } = entry;
    // A row is not redrawn when only the moment in its `url` has moved, so a press takes the newest.
    const press = (act) => ({
      id: `${act.name}-${encodeURIComponent(name)}`,
      onclick: () => act(id, latest.rows[n]),
    });
    return h(
      "li",
      null,
      icon("file"),
      url
        ? h("button.link", { ...press(preview), "data-stop": true }, exact(name))
        : h("span", null, exact(name), link_target && [" → ", exact(link_target)]),
      change && h("span.badge", { "data-tone": TONES[change] }, sentence(change)),
      url && h("small", null, bytes(size)),
      url && h("button.link", { ...press(save), "aria-label": `Download ${spelled(name)}` }, "Download"),
    );
  }

  function draw({ rows, next }) {
    const none = () =>
      empty(
        "file",
        changed ? "No changes" : "No files here",
        "Uploads and what the agent writes are listed here.",
      );
    const pages = [
      query.after && link("First", { folder, changed }, "a.button"),
      next && link("Next", { folder, changed, after: next }, "a.button"),
    ];
    return [
      rows.length ? h("ul.rows.entries", null, rows.map(row)) : none(),
      h("nav.pager", { "aria-label": "Pages" }, pages),
    ];
  }

  async function refresh() {
    latest = await list(id, query, signal);
    const facts = [latest.next, latest.rows.map((entry) => ({ ...entry, url: null }))];
    redrawInPlace(listing, facts, () => draw(latest));
  }

  const names = folder?.split("/") ?? [];
  const trail = names.map((name, n) => [
    " / ",
    link(exact(name), { folder: names.slice(0, n + 1).join("/") }),
  ]);
  const where = h(
    "div.whereabouts",
    null,
    h("nav", { "aria-label": "Folders" }, link("All files", {}), changed ? " / Changed" : trail),
    !changed && link("Only what changed", { changed: true }),
  );
  const past =
    at && h("p.muted", null, `As of record ${numberOf(at)}. `, link("Show the latest", { at: null, folder }));
  return { element: h("div.stack", null, past, where, listing), refresh };
}
