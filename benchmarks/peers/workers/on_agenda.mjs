// Agenda locks one job after another up to `lockLimit`, and starts none until it gets there, so a
// backlog needs a limit and a short `processEvery`. Much shorter, and the rounds overlap and give
// locks back. Sorting by `lockedAt` gives up the jobs' order, for an index that skips locked ones.
import { MongoBackend } from "@agendajs/mongo-backend";
import { Agenda } from "agenda";
import { chunks, concurrency, main, saw, url } from "./harness.mjs";

async function connect() {
  const agenda = new Agenda({
    backend: new MongoBackend({ address: url, collection: "jobs", sort: { lockedAt: "asc" } }),
    processEvery: 250,
    maxConcurrency: concurrency,
  });
  agenda.on("error", console.error);
  agenda.define("noop", async (job) => saw(job.attrs.data.n), { concurrency, lockLimit: 200 });
  await agenda.ready;
  return agenda;
}

await main(
  async () => {
    const agenda = await connect();
    for (const chunk of chunks(50)) await Promise.all(chunk.map((n) => agenda.now("noop", { n })));
  },
  async () => (await connect()).start(),
);
