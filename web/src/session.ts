import type { CoreSession, CoreSettings, CoreTensor, CoreValueInfo } from "./core.js";
import { env, loadCore } from "./env.js";
import { type FileSource, readBytes } from "./files.js";
import { fromCore, type Tensor, toCore, typeOfNumber } from "./tensor.js";

export declare namespace InferenceSession {
  type FeedsType = { readonly [name: string]: Tensor };
  /** The outputs' names, or for each a tensor to fill, or null to have a new one. */
  type FetchesType = readonly string[] | { readonly [name: string]: Tensor | null };
  type ReturnType = { readonly [name: string]: Tensor };
  type OnnxValueMapType = ReturnType;

  interface SessionOptions {
    /** If there are any, "wasm" or "cpu" must be among them. */
    executionProviders?: readonly (string | { readonly name: string; [option: string]: unknown })[];
    graphOptimizationLevel?: "disabled" | "basic" | "extended" | "layout" | "all";
    /** Fixed sizes for the inputs' free axes, by their names. */
    freeDimensionOverrides?: { readonly [name: string]: number };
    /** `path` is the name that the model has for a file. A string is both path and address. */
    externalData?: readonly (string | { readonly path: string; readonly data: FileSource })[];
    /** From 3 up, the warnings about a model are not printed. */
    logSeverityLevel?: 0 | 1 | 2 | 3 | 4;
    /** The rest of onnxruntime-web's options are accepted, and have no effect. */
    [option: string]: unknown;
  }

  interface RunOptions {
    /** The run fails if this is set. */
    terminate?: boolean;
    tag?: string;
    logSeverityLevel?: 0 | 1 | 2 | 3 | 4;
    logVerbosityLevel?: number;
  }

  /** A free axis is given by its name. */
  type ValueMetadata =
    | { readonly name: string; readonly isTensor: false }
    | {
        readonly name: string;
        readonly isTensor: true;
        readonly type: Tensor.Type;
        readonly shape: readonly (number | string)[];
      };
}

type Options = InferenceSession.SessionOptions;
type Fetches = InferenceSession.FetchesType;
type Feed = [string, CoreTensor];
type Outputs = InferenceSession.ReturnType;

const LEVELS = ["disabled", "basic", "extended", "layout", "all"];

async function settingsFor(options: Options): Promise<CoreSettings> {
  const providers = (options.executionProviders ?? []).map((each) =>
    typeof each === "string" ? each : each.name
  );
  if (providers.length > 0 && !providers.includes("wasm") && !providers.includes("cpu")) {
    throw new Error(`Tenon has no ${providers.join(" or ")}; add "wasm" to executionProviders`);
  }
  const level = options.graphOptimizationLevel ?? "all";
  if (!LEVELS.includes(level)) {
    throw new RangeError(`graphOptimizationLevel is "${level}", not one of ${LEVELS.join(", ")}`);
  }
  const axisSizes = Object.entries(options.freeDimensionOverrides ?? {});
  for (const [name, size] of axisSizes) {
    if (!Number.isSafeInteger(size) || size < 0) {
      throw new RangeError(`the size of "${name}" must be a whole number from 0 up, not ${size}`);
    }
  }
  const files = (options.externalData ?? []).map(async (file): Promise<[string, Uint8Array]> => {
    const { path, data } = typeof file === "string" ? { path: file, data: file } : file;
    return [String(path), await readBytes(data)];
  });
  return { optimize: level !== "disabled", axisSizes, externalFiles: await Promise.all(files) };
}

function unwrap<T>(result: T | Error): T {
  if (result instanceof Error) {
    throw result;
  }
  return result;
}

function metadataOf(info: CoreValueInfo): InferenceSession.ValueMetadata {
  const { name, shape } = info;
  const type = typeOfNumber(info.type);
  return info.isTensor && type ? { name, isTensor: true, type, shape } : { name, isTensor: false };
}

