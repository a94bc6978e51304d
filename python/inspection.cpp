// tenon/inspection.h, for Python.

#include "inspection.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <tenon/inspection.h>

namespace nb = nanobind;
using namespace nb::literals;

namespace tenon {
namespace {

/// A file's names need not be valid UTF-8.
nb::object as_text(const std::string& name) {
  return nb::bytes(name.data(), name.size()).attr("decode")("utf-8", "backslashreplace");
}

template <typename Inspect>
nb::tuple nodes_of(Inspect inspect) {
  GpuInspection inspection;
  {
    const nb::gil_scoped_release unlocked;
    inspection = inspect();
  }
  nb::list host_nodes;
  for (const HostNode& node : inspection.host_nodes) {
    host_nodes.append(
        nb::make_tuple(as_text(node.operator_name), as_text(node.node_name), node.reason));
  }
  nb::list file_nodes;
  for (const FileNode& node : inspection.file_nodes) {
    file_nodes.append(
        nb::make_tuple(as_text(node.domain), as_text(node.operator_name), as_text(node.node_name)));
  }
  return nb::make_tuple(host_nodes, file_nodes);
}

}  // namespace

void bind_inspection(nb::module_& module) {
  const auto of_path = [](const std::filesystem::path& path, const SessionOptions& options) {
    return nodes_of([&] { return inspect_for_gpu(path, options); });
  };
  const auto of_bytes = [](const nb::bytes& model, const SessionOptions& options) {
    const std::span bytes(static_cast<const std::byte*>(model.data()), model.size());
    return nodes_of([&] { return inspect_bytes_for_gpu(bytes, options); });
  };
  module.def("nodes_of_path", of_path, "path"_a, "options"_a);
  module.def("nodes_of_bytes", of_bytes, "model"_a, "options"_a);
  module.def("steps_run", [] {
    const StepCounts counts = steps_run();
    return nb::make_tuple(counts.on_device, counts.on_host);
  });
}

}  // namespace tenon
