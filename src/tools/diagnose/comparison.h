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

  struct Counts {
    int64_t elements = 0;
    /// By how many elements the sizes differ.
    int64_t unmatched = 0;
    /// Those that are NaN or infinite on one side only.
    int64_t non_finite = 0;
    /// Unequal integers, booleans and strings.
    int64_t unequal_labels = 0;
  };
  const Counts& counts() const { return counts_; }
  /// The relative error of the elements that could be compared.
  double finite_error() const;

 private:
  void add_tensors(const Tensor& found, const Tensor& expected);

  Counts counts_;
  double largest_ = 0;
  double squared_error_ = 0;
  double squared_found_ = 0;
  double squared_expected_ = 0;
  double product_ = 0;
};

/// The largest error of one element, over the magnitude of what is expected around it: itself, its
/// neighbours along each axis, or the tensor's median. A norm hides such an error behind one huge
/// element. It is 0 for anything but finite floats of one shape.
double largest_local_error(const Datum& found, const Datum& expected);

/// Rounds the float32 tensors for those of a model's inputs that are of a half type.
NamedData with_half_inputs(const std::vector<ValueInfo>& inputs, NamedData data);

}  // namespace tenon
