#pragma once

#include <unordered_map>

#include "base/function_ref.h"
#include "graph/graph.h"
#include "ops/framework/view.h"
#include "primitives/capabilities.h"
#include "primitives/primitive.h"

namespace tenon {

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
  explicit Recorder(const Capabilities& capabilities = {}) : capabilities_(capabilities) {}

  /// Of the back end that will run the recording.
  const Capabilities& capabilities() const { return capabilities_; }

  /// The node that the next operations belong to.
  void set_node(const Node* node) { node_ = node; }

  /// A view of a whole new buffer. By default it is row-major.
  View allocate(ElementType type, const Shape& shape);
  View allocate(ElementType type, const Shape& shape, const AxisOrder& order);

  /// A view of a tensor that is known while lowering, such as a table of indices.
  View constant(const Tensor& tensor);

  /// Does nothing if the output is empty.
  void emit(Primitive primitive, const std::vector<View>& inputs, const View& output);
  /// For a primitive of several outputs, some of which may be left out.
  void emit_many(Primitive primitive, const std::vector<View>& inputs,
                 const std::vector<View>& outputs);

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

  /// The same for a formula of the inputs' elements, in the types that they are stored in. The
  /// result has the shape that they broadcast to.
  View map(const std::vector<View>& inputs, FunctionRef<Term(std::span<const Term>)> formula);
  /// The int64 numbers from 0 up to `count`, as a view of `rank` axes that runs along `axis`.
  View iota(int64_t count, int64_t axis = 0, int64_t rank = 1);

  /// Each with its buffer.
  const std::vector<std::pair<int, Tensor>>& constants() const { return constants_; }
  const std::vector<int64_t>& buffer_bytes() const { return buffer_bytes_; }
  std::vector<RecordedOperation>& operations() { return operations_; }

 private:
  struct DenseCopy {
    View source;
    View copy;
  };

  Capabilities capabilities_;
  const Node* node_ = nullptr;
  std::vector<int64_t> buffer_bytes_;
  std::vector<RecordedOperation> operations_;
  std::vector<std::pair<int, Tensor>> constants_;
  /// By source buffer, so that two readers of a view share one copy.
  std::unordered_multimap<int, DenseCopy> dense_copies_;
};

}  // namespace tenon
