// TfIdfVectorizer. Each token is looked up once, and the n-grams are then found by walking a trie
// over the tokens' numbers.

#include <utility>

#include "base/shape.h"
#include "ops/framework/attribute_lists.h"
#include "ops/framework/builder.h"
#include "ops/framework/computation.h"
#include "ops/framework/lookup.h"
#include "ops/framework/row_blocks.h"

namespace tenon {
namespace {

constexpr int64_t cycles_per_token = 100;

/// The n-grams of the pool, numbered in its order. A token is a position in the pool.
class GramTrie {
 public:
  static constexpr int64_t root = 0;

  explicit GramTrie(int64_t token_count) : token_count_(token_count), children_(token_count) {}

  void add(std::span<const int64_t> tokens, int64_t gram) {
    int64_t node = root;
    for (const int64_t token : tokens) {
      int64_t& child = children_.enter(node * token_count_ + token, HashTable::any);
      if (child == absent) {
        child = std::ssize(grams_);
        grams_.push_back(absent);
      }
      node = child;
    }
    if (grams_[node] != absent) {
      reject("n-grams {} and {} of its pool are the same", grams_[node], gram);
    }
    grams_[node] = gram;
  }

  /// Both give `absent` if there is none.
  int64_t gram_at(int64_t node) const { return grams_[node]; }
  int64_t child(int64_t node, int64_t token) const {
    return token == absent ? absent : children_.find(node * token_count_ + token, HashTable::any);
  }

 private:
  int64_t token_count_;
  HashTable children_;
  Integers grams_ = {absent};
};

enum class Weighting : std::uint8_t { count, presence, weighted_count };

struct Vectorizer {
  KeyIndex tokens;
  /// Only the n-grams of the lengths that are counted.
  GramTrie trie;
  int64_t max_skip;
  Weighting weighting;
  /// For each n-gram.
  Integers columns;
  std::vector<double> weights;
  int64_t width = 0;
};

/// Fills the trie, and returns how many n-grams the pool has.
int64_t read_pool(const Attributes& attributes, std::span<const int64_t> pool, GramTrie& trie) {
  const auto shortest = attributes.required<int64_t>("min_gram_length");
  const auto longest = attributes.required<int64_t>("max_gram_length");
  if (shortest < 1 || longest < shortest) {
    reject("n-grams cannot be from {} to {} tokens long", shortest, longest);
  }
  Integers bounds = attributes.required<Integers>("ngram_counts");
  bounds.push_back(std::ssize(pool));
  if (bounds[0] < 0 || !std::ranges::is_sorted(bounds)) {
    reject("attribute \"ngram_counts\" must rise, and stay in the pool's {} tokens", pool.size());
  }
  int64_t gram = 0;
  for (int64_t length = 1; length < std::ssize(bounds); ++length) {
    const int64_t count = bounds[length] - bounds[length - 1];
    if (count % length != 0) {
      reject("{} tokens of its pool do not make whole {}-grams", count, length);
    }
    for (int64_t start = bounds[length - 1]; start < bounds[length]; start += length, ++gram) {
      if (length >= shortest && length <= longest) {
        trie.add(pool.subspan(start, length), gram);
      }
    }
  }
  return gram;
}

void import_vectorizer(Import& node) {
  const Attributes& attributes = node.attributes;
  const Tensor pool =
      list_attribute(attributes, given_list(attributes, {"pool_int64s", "pool_strings"}));
  Vectorizer vectorizer{
      .tokens = KeyIndex(pool),
      .trie = GramTrie(pool.size()),
      .max_skip = attributes.required<int64_t>("max_skip_count"),
      .weighting = choice_attribute<Weighting>(attributes, "mode", {"TF", "IDF", "TFIDF"}),
      .columns = attributes.required<Integers>("ngram_indexes"),
      .weights = reals_attribute(attributes, "weights")};
  if (vectorizer.max_skip < 0) {
    reject("attribute \"max_skip_count\" cannot be {}", vectorizer.max_skip);
  }
  const int64_t grams = read_pool(attributes, vectorizer.tokens.find(pool), vectorizer.trie);
  require_length("ngram_indexes", std::ssize(vectorizer.columns), grams);
  if (vectorizer.weights.empty() || vectorizer.weighting == Weighting::count) {
    vectorizer.weights.assign(grams, 1);
  }
  require_length("weights", std::ssize(vectorizer.weights), grams);
  for (const int64_t column : vectorizer.columns) {
    if (column < 0) {
      reject("attribute \"ngram_indexes\" cannot hold {}", column);
    }
    vectorizer.width = std::max(vectorizer.width, checked_add(column, 1));
  }
  node.attributes = prepare(std::move(vectorizer));
}

ElementType vectorizer_type(const Inference& inference) {
  prepared<Vectorizer>(inference.attributes).tokens.require_comparable(inference.input(0).type);
  return ElementType::float32;
}

void vectorizer_shape(Inference& inference) {
  const int64_t width = prepared<Vectorizer>(inference.attributes).width;
  if (inference.rank(0) > 2) {
    reject("it takes [rows,tokens] or [tokens], not {}", inference.input(0).description());
  }
  inference.set_shape(inference.rank(0) == 2 ? Dims{inference.shape(0)[0], width} : Dims{width});
}

/// Counts the n-grams of one row after another.
class GramCounter {
 public:
  explicit GramCounter(const Vectorizer& vectorizer)
      : vectorizer_(vectorizer), counts_(vectorizer.columns.size()) {}

