// Pictures, files and cited sources. Nothing is ever fetched from another host, which would learn who reads.

import { download, threadPath } from "./api.js";
import { h } from "./dom.js";
import { bytes } from "./format.js";
import { line, prose } from "./text.js";
import { toast, webLink } from "./widgets.js";

const PICTURE = /^image\/(png|jpeg|gif|webp)$/;

export function saveAs(blob, name) {
  // With its own type, a document could be opened as a page of this origin.
  const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** An image or a file, of a message or a result in this thread. */
export function attachment(thread, part) {
  if (part.type === "image") return image(part);
  if (part.url) return h("p.muted", null, "File: ", line(part.url));
  const path = threadPath(thread, `/files/${encodeURIComponent(part.ref)}`);
  const isPicture = PICTURE.test(part.media_type);
  const name = part.name || (isPicture ? "image" : "file");
  const onclick = () =>
    download(path).then(
      (blob) => saveAs(blob, name),
      (error) => toast(error.message),
    );
  const facts = h("span.muted", null, " ", line(part.media_type), `, ${bytes(part.size)}`);
  const element = h("div.file", null, h("p", null, h("button.link", { onclick }, line(name)), facts));
  if (isPicture) drawWhenSeen(element, path);
  return element;
}

function image({ url }) {
  if (/^data:image\/(png|jpeg|gif|webp);base64,/.test(url)) return h("img", { src: url, alt: "An image" });
  return h("p.muted", null, "Image: ", line(url.split(";base64,")[0]));
}

/** An `img` cannot send a token, so its content is fetched. If that fails, the button is still there. */
function drawWhenSeen(element, path) {
  const watcher = new IntersectionObserver(async (entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    watcher.disconnect();
    const blob = await download(path).catch(() => null);
    if (!blob) return;
    const reader = new FileReader();
    reader.onload = () => element.prepend(image({ url: reader.result }));
    reader.readAsDataURL(blob);
  });
  watcher.observe(element);
}

export function sources(citations) {
  const distinct = new Map(citations.map((each) => [JSON.stringify([each.url, each.title, each.quote]), each]));
  return distinct.size > 0 && h("ol.sources", { "aria-label": "Sources" }, [...distinct.values()].map(source));
}

function source({ url, title, quote }) {
  const label = line(title || url || "A source");
  return h("li", null, webLink(url, label) ?? label, quote && prose(quote, "q.prose.muted"));
}
