// What each kind of pending item says, and the choices that it offers.
//
// A choice with no `confirm` is made in one tap. Any other opens a form with its `note` and `input`.

import { h } from "./dom.js";
import { grantInput } from "./grants.js";
import { anyInput, argumentsInput, findingInput, schemaInput, textInput } from "./inputs.js";
import { stringify } from "./json.js";
import { exact } from "./text.js";

const name = (text) => h("code", null, exact(text));
const approve = (label) => ({ type: "approve", label, style: ".primary" });

const deny = (label, confirm, note) => ({
  type: "deny",
  label,
  confirm,
  note,
  confirmStyle: ".danger",
  input: () => textInput("Reason, for the agent (optional)", { maxlength: 4000 }),
  body: (reason) => ({ reason: reason.trim() || null }),
});

const answer = (label, confirm, input) => ({
  type: "answer",
  label,
  confirm,
  input,
  style: ".primary",
  body: (value) => ({ value }),
});

function failedUndo(item) {
  const verdict = "A person did this by hand.";
  const retry = {
    type: "retry",
    label: "Try again",
    confirm: "Yes, try again",
    note: "If the failed try did a part of its work, that part may be done twice.",
  };
  return {
    label: "Undo failed",
    title: [name(item.tool), " could not undo a step"],
    help: "The workflow’s other undos wait behind this one.",
    choices: [
      retry,
      { ...answer("I did it by hand", "Yes, it is undone", () => findingInput(verdict)), style: "" },
      deny("Leave it as it is", "Do not undo it", "The workflow goes on with its other undos."),
    ],
  };
}

function uncertain(item) {
  const verdict = "A person checked, and the call took effect.";
  const happened = {
    ...answer("It went through", "Yes, it went through", () => findingInput(verdict)),
    style: "",
    note: "The agent will take it as done, and will not do it again.",
  };
  const retry = {
    type: "retry",
    label: "It did not: try again",
    confirm: "Yes, do it again",
    note: "Only if you are sure. If the first try did go through, this may do it twice.",
  };
  return {
    label: "Outcome unknown",
    title: ["Did ", name(item.tool), " go through?"],
    help: "The agent tried this, but never learned whether it worked. Check where it would show, then choose.",
    choices: [
      happened,
      retry,
      deny("I cannot tell", "Leave it unknown", "The agent goes on without trying again."),
    ],
  };
}

const HELD = {
  input: ["Held input", "Let the agent read this?", "Let it through", "Stop the run"],
  result: ["Held result", "Let the agent read this result?", "Let it through", "Withhold the result"],
  answer: ["Held answer", "Send this answer?", "Send it", "Send it back"],
};

function approval(item) {
  if (item.about) {
    const [label, title, yes, no] = HELD[item.about];
    return { label, title, choices: [approve(yes), deny("Deny", no)] };
  }
  if (item.phase != null) {
    return {
      label: "Milestone",
      title: ["Is ", name(item.phase), " done?"],
      choices: [approve("Yes, it is done"), deny("Not yet", "Send it back")],
    };
  }
  if (!item.call_id) {
    return {
      label: "Paused reply",
      title: "Send this reply?",
      choices: [approve("Send it"), deny("Discard", "Discard the reply")],
    };
  }
  const edit = {
    type: "approve",
    needs: "edit",
    label: "Edit",
    confirm: "Approve with changes",
    input: () => argumentsInput(item.arguments),
    body: (edited) => ({ arguments: edited }),
  };
  const grant = {
    type: "approve",
    needs: "grant",
    label: "Always allow",
    confirm: "Approve, and later calls too",
    input: () => grantInput(item),
    body: (terms) => terms,
  };
  return {
    label: "Approval",
    title: ["Allow ", name(item.tool), "?"],
    choices: [approve("Approve"), edit, grant, deny("Deny", "Deny this call")],
  };
}

export function wordingOf(item) {
  const decline = deny("Decline", "Decline to answer");
  switch (item.kind) {
    case "uncertain":
      return item.is_failed_undo ? failedUndo(item) : uncertain(item);
    case "question":
      return {
        label: "Question",
        title: exact(item.reason),
        choices: [answer("Answer", "Send answer", () => schemaInput("Your answer", item.schema)), decline],
      };
    case "frontend_tool":
      return {
        label: "Result needed",
        title: ["What did ", name(item.tool), " give?"],
        help: "The app that started this run is meant to make this call. You can give its result instead.",
        choices: [answer("Give result", "Send result", () => anyInput("Result")), decline],
      };
    default:
      return approval(item);
  }
}

export const nameOf = (by) => (by === "token" ? "the server’s token" : by);

/** Whose approval an item needs, and who has given it. Empty if anyone's is enough. */
export function votesOf({ quorums, votes }) {
  const needs = quorums.map(({ count, who, excluded }) => {
    const from = who.length ? ` from ${who.map(nameOf).join(", ")}` : "";
    const but = excluded.length ? `, not from ${excluded.map(nameOf).join(" or ")}` : "";
    const token = Number(count) > 1 && !who.length ? " The server’s token has no vote." : "";
    return `Needs ${count} ${Number(count) === 1 ? "approval" : "approvals"}${from}${but}.${token}`;
  });
  return [...needs, ...(votes.length ? [`Votes so far: ${votes.map(nameOf).join(", ")}.`] : [])].join(" ");
}

export const isEdited = (item, decision) =>
  decision?.arguments != null && stringify(decision.arguments) !== stringify(item.arguments);

const SETTLED = { deny: "Left unknown", answer: "Marked as gone through" };
const UNDO_SETTLED = { deny: "Left as it is", answer: "Marked as undone" };

/** An edit is validated and judged after it is sent, so it is not called approved until it has `passed`. */
export function outcomeOf(item, { how, decision }, passed = false) {
  if (how === "expired") return "Expired before anyone decided, which counts as a no";
  if (how === "gone") return "Its thread was deleted, or is no longer yours to read";
  if (how === "withdrawn") return "Withdrawn: it no longer needs a decision";
  const changed = passed ? "Approved with changes" : "Edited";
  const what = {
    approve: isEdited(item, decision) ? changed : decision.always ? "Approved for later calls too" : "Approved",
    deny: "Denied",
    answer: "Answered",
    retry: "Tried again",
    ...(item.kind === "uncertain" && (item.is_failed_undo ? UNDO_SETTLED : SETTLED)),
  }[decision.type];
  if (decision.by === "token") return `${what} with the server’s token`;
  return decision.by ? `${what} by ${decision.by}` : what;
}
