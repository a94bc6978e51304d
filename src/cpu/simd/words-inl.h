// Vectors of 32-bit words, and the instructions that multiply the narrow numbers inside them.

#if defined(TENON_WORDS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_WORDS_INL
#undef TENON_WORDS_INL
#else
#define TENON_WORDS_INL
#endif

#include <array>

#include "cpu/simd/conversion_kernels.h"
#include "cpu/simd/vectors-inl.h"

// The name of an x86 intrinsic at this target's width.
#undef TENON_X86
#if HWY_ARCH_X86 && HWY_TARGET == HWY_AVX3
#define TENON_X86(name) _mm512_##name
#elif HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
#define TENON_X86(name) _mm256_##name
#elif HWY_ARCH_X86 && HWY_TARGET == HWY_SSE4
#define TENON_X86(name) _mm_##name
#endif

// Whether some CPUs of this target multiply four pairs of bytes and add them to a word.
#undef TENON_BYTE_PRODUCTS
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON)
#define TENON_BYTE_PRODUCTS
#endif

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {

using WordTag = hn::RebindToSigned<Tag>;
using Words = hn::Vec<WordTag>;

HWY_INLINE Words splat_word(std::int32_t value) {
  return hn::Set(WordTag(), value);
}

HWY_INLINE Words load_words(const std::int32_t* source) {
  return hn::LoadU(WordTag(), source);
}

/// `values` may be null.
HWY_INLINE Words load_or_zero(const std::int32_t* values, std::int64_t place, std::int64_t count) {
  return values == nullptr
             ? splat_word(0)
             : hn::BitCast(WordTag(), load(reinterpret_cast<const float*>(values) + place, count));
}

using ByteTag = hn::ScalableTag<std::uint8_t>;
constexpr std::int64_t byte_lanes = hn::MaxLanes(ByteTag());

/// `count` bytes, at most a whole vector of them, and then zeros. It reads nothing past them.
template <typename D>
HWY_INLINE hn::Vec<D> load_byte_vector(D bytes, const std::uint8_t* source, std::int64_t count) {
  constexpr std::int64_t width = hn::MaxLanes(D());
  if (count >= width) {
    return hn::LoadU(bytes, source);
  }
#if HWY_MEM_OPS_MIGHT_FAULT
  HWY_ALIGN std::uint8_t padded[width] = {};
  std::memcpy(padded, source, count);
  return hn::LoadU(bytes, padded);
#else
  return hn::MaskedLoad(hn::FirstN(bytes, count), bytes, source);
#endif
}

/// The same, with a word for each byte.
HWY_INLINE Words load_bytes(const std::uint8_t* source, std::int64_t count) {
  return hn::PromoteTo(WordTag(), load_byte_vector(hn::Rebind<std::uint8_t, Tag>(), source, count));
}

HWY_INLINE Vector to_floats(Words words) {
  return hn::ConvertTo(Tag(), words);
}

/// Adding this to a float of less than 2^22 rounds it, and leaves the integer in the low bits.
constexpr float whole_shifter = 0x1.8p23F;

HWY_INLINE Words round_small_to_words(Vector x) {
  return hn::BitCast(WordTag(), x + splat(whole_shifter)) -
         hn::BitCast(WordTag(), splat(whole_shifter));
}

/// Moves between the quantised values of a Quantization in memory and their distances from its
/// zero, as floats.
class Quants {
 public:
  explicit Quants(const Quantization& quants)
      : flip_(flip_of(quants)), zero_(quants.zero + flip_) {}

  HWY_INLINE Vector load(const std::uint8_t* source, std::int64_t count) const {
    return to_floats(hn::Xor(load_bytes(source, count), splat_word(flip_)) - splat_word(zero_));
  }

  HWY_INLINE Vector saturate(Vector distance) const {
    return clamp(distance, splat(static_cast<float>(-zero_)),
                 splat(static_cast<float>(255 - zero_)));
  }

  /// Rounds and saturates. NaN gives the quantised value 0.
  HWY_INLINE void store(Vector distance, std::uint8_t* target, std::int64_t count) const {
    const auto is_nan = hn::RebindMask(WordTag(), hn::IsNaN(distance));
    const Words words = round_small_to_words(saturate(distance)) + splat_word(zero_);
    const auto quants =
        hn::Xor(hn::DemoteTo(Bytes(), hn::IfThenElse(is_nan, splat_word(flip_), words)),
                hn::Set(Bytes(), flip_));
    if (count >= lanes) {
      hn::StoreU(quants, Bytes(), target);
      return;
    }
#if HWY_MEM_OPS_MIGHT_FAULT
    HWY_ALIGN std::uint8_t padded[lanes];
    hn::StoreU(quants, Bytes(), padded);
    std::memcpy(target, padded, count);
#else
    hn::BlendedStore(quants, hn::FirstN(Bytes(), count), Bytes(), target);
#endif
  }

  /// Four whole vectors at once. NaN gives the lowest value.
  HWY_INLINE void store(const Vector (&distances)[4], std::uint8_t* target) const {
#ifdef TENON_X86
    // Packing saturates, and so does the conversion at its lower end.
    const auto whole = [&](int v) HWY_ATTR {
      return TENON_X86(cvtps_epi32)(hn::Min(splat(256), distances[v]).raw);
    };
    const auto halves = [&](int v) HWY_ATTR {
      return TENON_X86(adds_epi16)(TENON_X86(packs_epi32)(whole(v), whole(v + 1)),
                                   splat_word(zero_ * 0x1'0001).raw);
    };
    const Words mixed{TENON_X86(packus_epi16)(halves(0), halves(2))};
    // Each 128 bits of that have a word from each vector.
    static constexpr auto sources = [] {
      std::array<std::int32_t, lanes> places{};
      for (int i = 0; i < lanes; ++i) {
        places[i] = i % (lanes / 4) * 4 + i / (lanes / 4);
      }
      return places;
    }();
    const Words quants =
        hn::TableLookupLanes(mixed, hn::SetTableIndices(WordTag(), sources.data()));
    const ByteTag all;
    hn::StoreU(hn::Xor(hn::BitCast(all, quants), hn::Set(all, flip_)), all, target);
#else
    for (int v = 0; v < 4; ++v) {
      store(distances[v], target + v * lanes, lanes);
    }
#endif
  }

 private:
  using Bytes = hn::Rebind<std::uint8_t, Tag>;

  std::uint8_t flip_;
  int zero_;
};

/// Arm's products are of two signed bytes, and x86's of an unsigned and a signed one.
constexpr bool takes_signed_bytes = HWY_ARCH_ARM_A64 != 0;

HWY_INLINE bool has_byte_products(Isa isa) {
  return has_vnni(isa) || isa == Isa::neon_dot;
}

#ifdef TENON_X86

/// Keeps the compiler from regrouping a chain of sums, for which it lacks the registers.
HWY_INLINE Words in_register(Words words) {
  asm("" : "+v"(words.raw));
  return words;
}

/// A word is two int16 here, and each is added on its own.
HWY_INLINE Words add_halves(Words left, Words right) {
  return Words{TENON_X86(add_epi16)(left.raw, right.raw)};
}

/// The sum of each word's two products.
HWY_INLINE Words multiply_halves(Words left, Words right) {
  return Words{TENON_X86(madd_epi16)(left.raw, right.raw)};
}

/// In each half, the sum of two products of an unsigned and a signed byte. It saturates.
HWY_INLINE Words multiply_bytes(Words unsigned_bytes, Words signed_bytes) {
  return Words{TENON_X86(maddubs_epi16)(unsigned_bytes.raw, signed_bytes.raw)};
}

/// VNNI: adds each word's four products. It is assembly, so that the compiler is not allowed the
/// extension elsewhere.
HWY_INLINE Words add_byte_products(Words sums, Words unsigned_bytes, Words signed_bytes) {
#if HWY_TARGET == HWY_AVX3
  asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(unsigned_bytes.raw), "v"(signed_bytes.raw));
#else
  asm("%{vex%} vpdpbusd %2, %1, %0"
      : "+x"(sums.raw)
      : "x"(unsigned_bytes.raw), "x"(signed_bytes.raw));
#endif
  return sums;
}

/// The same for two products of int16.
HWY_INLINE Words add_half_products(Words sums, Words left, Words right) {
#if HWY_TARGET == HWY_AVX3
  asm("vpdpwssd %2, %1, %0" : "+v"(sums.raw) : "v"(left.raw), "v"(right.raw));
#else
  asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums.raw) : "x"(left.raw), "x"(right.raw));
#endif
  return sums;
}

