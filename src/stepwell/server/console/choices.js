// What each kind of pending item says, and the choices that it offers.
//
// A choice with no `confirm` is made in one tap. Any other opens a form with its `note` and `input`.

import { h } from "./dom.js";
import { anyInput, argumentsInput, schemaInput, textInput } from "./inputs.js";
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

function uncertain(item) {
  const happened = {
    ...answer("It went through", "Yes, it went through", () => textInput("What you found (optional)")),
    style: "",
    note: "The agent will take it as done, and will not do it again.",
    body: (found) => ({ value: found.trim() || "A person checked, and the call took effect." }),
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
  return {
    label: "Approval",
    title: ["Allow ", name(item.tool), "?"],
    choices: [approve("Approve"), edit, deny("Deny", "Deny this call")],
  };
}

export function wordingOf(item) {
  const decline = deny("Decline", "Decline to answer");
  switch (item.kind) {
    case "uncertain":
      return uncertain(item);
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

const nameOf = (by) => (by === "token" ? "the server’s token" : by);

/** Whose approval an item needs, and who has given it. Empty if anyone's is enough. */
export function votesOf({ quorums, votes }) {
  const needs = quorums.map(({ count, who, excluded }) => {
    const from = who.length ? ` from ${who.map(nameOf).join(", ")}` : "";
    const but = excluded.length ? `, not from ${excluded.map(nameOf).join(" or ")}` : "";
    return `Needs ${count} ${Number(count) === 1 ? "approval" : "approvals"}${from}${but}.`;
  });
  return [...needs, ...(votes.length ? [`Votes so far: ${votes.map(nameOf).join(", ")}.`] : [])].join(" ");
}

export function outcomeOf(item, { how, decision }) {
  if (how === "expired") return "Expired before anyone decided, which counts as a no";
  if (how === "gone") return "Its thread was deleted, or is no longer yours to read";
  if (how === "withdrawn") return "Withdrawn: it no longer needs a decision";
  const isUncertain = item.kind === "uncertain";
  // Changed arguments need their votes anew, so one person's change approves nothing yet.
  const needsOthers = item.quorums.length > 1 || item.quorums.some(({ count }) => count > 1);
  const changed = needsOthers ? "Changed, with a vote," : "Approved with changes";
  const what = {
    approve: decision.arguments ? changed : decision.always ? "Approved for later calls too" : "Approved",
    deny: isUncertain ? "Left unknown" : "Denied",
    answer: isUncertain ? "Marked as gone through" : "Answered",
    retry: "Tried again",
  }[decision.type];
  if (decision.by === "token") return `${what} with the server’s token`;
  return decision.by ? `${what} by ${decision.by}` : what;
}
