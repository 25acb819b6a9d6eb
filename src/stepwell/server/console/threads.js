// The list of threads, a page at a time. Rows change in place, and new ones wait until they are asked for.

import { get } from "./api.js";
import { h, put } from "./dom.js";
import { startThread } from "./new-thread.js";
import { poll } from "./poll.js";
import { threadLink, threadsLink } from "./routes.js";
import { line } from "./text.js";
import { apiQuery, threadFilters } from "./thread-filters.js";
import { threadRow } from "./thread-row.js";
import { unlistedReader } from "./unlisted.js";
import { button, empty, failure, loading } from "./widgets.js";

const PAGE_THREADS = 50;

export function threadsView({ query }, signal) {
  const { parent, after } = query;
  const rows = new Map();
  const readUnlisted = unlistedReader(rows, signal);
  const list = h("div", null, loading());
  const heading = h("h1", { tabindex: -1 }, "Threads");
  const pager = h("nav.pager", { "aria-label": "Pages" });
  const news = button("Show changes", () => (show(latest), heading.focus()), ".news");
  const { filters, open, offerAgents } = threadFilters(query);
  let latest, hasAgents;
  news.hidden = true;

  function nothing() {
    if (Object.keys(query).every((name) => name === "order")) {
      const start = button("Start a thread", startThread, ".primary");
      return empty("threads", "No threads yet", "Each conversation with an agent is a thread.", start);
    }
    const all = h("a.button", { href: threadsLink() }, "Show all threads");
    const hint = query.search ? "One message must have all the words. Try fewer." : "Try fewer filters.";
    return empty("threads", "No threads match", hint, all);
  }

  function show(page) {
    rows.clear();
    for (const { id } of page.items) rows.set(id, threadRow(id));
    const items = [...rows.values()].map((row) => row.element);
    put(list, rows.size ? h("ul.rows", null, items) : nothing());
    put(
      pager,
      after && h("a.button", { href: threadsLink({ ...query, after: null }) }, "Newest"),
      page.next && h("a.button", { href: threadsLink({ ...query, after: page.next }) }, "Older"),
    );
    update(page);
  }

  function update(page) {
    for (const thread of page.items) rows.get(thread.id)?.update(thread);
    const shown = [...rows.keys()];
    news.hidden = page.items.length === rows.size && page.items.every(({ id }, index) => id === shown[index]);
  }

  async function refresh() {
    const isFirst = !latest;
    latest = await get("threads", { ...apiQuery(query), limit: PAGE_THREADS }, signal);
    if (isFirst || (!rows.size && latest.items.length)) show(latest);
    update({ items: await readUnlisted(latest) });
    update(latest);
    if (hasAgents) return;
    // A thread may have been handed over to an agent that no client can name.
    const served = (await get("agents", {}, signal)).items.map(({ name }) => name);
    offerAgents([...served, ...latest.items.map((thread) => thread.agent)]);
    hasAgents = true;
  }

  poll(signal, 3000, refresh, (error) => latest || put(list, failure(error, "thread")));
  const element = h(
    "div.page",
    null,
    h("header.page-head", null, heading, news),
    parent && h("p.muted", null, "Children of ", h("a", { href: threadLink(parent, "tree") }, line(parent))),
    h("div.thread-finder", null, filters, open),
    list,
    pager,
  );
  return { title: "Threads", element };
}
