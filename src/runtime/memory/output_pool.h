#pragma once

#include <memory>

#include "tenon/tensor.h"

namespace tenon {

/// Takes back the large results of one caller's runs when they are dropped. The heap would return
/// them to the system, and faulting their pages in again can take longer than the run.
class OutputPool {
 public:
  OutputPool();

  /// It may outlive the pool, and be dropped on any thread.
  Tensor allocate(ElementType type, const Shape& shape);
  /// From now on it keeps at most twice what was allocated since the last call.
  void end_run();

 private:
  struct Shelf;

  std::shared_ptr<Shelf> shelf_;
  int64_t bytes_in_run_ = 0;
  int64_t bytes_in_last_run_ = 0;
};

}  // namespace tenon
