import type { CoreTensor } from "./core.js";

export declare namespace Tensor {
  /** What holds the elements of each type. Those of float16 are held as their bits. */
  interface DataTypeMap {
    float32: Float32Array;
    uint8: Uint8Array;
    int8: Int8Array;
    uint16: Uint16Array;
    int16: Int16Array;
    int32: Int32Array;
    int64: BigInt64Array;
    string: string[];
    bool: Uint8Array;
    float16: Uint16Array;
    float64: Float64Array;
    uint32: Uint32Array;
    uint64: BigUint64Array;
  }
  type Type = keyof DataTypeMap;
  type DataType = DataTypeMap[Type];
}

/** A row-major array. It shares a typed array that it is given, and copies a plain one. */
export interface TypedTensor<T extends Tensor.Type> {
  readonly type: T;
  readonly data: Tensor.DataTypeMap[T];
  readonly dims: readonly number[];
  readonly size: number;
  readonly location: "cpu" | "none";
  getData(releaseData?: boolean): Promise<Tensor.DataTypeMap[T]>;
  /** A tensor of another shape that shares the elements. */
  reshape(dims: readonly number[]): TypedTensor<T>;
  /** Lets go of the elements. The garbage collector does so too. */
  dispose(): void;
}

export interface Tensor extends TypedTensor<Tensor.Type> {}

type Dims = readonly number[];

/** The elements of a plain array that a type can be made from. */
type Plain<T> = T extends "string"
  ? string
  : T extends "float16"
  ? never
  : T extends "bool"
  ? boolean | number
  : T extends "int64" | "uint64"
  ? bigint | number
  : number;

/** Without `dims`, a tensor has one axis. Without a type, it has that of its data. */
export interface TensorConstructor {
  new <T extends Tensor.Type>(
    type: T,
    data: Tensor.DataTypeMap[T] | readonly Plain<T>[],
    dims?: Dims
  ): TypedTensor<T>;
  new (type: "uint8", data: Uint8ClampedArray, dims?: Dims): TypedTensor<"uint8">;
  new (data: Float32Array, dims?: Dims): TypedTensor<"float32">;
  new (data: Uint8Array | Uint8ClampedArray, dims?: Dims): TypedTensor<"uint8">;
  new (data: Int8Array, dims?: Dims): TypedTensor<"int8">;
  new (data: Uint16Array, dims?: Dims): TypedTensor<"uint16">;
  new (data: Int16Array, dims?: Dims): TypedTensor<"int16">;
  new (data: Int32Array, dims?: Dims): TypedTensor<"int32">;
  new (data: BigInt64Array, dims?: Dims): TypedTensor<"int64">;
  new (data: readonly string[], dims?: Dims): TypedTensor<"string">;
  new (data: readonly boolean[], dims?: Dims): TypedTensor<"bool">;
  new (data: Float64Array, dims?: Dims): TypedTensor<"float64">;
  new (data: Uint32Array, dims?: Dims): TypedTensor<"uint32">;
  new (data: BigUint64Array, dims?: Dims): TypedTensor<"uint64">;
}

/** In the order of ONNX's numbers, which start at 1. */
const ARRAYS = {
  float32: Float32Array,
  uint8: Uint8Array,
  int8: Int8Array,
  uint16: Uint16Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  string: Array,
  bool: Uint8Array,
  float16: Uint16Array,
  float64: Float64Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
};
const TYPES = Object.keys(ARRAYS) as Tensor.Type[];

/** Newer engines have a Float16Array, and every canvas gives a Uint8ClampedArray. */
const OTHER_ARRAYS: Record<string, Tensor.Type> = {
  Float16Array: "float16",
  Uint8ClampedArray: "uint8",
};

/** Unlike instanceof, this knows an array from another frame too. */
function classOf(data: unknown): string {
  return Object.prototype.toString.call(data).slice("[object ".length, -1);
}

function typeOf(data: unknown): Tensor.Type {
  if (Array.isArray(data)) {
    if (typeof data[0] !== "string" && typeof data[0] !== "boolean") {
      throw new TypeError('this array tells no type; name one, as in new Tensor("float32", data)');
    }
    return typeof data[0] === "string" ? "string" : "bool";
  }
  const name = classOf(data);
  const type = OTHER_ARRAYS[name] ?? TYPES.find((each) => ARRAYS[each].name === name);
  if (type === undefined) {
    throw new TypeError(`a tensor cannot be made from a ${name}`);
  }
  return type;
}

