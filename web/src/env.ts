// The package's settings, and the WebAssembly module that all sessions share.

import createCore, { type Core } from "./core.js";
import { type FileSource, readBytes } from "./files.js";

export interface Env {
  /** "error" and "fatal" silence the warnings about a model. */
  logLevel: "verbose" | "info" | "warning" | "error" | "fatal";
  /** These are read when the first session is made. */
  readonly wasm: {
    /** What comes before "core.wasm" in its address, or the whole address. */
    wasmPaths?: string | { wasm?: string | URL };
    /** The contents of core.wasm, if you fetch it yourself. */
    wasmBinary?: ArrayBufferLike | Uint8Array;
    /** These three are accepted and have no effect: a model runs with SIMD, on the calling thread. */
    numThreads?: number;
    simd?: boolean;
    proxy?: boolean;
  };
}

export const env: Env = { logLevel: "warning", wasm: {} };

let loading: Promise<Core> | undefined;

async function instantiate(file: FileSource): Promise<Core> {
  const code = await readBytes(file);
  // Emscripten's own loader leaves a rejection unhandled when it fails, and that ends Node.
  return new Promise((resolve, reject) => {
    createCore({
      instantiateWasm(imports, receive) {
        WebAssembly.instantiate(code, imports)
          .then(({ instance }) => receive(instance))
          .catch(reject);
      },
    }).then(resolve, reject);
  });
}

/** @internal */
export function loadCore(): Promise<Core> {
  const { wasmPaths, wasmBinary } = env.wasm;
  const address = typeof wasmPaths === "string" ? `${wasmPaths}core.wasm` : wasmPaths?.wasm;
  const file = wasmBinary ?? address ?? new URL("core.wasm", import.meta.url);
  loading ??= instantiate(file).catch((error) => {
    // The next session tries again, perhaps with other settings.
    loading = undefined;
    throw new Error(`cannot load core.wasm; env.wasm.wasmPaths says where it is (${error})`);
  });
  return loading;
}
