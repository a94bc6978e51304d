#include "passes/precision/roles.h"

#include "ops/framework/subgraph.h"
#include "passes/rewrite.h"

namespace tenon::precision {
namespace {

using enum ElementType;

/// A sum of this many terms is no more likely to overflow than a chain of residuals is.
constexpr int64_t most_modest_terms = 16;

/// The input that an attention adds to its scores.
std::optional<size_t> mask_of(const Node& node) {
  if (is_among(node, {"FusedAttention", "Attention", "SelfAttention"})) {
    return 3;
  }
  if (is_operator(node, "com.microsoft.MultiHeadAttention")) {
    return 5;
  }
  if (is_operator(node, "com.microsoft.GroupQueryAttention")) {
    return 10;
  }
  return std::nullopt;
}

bool is_short_sum(const Node& node) {
  const std::optional<Dims>& terms = node.inputs[0]->fact.shape;
  const Value* axes = node.input(1);
  const std::optional<Integers> listed = axes == nullptr ? std::nullopt : axes->fact.integers();
  if (!terms || terms->empty() || !listed || listed->empty()) {
    return false;
  }
  Dim count = 1;
  for (const int64_t axis : *listed) {
    count = count * (*terms)[axis < 0 ? axis + std::ssize(*terms) : axis];
  }
  return count.is_constant() && count.value() <= most_modest_terms;
}

/// A bound of a Clip that no value of either half type could pass by much.
bool is_loose_bound(const Node& clip, size_t input) {
  constexpr double largest_float16 = 65504;
  const double bound = clip.inputs[input]->fact.scalar().value_or(0);
  return input == 1 ? bound < -largest_float16 : bound > largest_float16;
}

bool stays_float32(const Node& node) {
  return grows(node) || needs_exact(node, 0) ||
         is_among(node, {"Cast", "Reciprocal", "QuantizeElements", "DequantizeElements",
                         "FusedElementwise"});
}

}  // namespace

Role role_of(const Node& node) {
  if (node.output()->fact.type != float32) {
    return Role::none;
  }
  if (mask_of(node) || (is_operator(node, "Einsum") && node.inputs.size() > 1) ||
      is_among(node, {"MatMul", "Conv", "ConvTranspose", "BlockMatMul", "GroupedMatMul",
                      "com.microsoft.MoE", "com.microsoft.SparseAttention"})) {
    return Role::gemm;
  }
  if (is_among(node, {"Gather", "com.microsoft.GatherBlockQuantized"}) &&
      node.inputs[0]->is_constant() && node.inputs[0]->fact.rank() >= 2) {
    return Role::lookup;
  }
  if (is_among(node, {"LayerNormalization", "RMSNormalization", "InstanceNormalization",
                      "GroupNormalization", "LpNormalization", "Softmax", "LogSoftmax"})) {
    return Role::norm;
  }
  if (is_among(node, {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand"})) {
    return Role::view;
  }
  const bool only_scatters = is_among(node, {"ScatterElements", "ScatterND", "TensorScatter"}) &&
                             node.attributes.text("reduction", "none") == "none";
  if (only_scatters ||
      is_among(node, {"Slice", "Split", "Concat", "Gather", "GatherElements", "GatherND", "Pad",
                      "Tile", "Trilu", "DepthToSpace", "SpaceToDepth", "CenterCropPad",
                      "ReverseSequence", "MatrixOperand", "MaxPool", "ReduceMax", "ReduceMin"})) {
    return Role::movement;
  }
  const bool computes = node.op->formula != nullptr ||
                        is_among(node, {"AveragePool", "ReduceMean", "ReduceSum", "Resize", "LRN",
                                        "RotaryEmbedding", "CausalConvWithState"});
  return computes && !stays_float32(node) ? Role::arithmetic : Role::none;
}

Use use_of(const Node& node, size_t input) {
  const Value* value = node.inputs[input];
  if (value == nullptr || value->fact.type != float32 || node.op->is_shape_input(input) ||
      (input > 0 && is_operator(node, "Resize"))) {
    return Use::other;
  }
  if (mask_of(node) == input ||
      (input > 0 && is_operator(node, "Clip") && is_loose_bound(node, input))) {
    return Use::saturating;
  }
  const Role role = role_of(node);
  const bool is_scale = is_operator(node, "BlockMatMul") && input == BlockMatMul::scales;
  const bool is_bias = (role == Role::gemm || role == Role::norm) && input >= Epilogue::bias;
  return is_bias && !is_scale ? Use::addend : Use::operand;
}

bool bounds_result(const Node& node) {
  if (is_operator(node, "Clip")) {
    const auto is_tight = [&](size_t input) {
      return node.input(input) != nullptr && node.inputs[input]->is_constant() &&
             !is_loose_bound(node, input);
    };
    return is_tight(1) && is_tight(2);
  }
  return (role_of(node) == Role::norm && !is_operator(node, "LogSoftmax")) ||
         is_among(node, {"Sigmoid", "HardSigmoid", "Tanh", "Erf", "Softsign", "Sign", "Sin", "Cos",
                         "Atan", "Asinh", "Log", "Log1p", "MeanVarianceNormalization"});
}

bool grows(const Node& node) {
  if (is_operator(node, "Cast")) {
    const ElementType from = node.inputs[0]->fact.type;
    return is_integer(from) && width_of(from) > 1 && from != int16;
  }
  if (is_operator(node, "Mul")) {
    return node.inputs[0] == node.inputs[1];
  }
  if (is_operator(node, "ReduceSum")) {
    return !is_short_sum(node);
  }
  return is_among(node, {"Exp", "Expm1", "Pow", "Sinh", "Cosh", "Tan", "ReduceProd", "ReduceL1",
                         "ReduceL2", "ReduceSumSquare", "CumSum", "CumProd", "LpPool",
                         "GlobalLpPool", "Range", "Det", "DFT", "STFT"});
}

bool needs_exact(const Node& node, size_t input) {
  if (node.op->reads_only_shapes || !subgraphs_of(node.attributes).empty()) {
    return false;
  }
  if (is_among(node, {"GridSample", "RoiAlign", "MaxRoiPool", "Resize"})) {
    return input > 0;
  }
  return node.op->is_shape_input(input) || !is_float(node.output()->fact.type) ||
         is_among(node, {"Sin", "Cos", "Tan", "Log", "Floor", "Ceil", "Round", "Mod", "TopK",
                         "Hardmax", "Range", "OneHot", "AffineGrid"});
}

}  // namespace tenon::precision
