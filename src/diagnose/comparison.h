#pragma once

#include "tenon/convert.h"

namespace tenon {

/// Sums up how values differ from the expected ones, over any number of tensors.
///
/// Two infinities or NaNs of one kind are equal. So are two masks, which any huge negative number
/// makes. Strings, shapes and keys are either equal or infinitely far apart.
class Comparison {
 public:
  void add(const Datum& found, const Datum& expected);
  Deviation deviation(std::string name) const;

 private:
  void add_tensors(const Tensor& found, const Tensor& expected);

  double largest_ = 0;
  double squared_error_ = 0;
  double squared_found_ = 0;
  double squared_expected_ = 0;
  double product_ = 0;
};

/// Rounds the float32 tensors for those of a model's inputs that are of a half type.
NamedData with_half_inputs(const std::vector<ValueInfo>& inputs, NamedData data);

}  // namespace tenon
