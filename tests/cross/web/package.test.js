// The package in Node. test_web.py writes the models.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { test } from "node:test";
import { pathToFileURL } from "node:url";

import { env, InferenceSession, Tensor } from "tenon-web";

const x = new Tensor("float32", [1, 2, 3], [1, 3]);

async function expectAffine(session) {
  const { y, z } = await session.run({ x });
  assert.deepEqual([y.type, y.dims, [...y.data]], ["float32", [1, 2], [22.5, -22]]);
  assert.deepEqual([...z.data], [22.5, 0]);
  await session.release();
}

// It comes first, since the module is loaded only once.
test("a wrong place of core.wasm can be put right", async () => {
  env.wasm.wasmPaths = "./absent/";
  await assert.rejects(InferenceSession.create("affine.onnx"), /cannot load core.wasm/);
  env.wasm.wasmBinary = readFileSync("affine.onnx");
  await assert.rejects(InferenceSession.create("affine.onnx"), /cannot load core.wasm/);
  env.wasm.wasmBinary = readFileSync("node_modules/tenon-web/dist/core.wasm");
  await expectAffine(await InferenceSession.create("affine.onnx"));
});

test("a model comes from a path, an address or memory", async (context) => {
  const bytes = readFileSync("affine.onnx");
  const padded = new Uint8Array(bytes.length + 9);
  padded.set(bytes, 4);
  const server = createServer((request, response) => {
    response.statusCode = request.url === "/affine.onnx" ? 200 : 404;
    response.setHeader("Connection", "close");
    response.end(bytes);
  });
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  context.after(() => server.close());
  const site = `http://127.0.0.1:${server.address().port}`;
  const sources = [
    [pathToFileURL("affine.onnx")],
    [`${site}/affine.onnx`],
    [bytes],
    [new Blob([bytes])],
    [Uint8Array.from(bytes).buffer, { graphOptimizationLevel: "disabled" }],
    [padded.subarray(4, -5)],
    [padded.buffer, 4, bytes.length, { executionProviders: ["webgpu", { name: "wasm" }] }],
  ];
  for (const source of sources) {
    await expectAffine(await InferenceSession.create(...source));
  }
  await assert.rejects(InferenceSession.create(`${site}/absent.onnx`), /absent.onnx.*404/);
});

test("a session describes its inputs and outputs", async () => {
  const session = await InferenceSession.create("affine.onnx");
  assert.deepEqual([session.inputNames, session.outputNames], [["x"], ["y", "z"]]);
  const described = { name: "x", isTensor: true, type: "float32", shape: ["batch", 3] };
  assert.deepEqual(session.inputMetadata, [described]);
  const options = { freeDimensionOverrides: { batch: 5 } };
  const fixed = await InferenceSession.create("affine.onnx", options);
  assert.deepEqual(fixed.inputMetadata[0].shape, [5, 3]);
  const other = await InferenceSession.create("containers.onnx");
  assert.deepEqual(other.inputMetadata[0], { name: "pages", isTensor: false });
});

test("external data is given with the options", async () => {
  await assert.rejects(InferenceSession.create("apart.onnx"), /weights.bin/);
  for (const data of ["elsewhere/weights.bin", readFileSync("elsewhere/weights.bin")]) {
    const externalData = [{ path: "./weights.bin", data }];
    await expectAffine(await InferenceSession.create("apart.onnx", { externalData }));
  }
});

test("fetches choose the outputs, and may hold them", async () => {
  const session = await InferenceSession.create("affine.onnx");
  assert.deepEqual(Object.keys(await session.run({ x }, ["z"], {})), ["z"]);
  assert.deepEqual(Object.keys(await session.run({ x }, { z: null })), ["z"]);
  assert.deepEqual(Object.keys(await session.run({ x }, { tag: "a" })), ["y", "z"]);
  const y = new Tensor(new Float32Array(2), [1, 2]);
  assert.equal((await session.run({ x }, { y })).y, y);
  assert.deepEqual([...y.data], [22.5, -22]);
  await assert.rejects(session.run({ x }, { y: x }), /"y" is float32\[1,2\]/);
  await assert.rejects(session.run({ x }, ["w"]), /"w"/);
  await assert.rejects(session.run({ x }, { terminate: true }), /terminated/);
});

