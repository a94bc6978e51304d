"""Random cases of GroupQueryAttention and SparseAttention, and their values in float64."""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

from graphs import load
from zoo.attention_cases import attention_model, compressed_rows

#: Relative L2 errors. bfloat16 has three bits fewer than float16.
TOLERANCES = {np.float32: 1e-5, np.float16: 3e-3, ml_dtypes.bfloat16: 8 * 3e-3}


@dataclass
class Case:
    """A step of `tokens` after which the rows have `lengths` keys."""

    tokens: int
    lengths: list[int]
    capacity: int = 0
    heads: int = 4
    key_heads: int = 2
    depth: int = 64
    dtype: type = np.float16
    block_size: int = 0
    layouts: int = 4
    density: float = 0.4
    packed: bool = False
    rotary_pairs: int = 0
    bias_shape: tuple[int, int] | None = None
    sinks: bool = False
    query_lengths: list[int] | None = None
    attributes: dict = field(default_factory=dict)

    def __post_init__(self):
        self.capacity = self.capacity or max(self.tokens, *self.lengths) + 70
        self.counts = self.query_lengths or [min(self.tokens, length) for length in self.lengths]
        self.random = np.random.default_rng(
            [self.tokens, self.depth, self.block_size, *self.lengths]
        )
        self.attributes = {
            "num_heads": self.heads,
            "kv_num_heads": self.key_heads,
        } | self.attributes
        self.feed = self._draw_tokens() | self._draw_options()

    def normal(self, *shape):
        return self.random.standard_normal(shape, np.float32).astype(self.dtype)

    def _draw_tokens(self):
        batch = len(self.lengths)
        heads = {"query": self.heads, "key": self.key_heads, "value": self.key_heads}
        self.parts = {
            name: self.normal(batch, self.tokens, n * self.depth) for name, n in heads.items()
        }
        past = {
            name: self.normal(batch, self.key_heads, self.capacity, self.depth)
            for name in ("past_key", "past_value")
        }
        # What a step must not use is NaN, as memory that was never written may be.
        for row, (length, count) in enumerate(zip(self.lengths, self.counts, strict=True)):
            for cache in past.values():
                cache[row, :, length - count :] = np.nan
            for part in self.parts.values():
                part[row, count:] = np.nan
        packed = {"query": np.concatenate(list(self.parts.values()), 2)}
        return (packed if self.packed else self.parts) | past

    def _draw_options(self):
        total = max(self.tokens, *self.lengths)
        lengths = np.array(self.lengths, np.int32)
        feed = {"total_sequence_length": np.array(total, np.int32)}
        if self.block_size:
            blocks = -(-self.capacity // self.block_size)
            self.pattern = self.random.random((self.layouts, blocks, blocks)) < self.density
            self.attributes["sparse_block_size"] = self.block_size
            feed |= compressed_rows(self.pattern) | {"key_total_sequence_lengths": lengths}
        else:
            feed["seqlens_k"] = lengths - 1
        if self.rotary_pairs:
            angles = self.random.uniform(0, 7, (self.capacity, self.rotary_pairs))
            feed["cos_cache"] = np.cos(angles).astype(self.dtype)
            feed["sin_cache"] = np.sin(angles).astype(self.dtype)
            self.attributes["do_rotary"] = 1
        if self.bias_shape:
            feed["attention_bias"] = self.normal(*self.bias_shape, self.tokens, total)
        if self.sinks:
            feed["head_sink"] = self.normal(self.heads) * self.dtype(3)
        if self.query_lengths:
            feed["query_seqlens"] = np.array(self.query_lengths, np.int32)
        return feed

    def model(self):
        return attention_model(
            {name: array.dtype for name, array in self.feed.items()}, **self.attributes
        )

    def _rotate(self, heads, positions):
        if not self.rotary_pairs:
            return heads
        pairs = self.rotary_pairs
        cos, sin = (self.feed[name][positions].astype(float) for name in ("cos_cache", "sin_cache"))
        first, second = slice(0, pairs), slice(pairs, 2 * pairs)
        if self.attributes.get("rotary_interleaved"):
            first, second = slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
        x, y = heads[..., first].copy(), heads[..., second].copy()
        heads[..., first], heads[..., second] = x * cos - y * sin, y * cos + x * sin
        return heads

    def _sees(self, positions, length):
        """Boolean [heads, queries, keys]."""
        distance = positions[:, None] - np.arange(length)
        sees = (distance >= 0) | (not self.attributes.get("causal", 1))
        sees &= distance < self.attributes.get("local_window_size", length)
        if not self.block_size:
            return sees[None]
        layouts = self.pattern[np.arange(self.heads) % self.layouts]
        listed = layouts[:, positions // self.block_size][
            :, :, np.arange(length) // self.block_size
        ]
        return sees & listed

    def expected_row(self, row):
        """A row's output, keys and values, without its padding."""
        length, count = self.lengths[row], self.counts[row]
        positions = np.arange(length - count, length)
        query, key, value = (
            part[row, :count]
            .astype(float)
            .reshape(count, part.shape[2] // self.depth, self.depth)
            .swapaxes(0, 1)
            for part in self.parts.values()
        )
        keys, values = (
            np.concatenate([self.feed[name][row, :, : length - count].astype(float), new], 1)
            for name, new in [("past_key", self._rotate(key, positions)), ("past_value", value)]
        )
        shared = np.arange(self.heads) // (self.heads // self.key_heads)
        scores = self._rotate(query, positions) @ keys[shared].swapaxes(1, 2)
        scores *= self.attributes.get("scale", self.depth**-0.5)
        if cap := self.attributes.get("softcap"):
            scores = cap * np.tanh(scores / cap)
        if self.bias_shape:
            scores += self.feed["attention_bias"][
                row % self.bias_shape[0], :, :count, :length
            ].astype(float)
        scores = np.where(self._sees(positions, length), scores, -np.inf)
        sink = np.full(self.heads, 0.0 if self.attributes.get("smooth_softmax") else -np.inf)
        sink = (self.feed["head_sink"].astype(float) if self.sinks else sink)[:, None, None]
        top = np.maximum(scores.max(2, keepdims=True, initial=-1e300), sink)
        weights = np.exp(scores - top)
        total = weights.sum(2, keepdims=True) + np.exp(sink - top)
        output = weights @ values[shared] / np.where(total == 0, 1, total)
        return output.swapaxes(0, 1).reshape(count, self.heads * self.depth), keys, values

    def assert_right(self, results):
        for row, (length, count) in enumerate(zip(self.lengths, self.counts, strict=True)):
            found = (
                results[0][row, :count],
                results[1][row, :, :length],
                results[2][row, :, :length],
            )
            for name, part, expected in zip(
                ("output", "keys", "values"), found, self.expected_row(row), strict=True
            ):
                error = np.linalg.norm(part.astype(float) - expected)
                limit = TOLERANCES[self.dtype] * np.linalg.norm(expected)
                assert error <= limit, f"{name} of row {row}"
            assert not results[0][row, count:].astype(float).any()
            assert np.isnan(results[1][row, :, length : self.capacity].astype(float)).all()

    def check(self, device, **options):
        results = load(self.model(), device, **options).run(None, self.feed)
        self.assert_right(results)
        return results
