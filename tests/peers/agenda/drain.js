// Fills a queue, times Agenda as it drains it, checks the result, and prints it as JSON.
import { readFileSync } from 'node:fs';

import { MongoBackend } from '@agendajs/mongo-backend';
import { Agenda } from 'agenda';
import { MongoClient } from 'mongodb';

const { uri, jobs, slots, processEvery, lockLimit, defaultIndex } = JSON.parse(process.argv[2]);

const client = await MongoClient.connect(uri);
const db = client.db('peers');
const collection = db.collection('agendaJobs');

// Agenda's own sort order and index make each lock read past the jobs that are locked or finished.
// These jobs have one priority and are all due, so it can do without the order.
const tuning = defaultIndex ? {} : { sort: {}, ensureIndex: false };
if (!defaultIndex) await collection.createIndex({ name: 1, lockedAt: 1, nextRunAt: 1 });

const agenda = new Agenda({
  backend: new MongoBackend({ mongo: db, ...tuning }),
  processEvery,
  maxConcurrency: slots,
  lockLimit,
});
agenda.on('error', (error) => {
  console.error(error);
  process.exit(1);
});

const handled = new Set();
let calls = 0;
agenda.define('drain', async (job) => {
  calls++;
  handled.add(String(job.attrs._id));
}, { concurrency: slots, lockLimit });
await agenda.ready;

for (let from = 0; from < jobs; from += slots) {
  const length = Math.min(slots, jobs - from);
  await Promise.all(Array.from({ length }, (_, i) => agenda.now('drain', { pad: String(from + i).padStart(90, '0') })));
}

// Agenda announces a completion once it is stored.
let stored = 0;
const allStored = new Promise((resolve) => agenda.on('complete', () => ++stored === jobs && resolve()));
const began = performance.now();
await agenda.start();
await allStored;
const rate = jobs / ((performance.now() - began) / 1000);
const completed = await collection.countDocuments({ lastFinishedAt: { $ne: null }, lockedAt: null, failCount: null });
await agenda.stop();

if (completed !== jobs || handled.size !== jobs || calls !== jobs) {
  throw new Error(`of ${jobs} jobs, ${completed} were completed, and ${handled.size} handled in ${calls} calls`);
}
const versionOf = (name) => JSON.parse(readFileSync(new URL(`node_modules/${name}/package.json`, import.meta.url))).version;
const indexes = (await collection.indexes()).slice(1).map(({ key }) => `(${Object.keys(key).join(', ')})`);
console.log(JSON.stringify({
  rate,
  versions: `Agenda ${versionOf('agenda')} with mongo-backend ${versionOf('@agendajs/mongo-backend')}, in Node.js ${process.version}`,
  indexes: `${defaultIndex ? 'the default' : 'no'} sort order, and an index on ${indexes.join(' and ')}`,
}));
// Agenda leaves a timer behind for each job that it ran.
process.exit(0);
