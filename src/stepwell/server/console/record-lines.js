// What each record says in the timeline: a label, a line of text, and a tone if it should stand out.

import { count, duration, words } from "./format.js";
import { stringify } from "./json.js";

const again = (r) => (r.retry_at ? `; again in ${duration(r.retry_at - r.at)}` : "");
const because = (text) => (text ? `: ${text}` : "");
const toneOf = (status) => ({ completed: "good", failed: "bad" })[status] ?? "warn";

function said({ parts }) {
  const pieces = parts.map((part) => {
    if (part.type === "tool_call") return `${part.name} ${part.arguments}`;
    if (part.type === "file") return `[file ${part.name || part.media_type}]`;
    if (part.type === "provider_block") return `[${part.tool}]`;
    return part.type === "text" ? part.text : `[${words(part.type)}]`;
  });
  return pieces.join(" ");
}

function requested({ messages, input }) {
  return input == null ? messages.map(said).join(" ") : stringify(input);
}

function configured({ models, tools }) {
  const changes = [models?.join(", then "), tools && count(tools.length, "tool")];
  return changes.filter(Boolean).join("; ");
}

function ended({ reason, error }) {
  if (reason === "answer") return ["Run ended", "completed", "good"];
  return [
    "Run ended",
    words(reason) + because(error),
    ["cancelled", "interrupted"].includes(reason) ? "warn" : "bad",
  ];
}

function closed({ how, decision }) {
  return decision
    ? decision.type + (decision.always ? " always" : "") + (decision.by ? `, by ${decision.by}` : "") + because(decision.reason)
    : how;
}

function verdict({ is_rejected, paused, result }) {
  if (is_rejected) return ": not passed";
  return result ? `: the result is now ${result.text}` : paused ? ": paused" : "";
}

function outcomes(unknown, settled) {
  const news = [
    unknown && `the outcome of ${unknown} is unknown`,
    settled.length && `the outcome of ${count(settled.length, "call")} is known again`,
  ];
  return news.filter(Boolean).join("; ");
}

// A tool that changes only the workspace has the effect "read", since it is safe to repeat.
function effectOf({ effect, changes_files }) {
  if (!changes_files) return effect;
  return effect === "read" ? "may change files" : `${effect}, may change files`;
}

const versionOf = (name) => `version ${name.slice(0, 12)}`;
const filesChanged = ({ version, by }) => versionOf(version) + (by ? `, by ${by}` : "");

function filesSet({ current, source, incoming }, placed) {
  const news = [
    current && versionOf(current) + (current === source ? ", the source" : ""),
    placed && `${count(placed, "attachment")} put in`,
    incoming.length && `${count(incoming.length, "change")} to merge`,
  ];
  return news.filter(Boolean).join("; ");
}

