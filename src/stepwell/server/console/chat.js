// A thread's conversation, with what waits in its tree, and the box to write in.

import { get } from "./api.js";
import { syncCards } from "./card.js";
import { composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { h, redraw } from "./dom.js";
import { moment } from "./format.js";
import { Log } from "./log.js";
import { wakeAll } from "./poll.js";
import { line } from "./text.js";

const PAGE_ITEMS = 25;

/** What a run waits for, beside people. No record tells it. */
function statusNote(result) {
  return [
    result?.awaited.slice(0, 5).map(([, event]) => h("p.note", null, "Waiting for the event ", line(event))),
    result?.resume_at && h("p.note", null, `Goes on by itself at ${moment(result.resume_at)}`),
  ];
}

export function chatPane(thread, signal, { cards, agents }) {
  const { id, parent, rights } = thread();
  const log = new Log(id, signal, () => new Conversation(id, cards, thread().agent));
  const result = h("div.log");
  const isWorkflow = agents.some(({ name, is_workflow }) => is_workflow && name === thread().agent);
  const talkers = agents.filter((each) => !each.is_workflow).map((each) => each.name);
  const writer = composer(id, talkers, () => log.showEnd().then(wakeAll));
  const closed =
    (parent && "A child takes no messages. Fork it to go on from its conversation.") ||
    (isWorkflow && "A workflow takes no messages. Start a new thread to run it again.") ||
    (!rights.includes("run") && "You may read this thread, but not write to it.");
  log.element.append(result);
  log.element.ariaLabel = "Conversation";

  async function refresh() {
    const { status, run, pending } = thread();
    const isBusy = status === "running" || status === "waiting";
    writer.update(isBusy, thread());
    await log.refresh(thread());
    for (const [key, card] of cards) if (card.isClosed && !card.element.isConnected) cards.delete(key);
    const { items } =
      pending || isBusy ? await get("pending", { thread: id, limit: PAGE_ITEMS }, signal) : { items: [] };
    await log.stayAtEnd(async () => {
      await syncCards(cards, items, signal);
      // A child's item has no record here, and an old one's may be outside the window.
      for (const { isClosed, element } of cards.values())
        if (!isClosed && !element.isConnected) log.append(element);
      redraw(result, [run?.result?.awaited, run?.result?.resume_at], () => statusNote(run?.result));
    });
  }

  const footer = closed ? h("p.composer.muted", null, closed) : writer.element;
  return { element: h("div.pane.chat", null, log.element, footer), refresh };
}
