// One HttpAgent, which verifies every stream. Each line of input is a run, and each line of output its report.
import { createInterface } from "node:readline";
import { HttpAgent, randomUUID } from "@ag-ui/client";

let agent, warnings;
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {};

for await (const line of createInterface({ input: process.stdin })) {
  const { connect, say, history, add = [], leaveAt, ...parameters } = JSON.parse(line);
  if (connect) agent = new HttpAgent(connect);
  if (history) agent.setMessages(history);
  agent.addMessages(add);
  if (say) agent.addMessage({ id: randomUUID(), role: "user", content: say });
  const report = { events: [], warnings: (warnings = []) };
  try {
    const { result } = await agent.runAgent(parameters, {
      onEvent: ({ event }) => void report.events.push(event),
      onMessagesChanged({ messages }) {
        if (leaveAt && messages.at(-1).content === leaveAt) agent.abortRun();
      },
    });
    report.result = result;
  } catch (error) {
    report.error = error.message;
  }
  console.log(JSON.stringify({ ...report, messages: agent.messages }));
}