const LINES = {
  thread_created: () => ["Thread created", ""],
  thread_forked: (r) => ["Forked", `from ${r.source}`],
  thread_restored: () => ["Restored", "from a backup; the original may have gone on from here", "warn"],
  ids_renewed: () => ["New ids", "since it came from a backup"],
  rewound: ({ cut }) => [
    "Rewound",
    `${cut.run_ids.join(", ")} left the conversation${cut.workspace ? ", and the files went back" : ""}`,
    "warn",
  ],
  messages_added: (r) => ["Messages added", count(r.messages.length, "message")],
  noted: (r) => ["Notice", r.text, "warn"],
  refused: (r) => ["Refused", r.reason, "bad"],
  handler_ran: (r) => ["Handler", r.error ? `failed${again(r)}: ${r.error}` : "delivered", r.error && "bad"],
  request_accepted: (r) => ["Request", requested(r.request), "user"],
  request_joined: (r) => ["Steered", `${r.run_id} joined ${r.into}`],
  run_started: (r) => ["Run started", `${r.agent} ${r.run_id}`],
  run_amended: (r) => ["Amended", requested(r.request)],
  configured: (r) => ["Configured", configured(r.changes)],
  recovered: (r) => [
    "Recovery",
    `the last process ${r.crashed ? "died" : "stopped"}, with ${count(r.lost.length, "action")} open`,
    "warn",
  ],
  stalled: (r) => ["Stalled", r.error + again(r), "bad"],
  time_spent: (r) => ["Time spent", `${duration(r.seconds)} in a hook, in a verifier or on a summary`],
  run_abandoned: (r) =>
    r.is_over
      ? ["Caller", `is no longer missed, since ${r.run_id} now waits`]
      : ["Caller", `stopped waiting for ${r.run_id}`, "warn"],
  run_interrupted: (r) => [
    "Stopping",
    words(r.reason) + (r.by ? `, by ${r.by}` : "") + because(r.error),
    "warn",
  ],
  run_ended: ended,
  handed_over: (r) => ["Handed over", `to ${r.agent}`],
  model_requested: (r) => [
    "Model asked",
    `call ${r.attempt}${r.model_index ? ", of a fallback" : ""}`,
    "model",
  ],
  model_replied: (r) => [
    r.is_claim ? "Model proposed" : "Model replied",
    (r.finish === "complete" ? "" : `[${r.finish}] `) + said(r.message),
    "model",
  ],
  model_failed: (r) => [
    "Model failed",
    r.fault.kind + (r.fall_back ? "; falling back" : again(r)) + because(r.fault.message),
    "bad",
  ],
  stream_rule_fired: (r) => [
    "Stream rule",
    `${r.match.rule} (${r.match.action})${because(r.match.excerpt)}`,
    "warn",
  ],
  reply_held: (r) => ["Reply held", said(r.message), "warn"],
  output_accepted: (r) => ["Output", stringify(r.output.get("value")), "good"],
  text_spooled: (r) => ["Spooled", `${count(r.size, "character")}, as ${r.ref}`],
  recalled: (r) => ["Memory", r.error ?? (r.text || "nothing new"), r.error && "bad"],
  trimmed: (r) => ["Compaction", `${count(r.edits.length, "part")} archived (${r.stage})`, "warn"],
  compacted: (r) => [
    "Compaction",
    `turns before ${r.until} archived (${r.stage})${because(r.summary)}`,
    "warn",
  ],
  call_started: (r) => ["Call started", `${r.tool} (${effectOf(r)}${r.twin ? ", a repeat" : ""})`, "tool"],
  files_changed: ({ change }) => ["Files changed", filesChanged(change), "tool"],
  files_set: ({ versions, placed }) => ["Files", filesSet(versions, placed)],
  call_deferred: (r, tool) => [
    "Retry",
    `${tool}, says the ${r.source}${again(r)}${because(r.error?.message)}`,
    "warn",
  ],
  call_faulted: (r, tool) => ["Fault", `${tool} (${r.fault.cause}): ${r.fault.message}`, "bad"],
  reconcile_started: (r, tool) => ["Reconcile", `did ${tool} take effect?`, "warn"],
  reconcile_failed: (r, tool) => ["Reconcile", `cannot tell whether ${tool} did`, "warn"],
  call_ended: (r) =>
    r.status === "done"
      ? ["Call ended", `${r.tool}: ${r.text}`, "tool"]
      : ["Call ended", `${r.tool} (${words(r.status)}): ${r.text}`, "bad"],
  late_result: (r, tool) => ["Late result", `${tool}: ${r.text}`, "warn"],
  attempt_heard: (r) => [
    "Late attempt",
    r.text || "An attempt that had been given up has ended, and settles its call.",
    r.is_repeat ? "bad" : "warn",
  ],
  pending_opened: ({ item }) => [
    "Waiting",
    `${words(item.kind)} of ${item.tool || item.phase || (item.about ? `the ${item.about}` : "a reply")}`,
    "warn",
  ],
  pending_closed: (r) => ["Decision", closed(r), "warn"],
  voted: (r) => ["Vote", `by ${r.by}; more are needed`, "warn"],
  grant_used: (r, tool) => ["Grant", `${tool} is covered by ${r.grant_id}${r.by ? `, from ${r.by}` : ""}`, "warn"],
  reminded: (r) => ["Reminder", `number ${r.number} of ${r.item_id}`, "warn"],
  marked_untrusted: (r) => ["Untrusted", `content from ${r.sources.join(", ")} came in`, "warn"],
  aside_heard: (r) => ["Aside", `${r.question} → ${r.answer}`, "user"],
  asides_read: () => ["Aside", "the model is told of what was asked on the side"],
  call_rewritten: (r, tool) => ["Rewritten", `${tool} ${stringify(r.arguments)}`, "warn"],
  answer_rewritten: (r) => ["Rewritten", r.text, "warn"],
  result_screened: (r) => ["Screened", r.action_id + because(r.screening.question), r.screening.question && "warn"],
  undo_begun: (r) => ["Undo", `begun (${words(r.reason)})${because(r.error)}`, "warn"],
  undo_step_added: (r) => ["Undo", `${r.settles ? "settling" : "undoing"} ${r.node}[${r.index}]`, "warn"],
  undo_step_ended: (r) => [
    "Undo",
    `${r.node}[${r.index}] ${r.error == null ? "done" : `given up${because(r.error)}`}`,
    r.error == null ? "warn" : "bad",
  ],
  undo_dropped: () => ["Undo", "not needed, since what seemed to fail had taken effect", "good"],
  nodes_added: (r) => [
    "Nodes added",
    [...r.nodes.map((node) => node.id), ...Object.keys(r.reopened)].join(", "),
  ],
  node_started: (r) => ["Node started", r.node, "tool"],
  item_failed: (r) => ["Item failed", `${r.node}[${r.index}]: ${r.error}`, "bad"],
  node_ended: (r) => ["Node ended", `${r.node} ${r.status}${because(r.error)}`, toneOf(r.status)],
  event_received: (r) => ["Signal", `${r.name} ${stringify(r.value)}`],
  children_spawned: (r) => ["Children started", r.children.map((child) => child.target).join(", "), "tool"],
  child_ended: ({ report: { thread, outcome, files } }) => [
    "Child ended",
    `${thread} ${outcome.status}${files.length ? ", with changes to files" : ""}${because(outcome.error)}`,
    toneOf(outcome.status),
  ],
  children_preempted: (r) => ["Stopping", `${r.nodes.join(", ")}: ${r.reason}`, "warn"],
  doubts_shared: (r) => ["Doubts shared", outcomes(r.added.length && count(r.added.length, "call"), r.settled)],
  doubts_heard: (r) => [
    "Doubts heard",
    `from ${r.source}: ${outcomes(r.doubts.map((doubt) => doubt.tool).join(", "), r.settled)}`,
    "warn",
  ],
  phase_begun: (r) => ["Milestone", `${r.phase} begun`],
  verdict_unclear: (r) => ["Unclear verdict", `from a milestone's judge${because(r.text)}`, "warn"],
  choice_unclear: (r) => ["Unclear verdict", `from the judge of ${r.node}`, "warn"],
  hooks_ran: (r) => ["Hook", r.hook + verdict(r)],
  hook_halted: (r) => ["Hook", `ended the run${because(r.halt.error)}`, "warn"],
  hooks_forked: () => ["Hook", "took over what the source's hooks had seen"],
  state_changed: (r) => ["State changed", Object.keys(r.changes).join(", ")],
  milestone_judged: (r) => [
    "Milestone",
    `${r.phase} ${r.passed ? "passed" : "failed"}${because(r.reason)}`,
    r.passed ? "good" : "warn",
  ],
};

/** Null for a kind that has no more to say than its name. */
export const lineOf = (record, tool) => LINES[record.type]?.(record, tool) ?? null;
