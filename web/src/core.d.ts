// The module that Emscripten makes of bindings.cpp. A type is ONNX's number for it.

export interface CoreTensor {
  type: number;
  dims: readonly number[];
  data: Uint8Array | readonly string[];
}

export interface CoreValueInfo {
  name: string;
  isTensor: boolean;
  type: number;
  shape: (number | string)[];
}

export interface CoreSession {
  inputs(): CoreValueInfo[];
  outputs(): CoreValueInfo[];
  warnings(): string[];
  run(feeds: [string, CoreTensor][], outputNames: readonly string[]): CoreTensor[] | Error;
  delete(): void;
}

export interface CoreSettings {
  optimize: boolean;
  axisSizes: [string, number][];
  externalFiles: [string, Uint8Array][];
}

export interface Core {
  load(model: Uint8Array, settings: CoreSettings): CoreSession | Error;
}

export default function createCore(settings: {
  instantiateWasm(
    imports: WebAssembly.Imports,
    receive: (instance: WebAssembly.Instance) => void,
  ): void;
}): Promise<Core>;