/** Copies an output into the tensor that the caller gave for it. */
function fill(name: string, target: Tensor, output: Tensor): Tensor {
  const [found, wanted] = [target, output].map(({ type, dims }) => `${type}[${dims}]`);
  if (found !== wanted) {
    throw new TypeError(`the output "${name}" is ${wanted}, and the tensor for it is ${found}`);
  }
  if (Array.isArray(target.data)) {
    Object.assign(target.data, output.data);
  } else {
    (target.data as Uint8Array).set(output.data as Uint8Array);
  }
  return target;
}

/** A loaded model. It holds WebAssembly's memory until it is released. */
export class InferenceSession {
  readonly inputNames: readonly string[];
  readonly outputNames: readonly string[];
  readonly inputMetadata: readonly InferenceSession.ValueMetadata[];
  readonly outputMetadata: readonly InferenceSession.ValueMetadata[];
  private core?: CoreSession;

  private constructor(core: CoreSession) {
    this.core = core;
    this.inputMetadata = core.inputs().map(metadataOf);
    this.outputMetadata = core.outputs().map(metadataOf);
    this.inputNames = this.inputMetadata.map(({ name }) => name);
    this.outputNames = this.outputMetadata.map(({ name }) => name);
  }

  static create(model: FileSource, options?: Options): Promise<InferenceSession>;
  static create(
    buffer: ArrayBufferLike,
    byteOffset: number,
    byteLength?: number,
    options?: Options
  ): Promise<InferenceSession>;
  static async create(model: FileSource, ...rest: unknown[]): Promise<InferenceSession> {
    if (typeof rest[0] === "number") {
      const length = typeof rest[1] === "number" ? rest[1] : undefined;
      model = new Uint8Array(model as ArrayBufferLike, rest[0], length);
    }
    const options = (rest.find((each) => typeof each === "object") ?? {}) as Options;
    const [core, bytes, settings] = await Promise.all([
      loadCore(),
      readBytes(model),
      settingsFor(options),
    ]);
    const session = unwrap(core.load(bytes, settings));
    if ((options.logSeverityLevel ?? 2) < 3 && !["error", "fatal"].includes(env.logLevel)) {
      session.warnings().forEach((warning) => console.warn(`Tenon: ${warning}`));
    }
    return new InferenceSession(session);
  }

  /** Runs the model on the calling thread, and returns the fetched outputs, or else all. */
  run(feeds: InferenceSession.FeedsType, options?: InferenceSession.RunOptions): Promise<Outputs>;
  run(
    feeds: InferenceSession.FeedsType,
    fetches: Fetches,
    options?: InferenceSession.RunOptions
  ): Promise<Outputs>;
  async run(feeds: InferenceSession.FeedsType, second?: object, third?: object): Promise<Outputs> {
    if (this.core === undefined) {
      throw new Error("the session is released");
    }
    if (typeof feeds !== "object" || feeds === null || Array.isArray(feeds)) {
      throw new TypeError("feeds must be an object that has a Tensor under each input's name");
    }
    const targets = this.targetsIn(second);
    const options = ((targets ? third : second) ?? {}) as InferenceSession.RunOptions;
    if (options.terminate) {
      throw new Error("the run was terminated");
    }
    const names = targets ? [...targets.keys()] : this.outputNames;
    const inputs = Object.keys(feeds).map((name): Feed => [name, toCore(name, feeds[name])]);
    const outputs = unwrap(this.core.run(inputs, names));
    return Object.fromEntries(
      names.map((name, index) => {
        const output = fromCore(name, outputs[index]);
        const target = targets?.get(name);
        return [name, target ? fill(name, target, output) : output];
      })
    );
  }

  async release(): Promise<void> {
    this.core?.delete();
    this.core = undefined;
  }

  /** Undefined if run()'s second argument is not the fetches but the options. */
  private targetsIn(given?: object): Map<string, Tensor | null> | undefined {
    if (Array.isArray(given)) {
      if (given.length === 0) {
        throw new TypeError("fetches must name at least one output");
      }
      return new Map(given.map((name) => [String(name), null]));
    }
    const entries = Object.entries(given ?? {});
    const areTensors = entries.some(([, value]) => value === null || value?.dims !== undefined);
    return areTensors ? new Map(entries) : undefined;
  }
}