function fromPlain(type: Tensor.Type, data: unknown[]): Tensor.DataType {
  if (type === "float16") {
    throw new TypeError("a float16 tensor takes a Float16Array, or its bits in a Uint16Array");
  }
  const kinds = type === "string" ? ["string"] : ["number", "bigint", "boolean"];
  const odd = data.findIndex((element) => !kinds.includes(typeof element));
  if (odd >= 0) {
    throw new TypeError(`element ${odd} of a ${type} tensor is of type ${typeof data[odd]}`);
  }
  if (type === "string") {
    return [...data] as string[];
  }
  const isWide = type === "int64" || type === "uint64";
  const convert = isWide ? BigInt : type === "bool" ? Boolean : Number;
  return new (ARRAYS[type] as Float32ArrayConstructor)((data as number[]).map(convert as typeof Number));
}

function elementsFor(type: Tensor.Type, data: unknown): Tensor.DataType {
  if (!TYPES.includes(type)) {
    throw new TypeError(`the type "${type}" is not one of ${TYPES.join(", ")}`);
  }
  if (Array.isArray(data)) {
    return fromPlain(type, data);
  }
  const name = classOf(data);
  if (OTHER_ARRAYS[name] === type) {
    const { buffer, byteOffset, length } = data as Uint8Array;
    return new (ARRAYS[type] as Uint8ArrayConstructor)(buffer, byteOffset, length);
  }
  if (name !== ARRAYS[type].name) {
    throw new TypeError(`a ${type} tensor takes a ${ARRAYS[type].name}, not a ${name}`);
  }
  return data as Tensor.DataType;
}

class HostTensor implements Tensor {
  readonly type: Tensor.Type;
  readonly dims: Dims;
  readonly size: number;
  // Under onnxruntime-web's name, by which programs rebuild a tensor that a worker has sent.
  private cpuData?: Tensor.DataType;

  constructor(...given: unknown[]) {
    const [type, data, dims] = typeof given[0] === "string" ? given : [typeOf(given[0]), ...given];
    this.type = type as Tensor.Type;
    this.cpuData = elementsFor(this.type, data);
    this.size = this.cpuData.length;
    const sizes = dims ?? [this.size];
    if (!Array.isArray(sizes) || !sizes.every((size) => Number.isSafeInteger(size) && size >= 0)) {
      throw new TypeError(`dims must be an array of whole numbers from 0 up, not ${sizes}`);
    }
    const needed = sizes.reduce((product, size) => product * size, 1);
    if (needed !== this.size) {
      throw new RangeError(`the shape [${sizes}] has ${needed} elements, and the data ${this.size}`);
    }
    this.dims = [...sizes];
  }

  get data(): Tensor.DataType {
    if (this.cpuData === undefined) {
      throw new Error("the tensor is disposed");
    }
    return this.cpuData;
  }

  get location(): "cpu" | "none" {
    return this.cpuData === undefined ? "none" : "cpu";
  }

  async getData(): Promise<Tensor.DataType> {
    return this.data;
  }

  reshape(dims: Dims): Tensor {
    return new HostTensor(this.type, this.data, dims);
  }

  dispose(): void {
    this.cpuData = undefined;
  }
}

export const Tensor = HostTensor as TensorConstructor;

/** @internal */
export function typeOfNumber(number: number): Tensor.Type | undefined {
  return TYPES[number - 1];
}

/** @internal */
export function toCore(name: string, tensor: Tensor): CoreTensor {
  if (typeof tensor?.type !== "string") {
    throw new TypeError(`the input "${name}" is not a Tensor`);
  }
  // It may be another package's, or have been changed since it was made.
  const { type, data, dims } = new HostTensor(tensor.type, tensor.data, tensor.dims);
  const bytes = Array.isArray(data)
    ? data
    : new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  return { type: TYPES.indexOf(type) + 1, dims, data: bytes };
}

/** @internal */
export function fromCore(name: string, { type: number, dims, data }: CoreTensor): Tensor {
  const type = typeOfNumber(number);
  if (type === undefined) {
    throw new TypeError(`JavaScript has no array for the output "${name}"; end it with a Cast`);
  }
  const array = ARRAYS[type] as Uint8ArrayConstructor;
  return new HostTensor(type, data instanceof Uint8Array ? new array(data.buffer) : data, dims);
}
