// Prints BERT's hidden states through ONNX Runtime's Node.js binding: embed.mjs MODEL TOKEN...

import { InferenceSession, Tensor } from "onnxruntime-node";

const [model, ...tokens] = process.argv.slice(2);
const row = (value) => new Tensor("int64", BigInt64Array.from(tokens, value), [1, tokens.length]);
const session = await InferenceSession.create(model);
const outputs = await session.run({
  input_ids: row(BigInt),
  attention_mask: row(() => 1n),
  token_type_ids: row(() => 0n),
});
console.log(outputs[session.outputNames[0]].data.join("\n"));
await session.release();
