#include "base/text/text.h"
#include "onnx/catalog.h"
#include "onnx/limits.h"

namespace tenon::onnx {
namespace {

/// What a part of a file expands to. The counts are floats, since they may pass any integer.
struct Extent {
  struct Use {
    double count = 0;
    int depth = 0;
  };

  double nodes = 0;
  /// Of the copies that calls make.
  double bytes = 0;
  int depth = 0;
  /// In a function: how often, and how deep, it takes in each attribute of its call. One may be a
  /// graph, so the size of what a caller passes is multiplied too.
  std::map<std::string_view, Use> uses{};

  void add(const Extent& part, Use use) {
    nodes += part.nodes * use.count;
    bytes += part.bytes * use.count;
    depth = std::max(depth, part.depth + use.depth);
    for (const auto& [name, inner] : part.uses) {
      uses[name].count += inner.count * use.count;
      uses[name].depth = std::max(uses[name].depth, inner.depth + use.depth);
    }
    require_sane_depth(depth);
    require_sane_size(static_cast<int64_t>(std::min<double>(nodes, max_nodes + 1)));
    if (bytes > max_expanded_bytes) {
      fail(ErrorCode::invalid_graph, "its functions expand to more than {} bytes",
           max_expanded_bytes);
    }
  }
};

/// `level` only bounds the recursion. An extent's depth is measured from the part itself.
class Measurer {
 public:
  explicit Measurer(const Catalog& catalog) : catalog_(catalog) {}

  Extent measure(const GraphMessage& graph, int level) {
    require_sane_depth(level);
    Extent extent{.nodes = static_cast<double>(graph.nodes.size())};
    for (const NodeMessage& node : graph.nodes) {
      if (const FunctionMessage* function = catalog_.find(node).function) {
        add_call(extent, node, measure(*function, level), level);
        continue;
      }
      for (const AttributeMessage& attribute : node.attributes) {
        extent.add(measure(attribute, level), {1, 0});
      }
    }
    return extent;
  }

 private:
  Extent measure(const AttributeMessage& attribute, int level) {
    Extent extent;
    if (!attribute.reference.empty()) {
      extent.uses[attribute.reference].count = 1;
    } else if (attribute.graph) {
      extent.add(measure(*attribute.graph, level + 1), {1, 1});
    }
    return extent;
  }

  void add_passed(Extent& extent, const AttributeMessage& attribute, Extent::Use use, int level) {
    Extent passed = measure(attribute, level);
    passed.bytes += static_cast<double>(attribute.bytes.size());
    extent.add(passed, use);
  }

  static Extent::Use use_of(const AttributeMessage& attribute, const Extent& function) {
    const auto found = function.uses.find(attribute.name);
    return found == function.uses.end() ? Extent::Use() : found->second;
  }

  void add_call(Extent& extent, const NodeMessage& node, const Extent& function, int level) {
    // Each node takes the call's name in front of its own.
    const size_t name_bytes =
        node.name.size() + (node.outputs.empty() ? 0 : node.outputs[0].size());
    const double bytes = function.bytes + function.nodes * static_cast<double>(name_bytes);
    extent.add({function.nodes, bytes, function.depth}, {1, 0});
    for (const AttributeMessage& attribute : node.attributes) {
      add_passed(extent, attribute, use_of(attribute, function), level);
    }
  }

  /// With its default attributes, whether or not a call overrides them.
  const Extent& measure(const FunctionMessage& function, int level) {
    const auto [entry, is_new] = functions_.emplace(&function, std::nullopt);
    if (is_new) {
      Extent extent{.bytes = static_cast<double>(function.bytes.size())};
      extent.add(measure(function.body, level + 1), {1, 1});
      for (const AttributeMessage& fallback : function.defaults) {
        Extent own;
        add_passed(own, fallback, use_of(fallback, extent), level + 1);
        if (!own.uses.empty()) {
          fail(ErrorCode::invalid_graph, "in the function {}, the default of {} refers to {}",
               in_quotes(function.name), in_quotes(fallback.name),
               in_quotes(own.uses.begin()->first));
        }
        extent.add(own, {1, 0});
      }
      entry->second = std::move(extent);
    }
    if (!entry->second) {
      fail(ErrorCode::invalid_graph, "the function {} calls itself", in_quotes(function.name));
    }
    return *entry->second;
  }

  const Catalog& catalog_;
  /// An extent is absent while its function is being measured.
  std::map<const FunctionMessage*, std::optional<Extent>> functions_;
};

}  // namespace

void check_expansion(const GraphMessage& graph, const Catalog& catalog) {
  Measurer(catalog).measure(graph, 0);
}

}  // namespace tenon::onnx
