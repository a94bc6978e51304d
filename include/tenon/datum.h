#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tenon/export.h"
#include "tenon/tensor.h"

namespace tenon {

/// What a value's type has around its elements. The default is a plain tensor.
struct Wrapping {
  enum class Container : std::uint8_t { none, sequence, map, sequence_of_maps };

  Container container = Container::none;
  /// The type of a map's keys.
  ElementType key_type = ElementType::undefined;
  bool is_optional = false;

  bool is_plain() const { return container == Container::none && !is_optional; }
  bool operator==(const Wrapping&) const = default;
};

/// Anything that a model can take or give: a tensor, a sequence, a map, or nothing. An optional is
/// its content, or nothing. Copies of a Datum share its elements; see clone().
class TENON_API Datum {
 public:
  enum class Kind : std::uint8_t { nothing, tensor, sequence, map };

  Datum() = default;
  Datum(Tensor tensor) : kind_(Kind::tensor), tensor_(std::move(tensor)) {}
  static Datum sequence(std::vector<Datum> items);
  /// Both have one axis, of one length.
  static Datum map(Tensor keys, Tensor values);
  /// A sequence of maps that share `keys`: one for each row of the matrix `values`.
  static Datum table(Tensor keys, Tensor values);

  Kind kind() const { return kind_; }
  /// True for a sequence that table() made, such as a ZipMap's. Its keys() and values() give all
  /// the maps at once, which is much faster than items().
  bool is_table() const;

  /// Each of these throws if the datum is of another kind.
  const Tensor& tensor() const;
  std::span<const Datum> items() const;
  const Tensor& keys() const;
  const Tensor& values() const;

  /// A datum with its own copy of all the elements.
  Datum clone() const;
  /// For example "float32[1,128]" or "a sequence of 3".
  std::string description() const;

 private:
  struct Parts;

  Datum(Kind kind, std::shared_ptr<Parts> parts);
  void require(Kind kind) const;

  Kind kind_ = Kind::nothing;
  Tensor tensor_;
  /// Null for a tensor and for nothing.
  std::shared_ptr<Parts> parts_;
};

}  // namespace tenon
