#include "ops/linalg/epilogue.h"

namespace tenon {
namespace {

std::shared_ptr<const Program> add_and_activate(const Epilogue& epilogue, ElementType type) {
  const ElementType wide = is_half(type) ? ElementType::float32 : type;
  Program program;
  const Term gemm = cast(load_input(program, 0, type), wide);
  const Term residual = cast(load_input(program, 1, type), wide);
  return std::make_shared<const Program>(finish(cast(epilogue.activate(gemm + residual), type)));
}

}  // namespace

Epilogue epilogue_of(const Node& node) {
  const auto* epilogue = node.attributes.attached<Epilogue>(epilogue_attribute);
  return epilogue == nullptr ? Epilogue() : *epilogue;
}

void set_gemm_shape(Inference& inference, Dims gemm_shape) {
  if (inference.has(Epilogue::residual)) {
    gemm_shape = broadcast_shapes(gemm_shape, inference.shape(Epilogue::residual));
  }
  inference.set_shape(std::move(gemm_shape));
}

void lower_gemm(Lowering& lowering, const GemmViews& gemm,
                FunctionRef<Primitive(const Epilogue&)> make_primitive) {
  Recorder& recorder = lowering.recorder;
  const Epilogue epilogue = epilogue_of(lowering.node);
  std::vector<View> inputs = {
      gemm.left, gemm.right, recorder.dense(lowering.input(Epilogue::bias)), {}};
  while (inputs.size() < lowering.node.inputs.size()) {
    inputs.push_back(lowering.input(inputs.size()));
  }
  const View residual = lowering.input(Epilogue::residual);
  const View result = recorder.allocate(lowering.output_type(), gemm.shape, gemm.order);
  const View output = reinterpret(result, gemm.primitive_shape);

  // Whether a residual broadcasts may depend on the run. If it does, it is added afterwards.
  if (residual.is_present() && residual.shape != gemm.shape) {
    recorder.emit(make_primitive({}), inputs, output);
    lowering.results = {recorder.compute(add_and_activate(epilogue, result.type),
                                         {result, residual}, lowering.output_shape())};
    return;
  }
  inputs[Epilogue::residual] =
      reinterpret(recorder.dense(residual, gemm.order), gemm.primitive_shape);
  recorder.emit(make_primitive(epilogue), inputs, output);
  lowering.results = {result};
}

}  // namespace tenon
