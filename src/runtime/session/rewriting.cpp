#include "runtime/session/rewriting.h"

#include "base/error.h"
#include "passes/optimize.h"
#include "runtime/session/devices.h"

namespace tenon {
namespace {

/// Absent if the model is to run as it is stored.
std::optional<precision::Mixing> mixing_for(const SessionOptions& options,
                                            std::vector<std::string>& warnings) {
  if (options.precision == Precision::as_stored) {
    return std::nullopt;
  }
  if (options.device == DeviceKind::cpu || !options.optimize) {
    warnings.push_back(
        fmt::format("the precision option {}, so the model runs as it is stored",
                    options.optimize ? "is for the GPU" : "needs the graph to be optimised"));
    return std::nullopt;
  }
  const bool is_float16 = options.precision == Precision::float16;
  return {{is_float16 ? ElementType::float16 : ElementType::bfloat16, thread_count(options)}};
}

}  // namespace

std::optional<precision::Mixing> rewrite_model(onnx::Model& model, const SessionOptions& options,
                                               const Capabilities& capabilities) {
  std::optional<precision::Mixing> mixing = mixing_for(options, model.info.warnings);
  bool skips_padding = false;
  if (options.optimize) {
    skips_padding =
        optimize(model.graph, capabilities, mixing ? &*mixing : nullptr, options.zero_padding);
  } else {
    settle_shapes(model.graph);
  }
  if (options.zero_padding && !skips_padding) {
    model.info.warnings.emplace_back(
        "zero_padding has no effect, so padded rows are computed. It is for an optimised model on "
        "the CPU whose tokens meet only in masked attention");
  }
  return mixing;
}

}  // namespace tenon
