// The reports as people read them.

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"
#include "base/text/text.h"
#include "tenon/reports.h"

namespace tenon {
namespace {

using Row = std::vector<std::string>;
using Rows = std::vector<Row>;

/// In columns; nothing without rows. The first `numeric` columns are flush right.
std::string section(const std::string& title, const Rows& rows, size_t numeric = 0) {
  std::vector<size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  std::string text = rows.empty() ? "" : title + "\n";
  for (const Row& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string gap(widths[column] - row[column].size(), ' ');
      const std::string cell = plain_text(row[column]);
      text += "  " + (column < numeric ? gap + cell : cell + (column + 1 < row.size() ? gap : ""));
    }
    text += '\n';
  }
  return text;
}

/// For example "1.34 GB".
std::string with_unit(int64_t count, std::string_view unit) {
  constexpr std::array prefixes = {"", "k", "M", "G", "T", "P", "E"};
  auto value = static_cast<double>(count);
  size_t step = 0;
  for (; value >= 999.5; ++step) {
    value /= 1000;
  }
  return fmt::format("{:.3g} {}{}", value, prefixes[step], unit);
}

std::string label_of(const NodeName& node) {
  return fmt::format("{} {}", node.operator_name, in_quotes(node.name));
}

std::string describe(const std::map<std::string, std::string>& inputs) {
  std::vector<std::string> parts;
  parts.reserve(inputs.size());
  for (const auto& [name, form] : inputs) {
    parts.push_back(fmt::format("{} {}", name, form));
  }
  return join(parts, ", ");
}

std::string values_section(const std::string& title, const std::vector<ValueInfo>& infos) {
  Rows rows;
  for (const ValueInfo& info : infos) {
    rows.push_back({info.name, info.description()});
  }
  return section(title, rows);
}

std::string counts_section(const std::string& title, const std::map<std::string, int64_t>& counts) {
  int64_t total = 0;
  Rows rows;
  for (const auto& [name, count] : counts) {
    rows.push_back({name, std::to_string(count)});
    total += count;
  }
  return section(fmt::format("{} ({})", title, total), rows);
}

std::string errors_section(const std::string& title, const std::vector<Deviation>& deviations) {
  Rows rows;
  for (const Deviation& deviation : deviations) {
    rows.push_back({deviation.name, fmt::format("relative {:.2g}", deviation.relative),
                    fmt::format("largest {:.2g}", deviation.largest),
                    fmt::format("cosine {:.6f}", deviation.cosine)});
  }
  return section(title, rows);
}

std::string cost_section(const std::optional<RunCost>& cost) {
  if (!cost) {
    return "For the cost of a run, give the inputs or their sizes.\n";
  }
  const std::string_view bound = cost->is_complete ? "" : "at least ";
  const int64_t peak = cost->weight_bytes + cost->working_bytes;
  return section(
      "One run on the CPU",
      {{"inputs", describe(cost->inputs)},
       {"arithmetic", fmt::format("{}{}", bound, with_unit(cost->flops, "FLOP"))},
       {"peak memory", fmt::format("{}{}, of which {} are weights", bound, with_unit(peak, "B"),
                                   with_unit(cost->weight_bytes, "B"))}});
}

/// One line for each pattern.
std::string fusions_section(const std::vector<Fusion>& fusions) {
  std::map<std::string, int64_t> counts;
  for (const Fusion& fusion : fusions) {
    std::vector<std::string> operators;
    operators.reserve(fusion.nodes.size());
    for (const NodeName& node : fusion.nodes) {
      operators.push_back(node.operator_name);
    }
    ++counts[fusion.kernel + " = " + join(operators, " ")];
  }
  Rows rows;
  for (const auto& [pattern, count] : counts) {
    rows.push_back({std::to_string(count), pattern});
  }
  return section(fmt::format("Fused ({})", fusions.size()), rows, 1);
}

std::string host_section(const std::vector<HostNode>& nodes) {
  Rows rows;
  for (const HostNode& node : nodes) {
    rows.push_back({label_of(NodeName{node.operator_name, node.node_name}), node.reason});
  }
  return rows.empty()
             ? "No node runs on the host, other than shape arithmetic and work on strings.\n"
             : section(fmt::format("Nodes that run on the host ({})", rows.size()), rows);
}

std::string times_section(const std::string& title, std::span<const TimedWork> works) {
  Rows rows = {{"ms", "share", "GFLOP/s", "GB/s", "steps", "kernel"}};
  constexpr size_t roofline_column = 4;
  const bool has_roofline =
      std::ranges::any_of(works, [](const TimedWork& work) { return work.least_seconds > 0; });
  if (has_roofline) {
    rows[0].insert(rows[0].begin() + roofline_column, "roofline");
  }
  for (const TimedWork& work : works) {
    const auto rate = [&](double amount) {
      return amount > 0 && work.seconds > 0 ? fmt::format("{:.1f}", amount / work.seconds / 1e9)
                                            : "-";
    };
    rows.push_back({fmt::format("{:.3f}", work.seconds * 1e3),
                    fmt::format("{:.1f}%", work.share * 100), rate(work.flops), rate(work.bytes),
                    fmt::format("{:g}", work.steps), work.kernel});
    if (has_roofline) {
      const std::string share = fmt::format("{}{:.0f}%", work.is_far_from_roofline() ? "! " : "",
                                            100 * work.least_seconds / work.seconds);
      rows.back().insert(rows.back().begin() + roofline_column,
                         work.least_seconds > 0 ? share : "-");
    }
    if (!work.node.name.empty()) {
      rows.back().push_back(label_of(work.node));
    }
  }
  const size_t numeric_columns = has_roofline ? 6 : 5;
  return section(title, rows, numeric_columns);
}

/// The controls of ASCII and Latin-1, and the marks that break or reverse a line.
bool steers_terminal(std::string_view letter) {
  const auto is_within = [&](std::string_view first, std::string_view last) {
    return letter >= first && letter <= last;
  };
  return letter < " " || letter == "\x7f" || is_within("\xc2\x80", "\xc2\x9f") ||
         is_within("\xe2\x80\xa8", "\xe2\x80\xae") ||  // NOLINT(misc-misleading-bidirectional)
         is_within("\xe2\x81\xa6", "\xe2\x81\xa9");    // NOLINT(misc-misleading-bidirectional)
}

}  // namespace