#elif HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON

HWY_INLINE Words add_halves(Words left, Words right) {
  const int16x8_t sums =
      vaddq_s16(vreinterpretq_s16_s32(left.raw), vreinterpretq_s16_s32(right.raw));
  return Words(vreinterpretq_s32_s16(sums));
}

HWY_INLINE Words multiply_halves(Words left, Words right) {
  const int16x8_t x = vreinterpretq_s16_s32(left.raw);
  const int16x8_t y = vreinterpretq_s16_s32(right.raw);
  return Words(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
}

/// It is assembly for the same reason as VNNI.
HWY_INLINE Words add_byte_products(Words sums, Words left, Words right) {
  asm(".arch armv8.2-a+crypto+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
      : "+w"(sums.raw)
      : "w"(left.raw), "w"(right.raw));
  return sums;
}

#elif HWY_TARGET == HWY_WASM

HWY_INLINE Words add_halves(Words left, Words right) {
  return Words{wasm_i16x8_add(left.raw, right.raw)};
}

HWY_INLINE Words multiply_halves(Words left, Words right) {
  return Words{wasm_i32x4_dot_i16x8(left.raw, right.raw)};
}

#else

HWY_INLINE Words add_halves(Words left, Words right) {
  const Words low = splat_word(0xffff);
  return hn::Or(hn::And(left + right, low), hn::AndNot(low, left) + hn::AndNot(low, right));
}

HWY_INLINE Words multiply_halves(Words left, Words right) {
  const auto low_half = [](Words x) HWY_ATTR { return hn::ShiftRight<16>(hn::ShiftLeft<16>(x)); };
  return low_half(left) * low_half(right) + hn::ShiftRight<16>(left) * hn::ShiftRight<16>(right);
}

#endif

/// For a row of int16: the sum of the products of its first half and its second.
HWY_INLINE std::int32_t crossed_sum(const std::int32_t* row, std::int64_t words) {
  const std::int64_t half = words / 2;
  Words sums = splat_word(0);
  for_each_vector(half, [&](std::int64_t start, std::int64_t count) HWY_ATTR {
    const auto* bits = reinterpret_cast<const float*>(row + start);
    sums += multiply_halves(hn::BitCast(WordTag(), load(bits, count)),
                            hn::BitCast(WordTag(), load(bits + half, count)));
  });
  return hn::GetLane(hn::SumOfLanes(WordTag(), sums));
}

}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
