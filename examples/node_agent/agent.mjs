// A help desk on the `jsonl` protocol. It answers from the first rule whose word is in the message.
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

const rules = readFileSync("rules.md", "utf8").matchAll(/^- (\w+): (.+)$/gm);
const answers = new Map([...rules].map(([, word, answer]) => [word, answer]));

const send = (line) => console.log(JSON.stringify(line));

for await (const line of createInterface({ input: process.stdin })) {
  const { message, history } = JSON.parse(line);
  if (/^again/i.test(message) && history.length > 0) {
    send({ type: "reply", text: history.at(-1).content });
    continue;
  }
  const word = [...answers.keys()].find((word) => message.toLowerCase().includes(word));
  const outcome = word ? { result: answers.get(word) } : { error: `no rule for: ${message}` };
  send({ type: "tool", name: "find_rule", args: { message }, ...outcome });
  send({ type: "reply", text: outcome.result ?? "Please write to support." });
}
