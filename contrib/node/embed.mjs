// Usage: node embed.mjs HOST COMMAND [ARG...]
// Runs COMMAND with no rules, and approves HOST when postern asks.
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";

const [approved, ...command] = process.argv.slice(2);
const postern = spawn("postern", ["run", "--quiet", "--ask", "--control-fd", "3", "--", ...command], {
  stdio: ["inherit", "inherit", "inherit", "pipe"],
});
postern.on("close", (code) => (process.exitCode = code ?? 1));

const control = postern.stdio[3];
const send = (request) => control.write(JSON.stringify({ v: 1, ...request }) + "\n");

createInterface({ input: control })
  .on("error", () => {}) // an answer can cross postern's exit
  .on("line", (line) => {
    const e = JSON.parse(line);
    if (e.event === "start") console.error(`mode ${e.mode}, enforced: ${e.enforced}`);
    if (e.event === "question") send({ op: "answer", question: e.question, answer: e.host === approved ? "run" : "no" });
    if (e.event === "reply" && !e.ok) console.error(`postern said: ${e.error}`);
    if (e.decision === "deny") console.error(`blocked ${JSON.stringify(e.host)}`);
    if (e.event === "exit") console.error(`exit status ${e.status}`);
  });
control.on("error", () => {});