std::string plain_text(std::string_view name) {
  std::string text;
  while (!name.empty()) {
    const int length = std::max(std::countl_one(static_cast<unsigned char>(name[0])), 1);
    const std::string_view letter = name.substr(0, length);
    const bool is_valid = is_utf8(letter);
    text += is_valid && !steers_terminal(letter) ? letter : "?";
    name.remove_prefix(is_valid ? letter.size() : 1);
  }
  return text;
}

std::string to_text(const Conversion& report) {
  std::string text = fmt::format("{} nodes became {}", report.nodes_before, report.nodes_after);
  text += report.nodes_converted > 0
              ? fmt::format(", and {} were converted.\n", report.nodes_converted)
              : ".\n";
  Rows kept;
  for (const std::string& name : report.overflowing_nodes) {
    kept.push_back({name});
  }
  text += section("Kept in float32, since they would overflow", kept);
  text += counts_section("Left in float", report.left_in_float);
  text += errors_section("Error against the original", report.errors);
  const WrittenModel& written = report.written;
  text += fmt::format("Wrote {} ({})", plain_text(written.path.string()),
                      with_unit(written.bytes, "B"));
  if (!written.data_path.empty()) {
    text += fmt::format(" and {} ({})", plain_text(written.data_path.string()),
                        with_unit(written.data_bytes, "B"));
  }
  return text + "\n";
}

std::string to_text(const Inspection& report) {
  const ModelInfo& info = report.info;
  Rows summary = {{"producer", info.producer.empty() ? "unknown" : info.producer},
                  {"IR version", std::to_string(info.ir_version)}};
  for (const auto& [domain, version] : info.opsets) {
    summary.push_back({"opset", fmt::format("{} {}", domain, version)});
  }
  summary.push_back({"parameters", std::to_string(info.parameters)});
  return section("Model", summary) + values_section("Inputs", report.inputs) +
         values_section("Optional inputs", report.optional_inputs) +
         values_section("Outputs", report.outputs) + cost_section(report.cost) +
         counts_section("Nodes in the file", info.file_operators) +
         fusions_section(report.fusions) + counts_section("Nodes that run", info.run_operators) +
         (report.host_nodes ? host_section(*report.host_nodes) : "");
}

std::string to_text(const Verification& report) {
  const std::string text = fmt::format("Compared {} values of the plain graph with {}.\n",
                                       report.values_compared, plain_text(report.candidate)) +
                           errors_section("Outputs", report.outputs);
  if (!report.culprit) {
    return text + fmt::format("They agree within {:g}.\n", report.tolerance);
  }
  const Culprit& culprit = *report.culprit;
  Rows rows = {{"value", culprit.deviation.name}, {"rewrite", culprit.rewrite}};
  if (culprit.symptom == "differs") {
    rows.push_back({"error", fmt::format("{:.2g}, where {:g} would pass",
                                         culprit.deviation.relative, report.tolerance)});
  }
  return text + section(fmt::format("{} is the first node that {}.",
                                    plain_text(label_of(culprit.node)), culprit.symptom),
                        rows);
}

std::string to_text(const ProfileReport& report) {
  constexpr size_t most_nodes = 25;
  const size_t shown = std::min(report.nodes.size(), most_nodes);
  return section(
             "Profile",
             {{"device", report.device},
              {"inputs", describe(report.inputs)},
              {"mean", fmt::format("{:.3f} ms over {} runs", report.seconds * 1e3, report.runs)}}) +
         times_section("By kind", report.kinds) +
         times_section(fmt::format("By node (the slowest {} of {})", shown, report.nodes.size()),
                       std::span(report.nodes).first(shown));
}

}  // namespace tenon
