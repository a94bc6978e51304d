#pragma once

#include <deque>
#include <filesystem>

#include "graph/attributes.h"
#include "onnx/weight.h"

namespace tenon::onnx {

/// A model in the terms of its file, to be edited and written again. Whatever Tenon does not read,
/// from metadata to unknown operators, is carried along.
///
/// To replace an initialiser: `document.weights.at(name) = Weight::of(tensor)`.
class Document {
 public:
  /// Its external data is in `folder`, or else beside it.
  explicit Document(const std::filesystem::path& file,
                    const std::optional<std::filesystem::path>& folder = {});
  /// The bytes must outlive the document.
  explicit Document(std::span<const std::byte> bytes,
                    const std::optional<std::filesystem::path>& folder = {});
  Document(const Document&) = delete;
  Document& operator=(const Document&) = delete;

  /// Text for the messages to point to.
  std::string_view keep(std::string text);

  /// From a number, a list of integers or a string.
  AttributeMessage make_attribute(std::string_view name, const Attribute& value);
  /// Those that are not graphs.
  Attributes attributes_of(const NodeMessage& node);

  /// Empty for a model in memory.
  std::filesystem::path path;
  /// Where its external data is.
  std::filesystem::path data_folder;
  TensorReader reader;
  ModelMessage model;
  /// The initialisers of the main graph, whose own list is empty.
  std::map<std::string_view, Weight> weights;
  /// The values whose types have changed, so that what the file declares for them is dropped.
  std::unordered_set<std::string_view> retyped;

 private:
  void read(std::string_view bytes);

  std::deque<std::string> texts_;
};

/// What a graph declares about the values between its nodes.
std::vector<ValueInfoMessage> declared_values(const GraphMessage& graph);

}  // namespace tenon::onnx
