// Messages that are not sent yet. They outlive a reload in this tab's storage, for their writer alone.

import { connection, currentViewer } from "./api.js";

const KEY = `stepwell:${location.pathname}:drafts`;
let drafts = new Map();
let state = "unread"; // Then "stored", or "withheld" while nobody is signed in, and at last "forgotten".

function store(entries) {
  try {
    sessionStorage.removeItem(KEY);
    if (entries.length) sessionStorage.setItem(KEY, JSON.stringify({ viewer: currentViewer(), entries }));
  } catch {
    // The browser refuses storage, or it is full. The drafts then last as long as the page.
  }
}

function stored() {
  try {
    const { viewer, entries } = JSON.parse(sessionStorage.getItem(KEY));
    return new Map(viewer === currentViewer() ? entries : []);
  } catch {
    return new Map();
  }
}

export const draftOf = (thread) => drafts.get(thread);

export function keepDraft(thread, text) {
  if (text) drafts.set(thread, text);
  else drafts.delete(thread);
  if (state === "stored") store([...drafts]);
}

export function forgetDrafts() {
  state = "forgotten";
  drafts.clear();
  store([]);
}

// The server's first answer tells who is there. Drafts that another user left are erased unread.
connection.addEventListener("same-viewer", () => {
  if (state === "stored" || state === "forgotten") return;
  if (state === "unread") drafts = stored();
  state = "stored";
  store([...drafts]);
});
connection.addEventListener("unauthorized", () => {
  if (state !== "forgotten") state = "withheld";
  store([]);
});
