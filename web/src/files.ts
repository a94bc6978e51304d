/** A file's address, its path in Node, or its contents. */
export type FileSource = string | URL | Blob | Uint8Array | ArrayBufferLike;

declare const process: { versions?: { node?: string } } | undefined;

async function download(address: string | URL): Promise<Uint8Array> {
  const response = await fetch(address);
  if (!response.ok) {
    throw new Error(`the server answered ${response.status}`);
  }
  return new Uint8Array(await response.arrayBuffer());
}

async function readFromDisk(path: string | URL): Promise<Uint8Array> {
  // As a variable, the name is hidden from bundlers, which would seek the module for the browser.
  const name = "node:fs/promises";
  const { readFile } = await import(/* webpackIgnore: true */ /* @vite-ignore */ name);
  return readFile(String(path).startsWith("file:") ? new URL(path) : path);
}

/** @internal */
export async function readBytes(source: FileSource): Promise<Uint8Array> {
  if (typeof source === "string" || source instanceof URL) {
    const isNode = typeof process === "object" && process.versions?.node !== undefined;
    const isOnDisk = isNode && !/^(https?|blob|data):/.test(String(source));
    try {
      return await (isOnDisk ? readFromDisk(source) : download(source));
    } catch (error) {
      throw new Error(`cannot read "${source}": ${(error as Error).message}`, { cause: error });
    }
  }
  if (source instanceof Blob) {
    return new Uint8Array(await source.arrayBuffer());
  }
  if (ArrayBuffer.isView(source)) {
    return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
  }
  if (typeof source?.byteLength !== "number") {
    throw new TypeError("a file is given as an address, a Blob, a Uint8Array or an ArrayBuffer");
  }
  return new Uint8Array(source);
}
