// The box in which a person writes to a thread.

import { runStarter } from "./api.js";
import { h } from "./dom.js";
import { draftOf, keepDraft } from "./drafts.js";
import { filePicker } from "./file-picker.js";
import { textarea } from "./inputs.js";
import { form, labelled, select } from "./widgets.js";

const WHEN_BUSY = [
  ["queue", "Queue"],
  ["steer", "Steer"],
  ["interrupt", "Interrupt"],
];
const HINT = "Queue it until this run ends, steer the run at its next step, or interrupt the run";

/** `agents` has the names of those that could take the thread over. */
export function composer(thread, agents, onSent) {
  const start = runStarter();
  const oninput = () => keepDraft(thread, box.value);
  const attributes = { "aria-label": "Message", placeholder: "Write a message", "data-find": true };
  const box = textarea(draftOf(thread), { ...attributes, oninput, onkeydown });
  const when = select(WHEN_BUSY, "queue", { "aria-label": "When the agent reads it", title: HINT });
  const steer = when.querySelector("[value=steer]");
  const picker = filePicker(box);
  const agent = select(agents.map((name) => [name, name]));
  const addressee = labelled("This thread's agent takes no requests here. Go on with", agent);
  const controls = [addressee, picker.elements, box, when, h("button.primary", null, "Send")];
  const element = form("form.composer", send, controls);
  addressee.classList.add("addressee");
  addressee.hidden = true;

  function onkeydown(event) {
    // A phone's keyboard has no Shift+Enter, so there Enter breaks the line.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    if (matchMedia("(pointer: coarse)").matches) return;
    event.preventDefault();
    element.requestSubmit();
  }

  async function send() {
    const input = box.value;
    const [files, dropFiles] = await picker.read();
    if (!input.trim() && !files.length) return;
    const to = { thread, must_exist: true, agent: addressee.hidden ? null : agent.value };
    await start({ ...to, input: input.trim() ? input : null, files, on_busy: when.value });
    dropFiles();
    if (box.value.startsWith(input)) box.value = box.value.slice(input.length);
    when.value = "queue";
    oninput();
    await onSent();
  }

  function update(isBusy, { needs_agent, may_steer }) {
    element.classList.toggle("busy", isBusy);
    addressee.hidden = !needs_agent;
    steer.hidden = steer.disabled = !may_steer;
    // A choice that is out of sight must not interrupt a run that someone else starts.
    if (!isBusy || (steer.selected && !may_steer)) when.value = "queue";
  }

  return { element, update };
}

/** What was being written to a thread that is gone, so that it can be copied. */
export function unsent(thread) {
  const text = draftOf(thread);
  return text && h("div.unsent", null, labelled("What you had not sent", textarea(text, { readonly: true })));
}
