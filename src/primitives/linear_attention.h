#pragma once

#include <cstddef>

namespace tenon {

/// Attention whose memory is one matrix S, [head size, value head size], for each head. For each
/// token:
///
///     S = gate * S                      row by row, if there is a gate
///     u = rate * (value - key x S)      or just the value, if there is no rate
///     S = S + outer(key, u)
///     output = scale * query x S
///
/// Every operand is row-major float32. The query, key, value and output are [batch, tokens, heads,
/// head size or value head size]. The value has the states' heads. Neighbouring states share a key
/// head where there are fewer of those. The output has the query's heads or the states', whichever
/// are more, and neighbours share a head of the other. The gate is [batch, tokens, heads, head size
/// or 1], and the rate [batch, tokens, heads].
///
/// The first state is [batch, heads, head size, value head size], and the second output is the last
/// state. An optional third, [batch, tokens, heads, head size, value head size], is the state after
/// each token.
struct LinearAttention {
  static constexpr std::size_t query = 0;
  static constexpr std::size_t key = 1;
  static constexpr std::size_t value = 2;
  static constexpr std::size_t state = 3;
  static constexpr std::size_t gate = 4;
  static constexpr std::size_t rate = 5;

  float scale = 1;
};

}  // namespace tenon
