// encode.js MODEL FEED: runs a text encoder on one sentence, and prints its first output as JSON.

import { InferenceSession, Tensor } from "tenon-web";

const [model, feed] = process.argv.slice(2);
const session = await InferenceSession.create(model);
const feeds = {};
for (const [name, values] of Object.entries(JSON.parse(feed))) {
  feeds[name] = new Tensor("int64", values, [1, values.length]);
}
const outputs = await session.run(feeds);
console.log(JSON.stringify([...outputs[session.outputNames[0]].data]));
