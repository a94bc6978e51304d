#pragma once

#include <unordered_map>

#include "graph/graph.h"
#include "ops/core/view.h"
#include "primitives/primitive.h"

namespace tenon {

/// A place in one of a recording's buffers. `buffer` is -1 for an operand that is left out.
struct Place {
  int buffer = -1;
  int64_t byte_offset = 0;
};

struct RecordedOperation {
  Operation operation;
  /// The inputs' places, then the outputs'.
  std::vector<Place> places;
  const Node* node = nullptr;
};

/// Collects the operations that lowering emits and the buffers that they use. It holds no memory:
/// whoever runs the recording decides where each buffer lives.
class Recorder {
 public:
  /// The node that the next operations belong to.
  void set_node(const Node* node) { node_ = node; }

  /// A view of a whole new buffer. By default it is row-major.
  View allocate(ElementType type, const Shape& shape);
  View allocate(ElementType type, const Shape& shape, const AxisOrder& order);

  /// Does nothing if the output is empty.
  void emit(Primitive primitive, const std::vector<View>& inputs, const View& output);

  void copy(const View& source, const View& target);

  /// `view` if its elements lie without gaps in that order (row-major by default), else a copy.
  View dense(const View& view);
  View dense(const View& view, const AxisOrder& order);

  /// `view` under another shape, copied only if that is needed.
  View reshape(const View& view, const Shape& shape);

  /// Runs a program over inputs that broadcast to `shape`. The result keeps their memory order, so
  /// a channels-last image stays channels-last.
  View compute(std::shared_ptr<const Program> program, std::vector<View> inputs,
               const Shape& shape);

  const std::vector<int64_t>& buffer_bytes() const { return buffer_bytes_; }
  std::vector<RecordedOperation>& operations() { return operations_; }

 private:
  struct DenseCopy {
    View source;
    View copy;
  };

  const Node* node_ = nullptr;
  std::vector<int64_t> buffer_bytes_;
  std::vector<RecordedOperation> operations_;
  /// By source buffer, so that two readers of a view share one copy.
  std::unordered_multimap<int, DenseCopy> dense_copies_;
};

}  // namespace tenon
