// Greets whoever each task names. While one task awaits something, the others go on.
const fs = require("fs");
const readline = require("readline");

/** @param {{ name?: unknown } | null | undefined} body */
async function greet(body) {
  if (!body || !body.name) return { error: "the body has no name", retry: false };
  return { result: `hello ${body.name}` };
}

readline.createInterface({ input: fs.createReadStream("", { fd: 3 }) }).on("line", async (line) => {
  const { task, body } = JSON.parse(line);
  // A line without a task is a cancellation. These tasks end soon by themselves.
  if (task) fs.writeSync(4, JSON.stringify({ task, ...(await greet(body)) }) + "\n");
});
