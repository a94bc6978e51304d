#pragma once

// The types that a file declares for its values.

#include <string_view>

#include "graph/fact.h"
#include "tenon/session.h"

namespace tenon::onnx {

struct ValueInfoMessage {
  std::string_view name;
  /// An encoded TypeProto.
  std::string_view type;
  std::string_view bytes{};
};

ValueInfoMessage parse_value_info(std::string_view bytes);

/// From an encoded TypeProto. The element type is `undefined` if it states none.
ValueInfo read_type(std::string_view bytes);

/// A free axis becomes one of the graph's input of this number, or else an unknown size.
Fact declared_fact(const ValueInfo& info, std::optional<size_t> input = std::nullopt);

}  // namespace tenon::onnx
