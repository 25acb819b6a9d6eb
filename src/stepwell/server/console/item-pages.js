// Paging through the items of a node that has more than are listed at first.

import { h, put } from "./dom.js";
import { number } from "./format.js";
import { wakeAll } from "./poll.js";
import { button } from "./widgets.js";

const FIRST_ITEMS = 20;
const PAGE_ITEMS = 100;

export function itemPages() {
  let query = {};
  let id;
  const turn = (start) => {
    query = { node: id, start };
    wakeAll();
  };
  const range = h("p.muted");
  const previous = button("Previous items", () => turn(Math.max(query.start - PAGE_ITEMS, 0)));
  const next = button("", () => turn(query.node ? query.start + PAGE_ITEMS : 0));
  const element = h("div.actions.item-pages", { hidden: true }, range, previous, next);

  function show(node) {
    if (node?.id !== id) [id, query] = [node?.id, {}];
    const total = Object.values(node?.counts ?? {}).reduce((sum, each) => sum + each, 0);
    const end = Math.min(query.start + PAGE_ITEMS, total);
    element.hidden = total <= FIRST_ITEMS;
    previous.hidden = !query.start;
    next.hidden = end === total;
    put(next, query.node ? "Next items" : "List all items");
    const shown = query.node ? `Items ${query.start} to ${end - 1}` : `${node?.children.length} items`;
    put(range, `${shown} of ${number(total)}`);
  }

  return { element, show, query: () => query };
}
