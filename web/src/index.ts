export { env } from "./env.js";
export type { Env } from "./env.js";
export { InferenceSession } from "./session.js";
export { Tensor } from "./tensor.js";
export type { TensorConstructor, TypedTensor } from "./tensor.js";
