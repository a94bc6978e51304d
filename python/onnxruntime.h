#pragma once

#include <nanobind/nanobind.h>
#include <tenon/onnxruntime.h>

namespace tenon {

/// RunOptions.terminate.
struct StopFlag {
  std::atomic<bool> is_set = false;
};

/// Either may be null.
RunOptions run_options(const StopFlag* stop, ort::Trace* trace);

/// What ONNX Runtime's options need: config entries, provider options, profiles and metadata.
void bind_onnxruntime(nanobind::module_& module);

}  // namespace tenon
