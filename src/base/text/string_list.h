#pragma once

#include <string_view>

#include "base/memory/memory_budget.h"
#include "base/threads/interruption.h"
#include "tenon/tensor.h"

namespace tenon {

/// Gathers new strings for a tensor, under the memory limit and in a run that may be stopped.
class StringList {
 public:
  /// Adds one string: the pieces, joined.
  void add(std::initializer_list<std::string_view> pieces);
  int64_t size() const { return std::ssize(ends_); }
  Tensor to_tensor(Shape shape) const;

 private:
  CountedVector<char> text_;
  CountedVector<size_t> ends_;
  InterruptionPoll poll_;
};

}  // namespace tenon
