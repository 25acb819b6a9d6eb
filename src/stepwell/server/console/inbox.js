// All that waits for a person, oldest first. What arrives goes to the end, so nothing moves.

import { get, itemPath } from "./api.js";
import { syncCards } from "./card.js";
import { decisionsPane } from "./decisions.js";
import { h, put, redraw } from "./dom.js";
import { number } from "./format.js";
import { grantsPane } from "./grants.js";
import { filterBar, filtersOf, isFiltered } from "./inbox-filters.js";
import { poll } from "./poll.js";
import { inboxLink } from "./routes.js";
import { button, empty, failure, loading } from "./widgets.js";

const PAGE_ITEMS = 25;
const MOST_DECIDED_CARDS = 100;
const PANES = new Map([
  ["", ["Waiting", waitingPane]],
  ["history", ["History", decisionsPane]],
  ["grants", ["Grants", grantsPane]],
]);

export const totalOf = ({ total, is_complete }) => `${number(total)}${is_complete ? "" : "+"}`;

/** A page of the listing may be empty and yet not the last, if the items on it are not this user's to read. */
async function firstItems(query, signal) {
  let page = { items: [], next: query.after };
  do page = await get("pending", { ...filtersOf(query), after: page.next, limit: PAGE_ITEMS }, signal);
  while (!page.items.length && page.next);
  return page;
}

function nothing(query) {
  if (query.after) return empty("inbox", "Nothing newer", "Older items may still be waiting.");
  if (isFiltered(query)) {
    const all = h("a.button", { href: inboxLink() }, "Show all that waits");
    return empty("inbox", "Nothing matches", "Other items may be waiting.", all);
  }
  const calm = "Approvals, questions and calls of unknown outcome show up here as they come.";
  return empty("check", "Nothing is waiting", calm);
}

function waitingPane(query, signal, { id, header, heading }) {
  const cards = new Map();
  const list = h("div.cards");
  const state = h("div", null, loading());
  const [filters, summary] = [filterBar(query), h("p.muted.total")];
  const pager = h("nav.pager", { "aria-label": "Pages" });
  const clear = button("Clear decided", clearDecided, ".quiet");
  const decided = () => [...cards.values()].filter((card) => card.isClosed);
  clear.disabled = true;
  if (!id) header.append(clear);

  function drop(card) {
    cards.delete(card.item.id);
    card.element.remove();
  }

  function clearDecided() {
    decided().forEach(drop);
    heading.focus();
    wake();
  }

  /** The page must not grow all day. Only cards that are out of sight go, and what is in sight stays put. */
  function dropOldest() {
    const isAbove = ({ element }) => element.getBoundingClientRect().bottom < 0;
    const spare = decided().slice(0, -MOST_DECIDED_CARDS).filter(isAbove);
    if (!spare.length) return;
    const { top } = pager.getBoundingClientRect();
    spare.forEach(drop);
    list.closest(".page").scrollTop += pager.getBoundingClientRect().top - top;
  }

  async function count() {
    const filtered = isFiltered(query) && get("inbox", filtersOf(query), signal);
    const [all, matching] = await Promise.all([get("inbox", {}, signal), filtered]);
    return { all, text: `${matching ? `${totalOf(matching)} of ` : ""}${totalOf(all)} waiting` };
  }

  async function refresh() {
    const [page, totals] = id
      ? [{ items: [await get(itemPath(id), {}, signal)] }]
      : await Promise.all([firstItems(query, signal), count()]);
    await syncCards(cards, page.items, signal, { withSource: true });
    if (totals && (cards.size || totals.all.total || isFiltered(query))) {
      filters.offer(totals.all);
      redraw(summary, totals.text, () => totals.text);
    } else redraw(summary, "", () => null);
    for (const { element } of cards.values()) if (!element.parentNode) list.append(element);
    dropOldest();
    clear.disabled = !decided().length;
    redraw(state, !cards.size, () => !cards.size && nothing(query));
    redraw(pager, page.next ?? null, () => [
      id && h("a.button", { href: inboxLink() }, "All that waits"),
      query.after && h("a.button", { href: inboxLink({ ...query, after: null }) }, "Oldest"),
      page.next && h("a.button", { href: inboxLink({ ...query, after: page.next }) }, "Newer"),
    ]);
  }

  const wake = poll(signal, 2000, refresh, (error) => {
    if (!cards.size) redraw(state, error.message, () => failure(error, "item"));
  });
  return [!id && [filters.element, summary], state, list, pager];
}

export function inboxView({ id, query }, signal) {
  const chosen = !id && PANES.has(query.view) ? query.view : "";
  const heading = h("h1", { tabindex: -1 }, "Inbox");
  const header = h("header.page-head", null, heading);
  const tabs = [...PANES].map(([view, [label]]) =>
    h("a", { href: inboxLink({ view }), "aria-current": view === chosen ? "page" : "false" }, label),
  );
  const element = put(
    h("div.page.narrow.inbox"),
    header,
    !id && h("nav.tabs", { "aria-label": "Views of the inbox" }, tabs),
    PANES.get(chosen)[1](query, signal, { id, header, heading }),
  );
  return { title: "Inbox", element };
}
