#pragma once

#include "graph/attributes.h"
#include "onnx/tensor_reader.h"

namespace tenon::onnx {

/// From an encoded SparseTensorProto, with zeros where it lists nothing.
Tensor read_sparse_tensor(TensorReader& reader, std::string_view bytes);

/// From an encoded AttributeProto that holds no graph. A sparse tensor becomes a Tensor. A list of
/// tensors is attached as a std::vector<Tensor>, and a type as a Fact.
Attribute read_attribute(TensorReader& reader, std::string_view bytes);

}  // namespace tenon::onnx
