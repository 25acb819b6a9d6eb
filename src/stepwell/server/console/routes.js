// The console's own addresses. Each begins with `#/`, so no text from outside can make a link leave it.

import { search } from "./api.js";

export const inboxLink = (query) => `#/inbox${search(query)}`;
export const itemLink = (id) => `#/inbox/${encodeURIComponent(id)}`;
export const threadsLink = (query) => `#/threads${search(query)}`;
export const threadLink = (id, tab) => `#/threads/${encodeURIComponent(id)}${tab ? `/${tab}` : ""}`;
export const operationsLink = (tab, query) => `#/operations/${tab}${search(query)}`;
export const filesLink = (id, tab, query) =>
  `#/files/${encodeURIComponent(id)}${tab ? `/${tab}` : ""}${search(query)}`;

export function go(link) {
  location.hash = link;
}

export function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export function currentRoute() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [section, id, tab] = path.split("/").map(decoded);
  return { section: section || "inbox", id, tab, query: Object.fromEntries(new URLSearchParams(query)) };
}
