// The reports as programs read them. python/tenon/reports.py has the same keys.

#include <nlohmann/json.hpp>

#include "tenon/reports.h"

namespace tenon {
namespace {

using nlohmann::json;

json describe(const std::string& text) {
  return text;
}

json describe(const NodeName& node) {
  return {{"operator", node.operator_name}, {"name", node.name}};
}

json describe(const HostNode& node) {
  return {{"operator", node.operator_name}, {"name", node.node_name}, {"reason", node.reason}};
}

json describe(const Deviation& deviation) {
  return {{"name", deviation.name},
          {"largest", deviation.largest},
          {"relative", deviation.relative},
          {"cosine", deviation.cosine}};
}

/// A size, a name, or null.
json describe(const Axis& axis) {
  if (axis.size) {
    return *axis.size;
  }
  return axis.name.empty() ? json() : json(axis.name);
}

json describe(const TimedWork& work) {
  const double per_nanosecond = 1e-9 / work.seconds;
  return {{"node", work.node.name.empty() ? json() : describe(work.node)},
          {"kernel", work.kernel},
          {"steps", work.steps},
          {"seconds", work.seconds},
          {"share", work.share},
          {"flops", work.flops},
          {"bytes", work.bytes},
          {"gflops_per_second", work.flops * per_nanosecond},
          {"gigabytes_per_second", work.bytes * per_nanosecond},
          {"roofline_share", work.least_seconds / work.seconds},
          {"is_far_from_roofline", work.is_far_from_roofline()}};
}

json describe(const RunCost& cost) {
  return {{"inputs", cost.inputs},
          {"flops", cost.flops},
          {"weight_bytes", cost.weight_bytes},
          {"working_bytes", cost.working_bytes},
          {"is_complete", cost.is_complete}};
}

json describe(const Culprit& culprit) {
  return {{"node", describe(culprit.node)},
          {"symptom", culprit.symptom},
          {"rewrite", culprit.rewrite},
          {"deviation", describe(culprit.deviation)}};
}

json describe(const ValueInfo& info);
json describe(const Fusion& fusion);

template <typename Item>
json describe(const std::vector<Item>& items) {
  json list = json::array();
  for (const Item& item : items) {
    list.push_back(describe(item));
  }
  return list;
}

template <typename Item>
json describe(const std::optional<Item>& item) {
  return item ? describe(*item) : json();
}

json describe(const ValueInfo& info) {
  return {{"name", info.name},
          {"type", std::string(name_of(info.type))},
          {"shape", describe(info.shape)},
          {"description", info.description()}};
}

json describe(const Fusion& fusion) {
  return {{"kernel", fusion.kernel}, {"nodes", describe(fusion.nodes)}};
}

std::string dump(const json& report) {
  return report.dump(2, ' ', true, json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string to_json(const Conversion& report) {
  const WrittenModel& written = report.written;
  return dump({{"path", written.path.string()},
               {"bytes", written.bytes},
               {"data_path", written.data_path.empty() ? json() : json(written.data_path.string())},
               {"data_bytes", written.data_bytes},
               {"nodes_before", report.nodes_before},
               {"nodes_after", report.nodes_after},
               {"nodes_converted", report.nodes_converted},
               {"overflowing_nodes", describe(report.overflowing_nodes)},
               {"left_in_float", report.left_in_float},
               {"errors", describe(report.errors)},
               {"warnings", describe(report.warnings)}});
}

std::string to_json(const Inspection& report) {
  const ModelInfo& info = report.info;
  return dump({{"producer", info.producer},
               {"ir_version", info.ir_version},
               {"opsets", info.opsets},
               {"parameters", info.parameters},
               {"inputs", describe(report.inputs)},
               {"optional_inputs", describe(report.optional_inputs)},
               {"outputs", describe(report.outputs)},
               {"file_operators", info.file_operators},
               {"run_operators", info.run_operators},
               {"fusions", describe(report.fusions)},
               {"cost", describe(report.cost)},
               {"host_nodes", describe(report.host_nodes)},
               {"warnings", describe(info.warnings)}});
}

std::string to_json(const Verification& report) {
  return dump({{"passed", !report.culprit},
               {"candidate", report.candidate},
               {"tolerance", report.tolerance},
               {"values_compared", report.values_compared},
               {"outputs", describe(report.outputs)},
               {"culprit", describe(report.culprit)}});
}

std::string to_json(const ProfileReport& report) {
  return dump({{"device", report.device},
               {"inputs", report.inputs},
               {"runs", report.runs},
               {"seconds", report.seconds},
               {"nodes", describe(report.nodes)},
               {"kinds", describe(report.kinds)}});
}

}  // namespace tenon
