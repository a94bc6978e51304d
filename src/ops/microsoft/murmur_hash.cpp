// MurmurHash3, in its 32-bit form, of each element's bytes. scikit-learn's hashers use it.

#include <bit>
#include <cstring>

#include "base/threads/interruption.h"
#include "ops/framework/computation.h"

namespace tenon {
namespace {

using std::uint32_t;

uint32_t murmur_hash(std::string_view bytes, uint32_t seed) {
  const auto scrambled = [&](size_t start) {
    uint32_t word = 0;
    std::memcpy(&word, bytes.data() + start, std::min<size_t>(bytes.size() - start, 4));
    return std::rotl(word * 0xcc9e2d51, 15) * 0x1b873593;
  };
  uint32_t hash = seed;
  size_t start = 0;
  for (; start + 4 <= bytes.size(); start += 4) {
    hash = std::rotl(hash ^ scrambled(start), 13) * 5 + 0xe6546b64;
  }
  hash ^= (start < bytes.size() ? scrambled(start) : 0) ^ static_cast<uint32_t>(bytes.size());
  hash = (hash ^ hash >> 16) * 0x85ebca6b;
  hash = (hash ^ hash >> 13) * 0xc2b2ae35;
  return hash ^ hash >> 16;
}

ElementType hash_type(const Inference& inference) {
  return inference.attributes.flag("positive", true) ? ElementType::uint32 : ElementType::int32;
}

void compute_hashes(Computation& computation) {
  const Tensor& keys = computation.tensor(0);
  const auto seed = static_cast<uint32_t>(computation.attributes().integer("seed", 0));
  const bool is_text = keys.type() == ElementType::string;
  const size_t width = size_of(keys.type());
  Tensor result(computation.output_type(), keys.shape());
  InterruptionPoll poll;
  for (int64_t index = 0; index < keys.size(); ++index) {
    const std::string_view bytes =
        is_text ? keys.strings()[index]
                : std::string_view(static_cast<const char*>(keys.data()) + index * width, width);
    poll.count(1 + std::ssize(bytes));
    static_cast<uint32_t*>(result.data())[index] = murmur_hash(bytes, seed);
  }
  computation.results = {result};
}

}  // namespace

constexpr auto murmur_hash_table = std::to_array<Operator>({
    {.name = "com.microsoft.MurmurHash3",
     .attributes = "positive seed",
     .type = hash_type,
     .shape = same_shape,
     .compute = compute_hashes},
});
extern constexpr OperatorTable murmur_hash_operators = murmur_hash_table;

}  // namespace tenon
