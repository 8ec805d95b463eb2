// What every Node worker shares, as harness.py does for Python.
import { readFileSync, writeFileSync, writeSync } from "node:fs";

const [mode, url] = process.argv.slice(2);
const [jobs, concurrency] = process.argv.slice(4).map(Number);
export { url, concurrency };

const seen = new Uint8Array(jobs);
let calls = 0;

export function saw(n) {
  seen[n] = 1;
  if (++calls >= jobs && !seen.includes(0)) writeFileSync("seen", seen, { flag: "r+" });
}

export function* chunks(size) {
  for (let first = 0; first < jobs; first += size) {
    yield Array.from({ length: Math.min(size, jobs - first) }, (_, i) => first + i);
  }
}

export async function main(fill, work) {
  if (mode === "fill") {
    await fill();
    process.exit(0);
  }
  writeSync(1, "ready\n");
  readFileSync(0);
  await work();
}
