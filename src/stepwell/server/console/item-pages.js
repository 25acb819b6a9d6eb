// Paging through the items of a node that has more than are listed at first.

import { h, put } from "./dom.js";
import { number } from "./format.js";
import { wakeAll } from "./poll.js";
import { button } from "./widgets.js";

const FIRST_ITEMS = 20;
const PAGE_ITEMS = 100;

export function itemPages() {
  let id;
  let [wanted, shown] = [{}, {}];
  // A turn counts from the page on show, so that a double click cannot pass the end.
  const turn = (by) => {
    wanted = { node: id, start: shown.node === id ? shown.start + by : 0 };
    wakeAll();
  };
  const range = h("p.muted", { tabindex: -1 });
  const previous = button("Previous items", () => turn(-PAGE_ITEMS));
  const next = button("", () => turn(PAGE_ITEMS));
  const element = h("div.actions.item-pages", { hidden: true }, range, previous, next);

  /** `query` is the one that `node` was loaded with. */
  function show(node, query) {
    if (node?.id !== id) [id, wanted] = [node?.id, {}];
    shown = query;
    const [isPaged, focused] = [query.node === id, document.activeElement];
    const total = Object.values(node?.counts ?? {}).reduce((sum, each) => sum + each, 0);
    const end = Math.min(query.start + PAGE_ITEMS, total);
    element.hidden = total <= FIRST_ITEMS;
    previous.hidden = !isPaged || !query.start;
    next.hidden = isPaged && end === total;
    if (focused.hidden) range.focus();
    put(next, isPaged ? "Next items" : "List all items");
    const listed = isPaged ? `Items ${query.start} to ${end - 1}` : `${node?.children.length} items`;
    put(range, `${listed} of ${number(total)}`);
  }

  return { element, show, query: () => wanted };
}
