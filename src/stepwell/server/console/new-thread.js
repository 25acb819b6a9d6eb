// The dialog that starts a thread.

import { get, runStarter } from "./api.js";
import { ask } from "./dialog.js";
import { h, put } from "./dom.js";
import { filePicker } from "./file-picker.js";
import { schemaInput, textInput } from "./inputs.js";
import { go, threadLink } from "./routes.js";
import { spelled } from "./text.js";
import { labelled, select, toast } from "./widgets.js";

export async function startThread() {
  const page = await get("agents").catch((error) => toast(error.message));
  if (!page || document.querySelector("dialog[open]")) return;
  if (!page.items.length) return toast("This server has no agents.");
  const start = runStarter();
  const message = textInput("Message", { required: true, rows: 4 });
  const picker = filePicker(message.element);
  const inputs = page.items.map((agent) => {
    if (agent.input_schema) return schemaInput("Input", agent.input_schema);
    return agent.is_workflow ? textInput("Input (text, or a JSON object or list)", { rows: 4 }) : message;
  });
  const body = h("div.stack");
  const options = page.items.map(({ name, is_workflow }) => [
    name,
    name + (is_workflow ? " (workflow)" : ""),
  ]);
  const agents = select(options, null, { onchange: show });

  function show() {
    const { description } = page.items[agents.selectedIndex];
    const input = inputs[agents.selectedIndex];
    const fields = [input.element, input === message && picker.elements];
    put(body, description && h("p.muted", null, spelled(description)), fields);
  }

  show();
  ask("New thread", [labelled("Agent", agents), body], "Start", async () => {
    const input = inputs[agents.selectedIndex].read();
    const [files] = inputs[agents.selectedIndex] === message ? await picker.read() : [];
    go(threadLink((await start({ agent: agents.value, input: input === "" ? null : input, files })).thread));
  });
}