  /// A single token is one match, whatever the skip.
  void count(std::span<const int64_t> tokens) {
    const GramTrie& trie = vectorizer_.trie;
    const int64_t length = std::ssize(tokens);
    for (int64_t start = 0; start < length; ++start) {
      poll_.count();
      const int64_t first = trie.child(GramTrie::root, tokens[start]);
      if (first == absent) {
        continue;
      }
      note(trie.gram_at(first));
      for (int64_t skip = 0; skip <= std::min(vectorizer_.max_skip, length - start); ++skip) {
        poll_.count();
        int64_t node = first;
        for (int64_t next = start + skip + 1; next < length; next += skip + 1) {
          node = trie.child(node, tokens[next]);
          if (node == absent) {
            break;
          }
          note(trie.gram_at(node));
        }
      }
    }
  }

  /// Writes a row of the output, and forgets the counts.
  void weigh(std::span<float> row) {
    std::ranges::fill(row, 0.0F);
    for (const int64_t gram : found_) {
      const double weight = vectorizer_.weights[gram];
      const double total = weight * static_cast<double>(std::exchange(counts_[gram], 0));
      float& cell = row[vectorizer_.columns[gram]];
      cell =
          static_cast<float>(vectorizer_.weighting == Weighting::presence ? weight : cell + total);
    }
    found_.clear();
  }

 private:
  void note(int64_t gram) {
    if (gram != absent && counts_[gram]++ == 0) {
      found_.push_back(gram);
    }
  }

  const Vectorizer& vectorizer_;
  Integers counts_;
  /// The n-grams whose count is not 0.
  Integers found_;
  InterruptionPoll poll_;
};

void compute_vectorizer(Computation& computation) {
  const auto& vectorizer = prepared<Vectorizer>(computation.attributes());
  const Tensor& input = computation.tensor(0);
  Tensor output(ElementType::float32, computation.output_shape());
  const std::span<float> cells = output.values<float>();
  const int64_t width = vectorizer.width;
  const int64_t rows = cells.empty() ? 0 : output.size() / width;
  const int64_t length = rows == 0 ? 0 : input.size() / rows;
  const auto cycles = static_cast<double>(length * cycles_per_token + width);
  for_blocks(computation.threads, rows, rows_in_cache(length), cycles, [&](const Block& block) {
    const CountedVector<int64_t> tokens =
        vectorizer.tokens.find(input, block.first * length, block.count * length);
    GramCounter counter(vectorizer);
    for (int64_t row = 0; row < block.count; ++row) {
      counter.count(std::span(tokens).subspan(row * length, length));
      counter.weigh(cells.subspan((block.first + row) * width, width));
    }
  });
  computation.results = {output};
}

}  // namespace

constexpr auto tfidf_table = std::to_array<Operator>({
    {.name = "TfIdfVectorizer",
     .attributes = "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes "
                   "pool_int64s pool_strings weights",
     .import = import_vectorizer,
     .type = vectorizer_type,
     .shape = vectorizer_shape,
     .compute = compute_vectorizer},
});
extern constexpr OperatorTable tfidf_operators = tfidf_table;

}  // namespace tenon
