// The filters above the inbox and its history. They live in the address, so a filtered view can be linked to.

import { h, redraw } from "./dom.js";
import { number } from "./format.js";
import { go, inboxLink } from "./routes.js";
import { spelled } from "./text.js";
import { labelled, select } from "./widgets.js";

export const KINDS = new Map([
  ["approval", "Approval"],
  ["question", "Question"],
  ["frontend_tool", "Result needed"],
  ["uncertain", "Unknown or failed"],
]);
const AGES = new Map([
  ["600", "10 minutes"],
  ["3600", "An hour"],
  ["86400", "A day"],
  ["604800", "A week"],
]);
const FILTERS = [
  ["kind", "Kind", KINDS],
  ["agent", "Agent"],
  ["tool", "Tool"],
  ["owner", "Owner"],
  ["older_than", "Older than", AGES],
];

export const filtersOf = (query) => Object.fromEntries(FILTERS.map(([name]) => [name, query[name]]));
export const isFiltered = (query) => FILTERS.some(([name]) => query[name]);

/** `offer` takes the values of each filter, as `{name, count}`. A count may be left out. */
export function filterBar(query) {
  const element = h("div.filters.of-items", { role: "group", "aria-label": "Filters" });
  const controls = new Map();
  for (const [name] of FILTERS) {
    const onchange = ({ target }) => go(inboxLink({ ...query, after: null, [name]: target.value }));
    controls.set(name, select([], "", { id: `filter-${name}`, onchange }));
  }

  function offer(found) {
    for (const [name, , labels] of FILTERS) {
      const [control, chosen] = [controls.get(name), query[name] ?? ""];
      // A list that someone has open must not change under their hand.
      if (control === document.activeElement && control.length > 2) continue;
      const counts = new Map((found[name] ?? []).map((each) => [each.name, each.count]));
      const values = [...new Set([...(labels?.keys() ?? [...counts.keys()].sort()), chosen])].filter(Boolean);
      const options = values.map((value) => {
        const count = counts.get(value) ? ` (${number(counts.get(value))})` : "";
        return [value, spelled(labels?.get(value) ?? value) + count];
      });
      redraw(control, options, () => [...select([["", "Any"], ...options], chosen).children]);
      control.value = chosen;
    }
    redraw(element, null, () => FILTERS.map(([name, label]) => labelled(label, controls.get(name))));
  }

  // Drawn at once, so that the filter that was just changed keeps the focus.
  if (isFiltered(query) || document.activeElement.id.startsWith("filter-")) offer({});
  return { element, offer };
}
