// Standing approvals: the fields for giving one, and the list in which one is revoked.

import { get, remove } from "./api.js";
import { ask } from "./dialog.js";
import { h, redraw } from "./dom.js";
import { moment } from "./format.js";
import { poll } from "./poll.js";
import { inboxLink, threadLink } from "./routes.js";
import { exact, fields, line } from "./text.js";
import { button, empty, failure, labelled, loading, select } from "./widgets.js";

const PAGE_GRANTS = 50;
const LIFETIMES = [
  ["3600", "An hour"],
  ["86400", "A day"],
  ["604800", "A week"],
  ["", "Until it is revoked"],
];

/** It starts as the narrowest grant: these very arguments, in this thread, for an hour. */
export function grantInput(item) {
  const checkbox = () => h("input", { type: "checkbox", checked: true });
  const boxes = [...item.arguments.keys()].map((name) => [name, checkbox()]);
  const everywhere = item.owner ? [["owner", "In all of this owner’s threads"]] : [];
  const scope = select([["tree", "In this thread"], ...everywhere], "tree");
  const lifetime = select(LIFETIMES, "3600");
  const element = h(
    "div.stack",
    null,
    boxes.map(([name, box]) => h("label.check", null, box, h("span", null, "Only for the same ", exact(name)))),
    labelled("Where", scope),
    labelled("For how long", lifetime),
  );
  const read = () => ({
    always: true,
    matching: new Map(boxes.filter(([, box]) => box.checked).map(([name]) => [name, item.arguments.get(name)])),
    scope: scope.value,
    expires_in: lifetime.value ? Number(lifetime.value) : null,
  });
  return { element, read };
}

function grantCard(grant, onRevoked) {
  const revoke = () =>
    ask("Revoke this grant?", h("p", null, "Later calls will be asked about again."), "Revoke", async () => {
      await remove(`grants/${encodeURIComponent(grant.id)}`);
      onRevoked();
    });
  const giver = grant.by === "token" ? "with the server’s token" : `by ${grant.by ?? "someone"}`;
  const given = `Given ${giver} on ${moment(grant.at)}.`;
  return h(
    "article.card",
    { tabindex: -1, "data-stop": true },
    h("h2", null, h("code", null, exact(grant.tool)), " is allowed"),
    grant.matching.size ? fields(grant.matching) : h("p", null, "With any arguments."),
    h("p.muted", null, line(given), grant.expires_at && ` It ends on ${moment(grant.expires_at)}.`),
    grant.root
      ? h("a.source", { href: threadLink(grant.root) }, "In the thread ", line(grant.root))
      : h("p.muted", null, line(`Wherever ${grant.agent} works for ${grant.owner}`)),
    grant.may_revoke && h("div.actions", null, button("Revoke", revoke)),
  );
}

export function grantsPane({ after }, signal) {
  const element = h("div.cards", { tabindex: -1 }, loading());
  let hasLoaded;

  function onRevoked() {
    wake();
    setTimeout(() => element.focus()); // The dialog gives the focus back to a button that is about to go.
  }

  async function refresh() {
    const page = await get("grants", { after, limit: PAGE_GRANTS }, signal);
    hasLoaded = true;
    const calm = "“Always allow” on an approval gives one. Calls that it covers are not asked about.";
    redraw(element, page, () => [
      page.items.map((grant) => grantCard(grant, onRevoked)),
      !page.items.length && !page.next && empty("check", after ? "No more grants" : "No grants", calm),
      h(
        "nav.pager",
        { "aria-label": "Pages" },
        after && h("a.button", { href: inboxLink({ view: "grants" }) }, "Oldest"),
        page.next && h("a.button", { href: inboxLink({ view: "grants", after: page.next }) }, "Newer"),
      ),
    ]);
  }

  const wake = poll(signal, 4000, refresh, (error) => hasLoaded || redraw(element, null, () => failure(error)));
  return element;
}