const ELEMENTS = {
  float: new Float32Array([0.5, -1, NaN, Infinity]),
  double: new Float64Array([0.1, -1, 1e300, 4]),
  uint8: new Uint8Array([0, 1, 255, 3]),
  int8: new Int8Array([0, 1, -128, 3]),
  uint16: new Uint16Array([0, 1, 65535, 3]),
  int16: new Int16Array([0, 1, -32768, 3]),
  uint32: new Uint32Array([0, 1, 2 ** 32 - 1, 3]),
  int32: new Int32Array([0, 1, -(2 ** 31), 3]),
  uint64: new BigUint64Array([0n, 1n, 2n ** 64n - 1n, 3n]),
  int64: new BigInt64Array([0n, 1n, -(2n ** 63n), 3n]),
  bool: [true, false, true, true],
  string: ["", "größe", "🪚", "a\0b"],
  float16: new Uint16Array([0x3c00, 0, 0x7bff, 0xc000]),
};

for (const [name, data] of Object.entries(ELEMENTS)) {
  test(`a tensor of ${name} goes in and comes out`, async () => {
    const session = await InferenceSession.create(`transpose-${name}.onnx`);
    const input = name === "float16" ? new Tensor(name, data, [2, 2]) : new Tensor(data, [2, 2]);
    const { y } = await session.run({ x: input });
    const [first, second, third, fourth] = input.data;
    assert.equal(y.type, input.type);
    assert.deepEqual([...y.data], [first, third, second, fourth]);
    const empty = new Tensor(input.type, input.data.slice(0, 0), [0, 2]);
    assert.deepEqual((await session.run({ x: empty })).y.dims, [2, 0]);
  });
}

test("a tensor shares a typed array, and checks what it is given", async () => {
  const data = new Float32Array([9, 1, 2, 3]).subarray(1);
  const tensor = new Tensor(data).reshape([1, 3]);
  assert.equal(await tensor.getData(), data);
  const session = await InferenceSession.create("affine.onnx");
  assert.deepEqual([...(await session.run({ x: tensor })).y.data], [22.5, -22]);
  assert.deepEqual([...new Tensor("int64", [1, 2n]).data], [1n, 2n]);
  assert.equal(new Tensor(new Uint8ClampedArray(2)).type, "uint8");
  assert.equal(new Tensor("float32", [7], []).size, 1);
  assert.throws(() => new Tensor("float32", [1, 2], [3]), /has 3 elements, and the data 2/);
  assert.throws(() => new Tensor("float32", [1], [-1, -1]), /whole numbers/);
  assert.throws(() => new Tensor("float32", new Int32Array(1)), /not a Int32Array/);
  assert.throws(() => new Tensor("float32", [[1]]), /element 0/);
  assert.throws(() => new Tensor("float", [1]), /not one of/);
  assert.throws(() => new Tensor([1, 2]), /tells no type/);
  tensor.dispose();
  assert.equal(tensor.location, "none");
  await assert.rejects(session.run({ x: tensor }), /disposed/);
});

test("a fault is an error, and the session lives on", async () => {
  await assert.rejects(InferenceSession.create("absent.onnx"), /cannot read "absent.onnx"/);
  await assert.rejects(InferenceSession.create(new Uint8Array([255, 1, 2])), Error);
  await assert.rejects(InferenceSession.create(), TypeError);
  const gpuOnly = { executionProviders: ["webgpu"] };
  await assert.rejects(InferenceSession.create("affine.onnx", gpuOnly), /no webgpu/);
  const session = await InferenceSession.create("affine.onnx");
  for (let round = 0; round < 2000; ++round) {
    await assert.rejects(session.run({ x: x.reshape([3, 1]) }), /"x"/);
  }
  await assert.rejects(session.run({}), /"x"/);
  await assert.rejects(session.run({ x: [1, 2, 3] }), /"x" is not a Tensor/);
  await expectAffine(session);
  await assert.rejects(session.run({ x }), /released/);
});

test("a size past 32 bits is an error, and outputs outlive the growth of memory", async () => {
  const session = await InferenceSession.create("expand.onnx");
  const expand = (size) =>
    session.run({ x: new Tensor("float32", [7]), size: new Tensor("int64", [size]) });
  const { y: small } = await expand(2);
  for (const size of [2 ** 30, 2 ** 30 + 1, 2 ** 32 + 1]) {
    await assert.rejects(expand(size), /memory/);
  }
  const { y: large } = await expand(2 ** 24);
  assert.deepEqual([...small.data, large.data.at(-1)], [7, 7, 7]);
});

test("released sessions give their memory back", async () => {
  const model = readFileSync("apart.onnx");
  const externalData = [{ path: "weights.bin", data: new Uint8Array(2 ** 26) }];
  // Together these are more than WebAssembly can hold.
  for (let round = 0; round < 70; ++round) {
    await (await InferenceSession.create(model, { externalData })).release();
  }
});
