// caller.js direct|pick|proxy URL...: see test/bench/calling.py.
const readline = require("readline");

const [way, ...urls] = process.argv.slice(2);
let calls = 0;

async function nextUrl() {
  if (way === "pick") return `${(await (await fetch(urls[0])).json()).uri}/small`;
  return urls[calls++ % urls.length];
}

const now = () => Number(process.hrtime.bigint()) / 1e9;

async function main() {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const times = [];
    const end = now() + Number(line);
    for (let start = now(); start < end; start = now()) {
      const reply = await fetch(await nextUrl());
      if (!(await reply.text()) || reply.status !== 200) throw new Error(`status ${reply.status}`);
      times.push(now() - start);
    }
    console.log(times.join(" "));
  }
}

main();
