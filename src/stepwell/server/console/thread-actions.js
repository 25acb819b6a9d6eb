// What can be done to a whole thread. All but an export ask first.

import { download, get, post, remove, runStarter, threadPath } from "./api.js";
import { saveAs } from "./attachments.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { titleOf } from "./format.js";
import { anyInput, textInput } from "./inputs.js";
import { numberOf } from "./log.js";
import { wakeAll } from "./poll.js";
import { go, threadLink, threadsLink } from "./routes.js";
import { line, spelled } from "./text.js";
import { labelled, toast } from "./widgets.js";

const REMEDIES = {
  continue: ["Continue", "The agent goes on from where the run failed."],
  retry: ["Retry", "Only the steps that did not complete run again."],
};

export const remedyOf = ({ failure }) => REMEDIES[failure?.remedy]?.[0];

function obstacle({ reason, limit, may_raise_limit }) {
  if (reason === "budget_limit") return "It will stop again, unless its owner’s budget has room by now.";
  if (!limit) return null;
  if (may_raise_limit) return "What it has used so far counts towards the new limit.";
  return (
    `It will stop again, unless the agent’s limit of ${limit} has been raised. ` +
    "To raise it here, the server needs “--client-may-set limits”."
  );
}

/** Starts a successor of the run that failed. */
export function goOn(thread) {
  const { id, failure } = thread;
  const { run_id, limit, may_raise_limit, error } = failure;
  const [[verb, text], start] = [REMEDIES[failure.remedy], runStarter()];
  const isWhole = limit !== "cost" && limit !== "seconds";
  const amount = h("input", { type: "number", required: true, min: Number(isWhole), step: isWhole ? 1 : "any" });
  const content = [
    h("p", null, line(titleOf(thread))),
    error && h("p.error", null, line(error)),
    h("p.muted", null, text, " ", obstacle(failure)),
    may_raise_limit && labelled(`New limit of ${limit === "cost" ? "US dollars" : limit}`, amount),
  ];
  ask(`${verb} this run?`, content, verb, async () => {
    const limits = may_raise_limit ? { [limit]: amount.valueAsNumber } : null;
    await start({ thread: id, continue_run_id: run_id, limits });
    wakeAll();
  });
}

export function fork(thread, at, title = "Fork this thread?") {
  const until = at ? `up to record ${numberOf(at)}` : "so far";
  const text = `A new thread gets a copy of the conversation ${until}. What tools have done is not undone.`;
  ask(title, h("p", null, text), "Fork", async () => {
    try {
      go(threadLink((await post(threadPath(thread.id, "/fork"), { at })).id));
    } catch (error) {
      const earlier = error.status === 422 && (await stepBefore(thread, at));
      if (!earlier) throw error;
      fork(thread, earlier, "Calls are open there. Fork from before them?");
    }
  });
}

/** The cursor at which the model was last asked, or a run began. */
async function stepBefore(thread, at) {
  const { items } = await get(threadPath(thread.id, "/records"), { before: at });
  return items.findLast(({ type }) => type === "model_requested" || type === "run_started")?.cursor;
}

export function cancel(thread) {
  const reason = textInput("Reason (optional)", { maxlength: 4000 });
  const text = h("p", null, "It stops, with all its children. What tools have done is not undone.");
  const act = async () => {
    // By the run that the person saw, and not by whichever is current when they confirm.
    await post(`runs/${encodeURIComponent(thread.run.id)}/cancel`, { reason: reason.read().trim() || null });
    wakeAll();
  };
  ask("Cancel this run?", [text, reason.element], "Cancel the run", act, ".danger");
}

export function erase(thread) {
  const text = h("p", null, "It is deleted for good, with all its children. This cannot be undone.");
  const act = async () => {
    await remove(threadPath(thread.id));
    toast("The thread was deleted.");
    go(threadsLink());
  };
  ask("Delete this thread?", text, "Delete for good", act, ".danger");
}

export async function save(thread) {
  const blob = await download(threadPath(thread.id, "/export")).catch((error) => toast(error.message));
  if (blob) saveAs(blob, `${thread.id.replace(/[^\w.-]/g, "_")}.jsonl`);
}

export function sendSignal(thread, event) {
  const value = anyInput("Value (optional)");
  ask(`Send the event “${spelled(event)}”?`, value.element, "Send", async () => {
    const given = value.read();
    await post(threadPath(thread.id, "/signals"), { event, value: given === "" ? null : given });
    wakeAll();
  });
}
