#pragma once

// Tensors of attention heads, which are [batch, heads, tokens, head size]. Files also hold them
// side by side, as [batch, tokens, heads * head size].

#include "ops/framework/inference.h"
#include "ops/framework/recorder.h"

namespace tenon {

/// The size of each of `heads` heads that are `width` wide together. Throws if there is none.
Dim head_size_of(const Dim& width, int64_t heads);

/// 1 / sqrt(head size).
float default_scale(int64_t head_size);

/// From side by side to heads. What has four axes already stays as it is.
Dims split_heads(const Dims& shape, int64_t heads);
View split_heads(Recorder& recorder, const View& view, int64_t heads);

/// From heads to side by side.
Dims merge_heads(const Dims& shape);
View merge_heads(Recorder& recorder, const View& heads);

/// One part of a tensor that stacks several along `axis`, without that axis. It may be left out.
View pick(const View& stack, int64_t axis, int64_t index);

/// Fills `cache` with `past`, which may be left out, and then with `fresh` from token `position`
/// on.
void store_tokens(Recorder& recorder, const View& past, const View& fresh, int64_t position,
                  const View& cache);

/// `fresh` after `past`, which may be left out.
View append_tokens(Recorder& recorder, const View& past, const View& fresh);

/// Throws unless queries, keys and values of these shapes fit, with the key heads shared evenly.
void check_heads(const Dims& query, const Dims& key, const Dims& value);

/// Turns pairs of each head's first elements, each by its own angle. The cosines and sines are
/// [batch or 1, tokens, pairs]. A pair is two neighbours if it is interleaved, and otherwise lies
/// `pairs` apart.
View apply_rope(Recorder& recorder, const View& heads, const View& cosines, const View& sines,
                bool interleaved);

/// The same with tables of [positions, pairs], and each token's position as int64.
View apply_rope(Recorder& recorder, const View& heads, const View& cosines, const View& sines,
                const View& positions, bool interleaved);

/// An `import` hook for an operator whose last outputs cost something to make.
void drop_unread_outputs(Import& node);

}  // namespace tenon
