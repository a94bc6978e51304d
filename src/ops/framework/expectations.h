#pragma once

// Checks for operators of many inputs, whose messages call each input by its name.

#include "ops/framework/inference.h"

namespace tenon {

/// Stands in an expected shape for a size that may be anything.
inline Dim any_size() {
  return Dim::unknown_size();
}

/// False if the ranks differ, or two sizes are known to.
bool may_be_equal(const Dims& left, const Dims& right);

/// These do nothing for an input that is left out, and throw for one that does not fit.
void expect_rank(const Inference& inference, size_t input, std::string_view name, int64_t rank);
void expect_shape(const Inference& inference, size_t input, std::string_view name,
                  const Dims& shape);
void expect_broadcast_to(const Inference& inference, size_t input, std::string_view name,
                         const Dims& shape);
void expect_indices(const Inference& inference, size_t input, std::string_view name);

/// Throws unless those of `inputs` that are present have the type of the first.
void expect_one_type(const Inference& inference, std::initializer_list<size_t> inputs);

/// An attribute that must be at least 1. Without a fallback it is required.
int64_t positive_attribute(const Attributes& attributes, std::string_view name,
                           std::optional<int64_t> fallback = {});

}  // namespace tenon
