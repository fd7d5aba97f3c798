// A bolt with no library. It reverses words, writes its messages on many lines, and waits for each emit's task ids.
const fs = require("node:fs");
const readline = require("node:readline");

const send = (message) => process.stdout.write(`${JSON.stringify(message, null, 1)}\nend\n`);
const awaitingTasks = [];

function handle(message) {
  if (Array.isArray(message)) {
    send({ command: "ack", id: awaitingTasks.shift() });
  } else if (message.pidDir) {
    fs.writeFileSync(`${message.pidDir}/${process.pid}`, "");
    send({ pid: process.pid });
  } else if (message.stream === "__heartbeat") {
    send({ command: "sync" });
  } else {
    awaitingTasks.push(message.id);
    send({ command: "emit", anchors: message.id, tuple: [[...message.tuple[0]].reverse().join("")] });
  }
}

readline.createInterface({ input: process.stdin }).on("line", (line) => line === "end" || handle(JSON.parse(line)));
