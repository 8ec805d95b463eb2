// BullMQ on ioredis, with no finished jobs kept. Automatic pipelining gains nothing.
import { Queue, Worker } from "bullmq";
import Redis from "ioredis";
import { chunks, concurrency, main, saw, url } from "./harness.mjs";

const connect = () => new Redis(url, { maxRetriesPerRequest: null });

await main(
  async () => {
    const queue = new Queue("jobs", { connection: connect() });
    const opts = { removeOnComplete: true };
    for (const chunk of chunks(1000)) {
      await queue.addBulk(chunk.map((n) => ({ name: "noop", data: { n }, opts })));
    }
  },
  () => {
    const handler = async (job) => saw(job.data.n);
    new Worker("jobs", handler, { connection: connect(), concurrency }).on("error", console.error);
  },
);
