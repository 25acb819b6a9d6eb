// What has been decided, by whom and when. It is loaded once, so that nothing moves while someone reads.

import { get } from "./api.js";
import { nameOf, outcomeOf, wordingOf } from "./choices.js";
import { h, put } from "./dom.js";
import { moment } from "./format.js";
import { filterBar, filtersOf, isFiltered } from "./inbox-filters.js";
import { poll } from "./poll.js";
import { inboxLink, itemLink } from "./routes.js";
import { line } from "./text.js";
import { empty, failure, loading } from "./widgets.js";

const PAGE_DECISIONS = 50;

function row(item) {
  const { agent, owner, closed, votes } = item;
  const voters = votes.length > 0 && `with votes from ${votes.map(nameOf).join(", ")}`;
  const facts = [wordingOf(item).label, agent, owner && `for ${owner}`, voters].filter(Boolean).join(" · ");
  return h(
    "a.row.decision",
    { href: itemLink(item.id), "data-stop": true },
    h("span.title", null, line(item.tool || item.title), h("small", null, line(facts))),
    h("span", null, line(outcomeOf(item, closed))),
    h("time", null, moment(closed.at)),
  );
}

const valuesOf = (items, field) => items.map((item) => ({ name: item[field] }));

export function decisionsPane(query, signal) {
  const [filters, list] = [filterBar(query), h("div", null, loading())];
  let hasLoaded;

  async function load() {
    if (hasLoaded) return;
    const asked = { ...filtersOf(query), after: query.after, limit: PAGE_DECISIONS };
    const { items, next } = await get("decisions", asked, signal);
    hasLoaded = true;
    filters.offer(Object.fromEntries(["agent", "tool", "owner"].map((name) => [name, valuesOf(items, name)])));
    const none = isFiltered(query) || query.after || next ? "No decisions here match" : "No decisions yet";
    const rows = items.map((item) => h("li", null, row(item)));
    put(
      list,
      rows.length ? h("ul.rows", null, rows) : empty("inbox", none, "Closed items are listed here."),
      h(
        "nav.pager",
        { "aria-label": "Pages" },
        query.after && h("a.button", { href: inboxLink({ ...query, after: null }) }, "Newest"),
        next && h("a.button", { href: inboxLink({ ...query, after: next }) }, "Older"),
      ),
    );
  }

  poll(signal, 4000, load, (error) => put(list, failure(error)));
  return [filters.element, list];
}
