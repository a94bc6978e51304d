// What the package's declarations must allow, and what they must refuse. It is only compiled.

import * as ort from "tenon-web";

ort.env.wasm.wasmPaths = "/static/";
const options: ort.InferenceSession.SessionOptions = {
  executionProviders: ["webgpu", { name: "wasm" }],
  graphOptimizationLevel: "all",
  enableCpuMemArena: true,
};
const session: ort.InferenceSession = await ort.InferenceSession.create("model.onnx", options);
const x = new ort.Tensor("float32", [1, 2, 3], [1, 3]);
export const floats: Float32Array = x.data;
export const ids: BigInt64Array = new ort.Tensor("int64", [1, 2n]).reshape([2, 1]).data;
export const words: string[] = new ort.Tensor(["a", "b"]).data;
const feeds: Record<string, ort.Tensor> = { x };
const outputs: ort.InferenceSession.ReturnType = await session.run(feeds, ["y"]);
export const dims: readonly number[] = outputs.y.dims;
const metadata = session.inputMetadata[0];
export const type: ort.Tensor.Type | undefined = metadata.isTensor ? metadata.type : undefined;

// @ts-expect-error: the array is of another type.
new ort.Tensor("float32", new Int32Array(3));
// @ts-expect-error: there is no such type.
new ort.Tensor("float", [1]);
// @ts-expect-error: an input is a tensor.
await session.run({ x: [1, 2, 3] });
// @ts-expect-error: there is no such level.
await ort.InferenceSession.create("model.onnx", { graphOptimizationLevel: "most" });
