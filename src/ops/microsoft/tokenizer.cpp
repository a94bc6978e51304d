// Tokenizer, with which skl2onnx's text vectorisers begin. Tokens are views of the input's text.

#include <functional>

#include "base/memory/memory_budget.h"
#include "base/text/text.h"
#include "base/threads/interruption.h"
#include "ops/framework/attribute_lists.h"
#include "ops/framework/builder.h"
#include "ops/framework/computation.h"
#include "ops/framework/row_blocks.h"
#include "ops/text/pattern.h"
#include "ops/text/string_input.h"

namespace tenon {
namespace {

constexpr int64_t texts_per_block = 256;
constexpr double cycles_per_text = 1000;

using Tokens = CountedVector<std::string_view>;
/// Appends the tokens of a text.
using Cutter = std::function<void(std::string_view, Tokens&)>;

bool starts_character(char byte) {
  return (static_cast<unsigned char>(byte) & 0xc0) != 0x80;
}

size_t after_character(std::string_view text, size_t start) {
  size_t end = start + 1;
  while (end < text.size() && !starts_character(text[end])) {
    ++end;
  }
  return end;
}

bool is_long_enough(std::string_view token, int64_t shortest) {
  return shortest == 1 ? !token.empty()
                       : std::ranges::count_if(token, starts_character) >= shortest;
}

void cut_characters(std::string_view text, Tokens& tokens) {
  InterruptionPoll poll;
  while (!text.empty()) {
    poll.count();
    tokens.push_back(text.substr(0, after_character(text, 0)));
    text.remove_prefix(tokens.back().size());
  }
}

/// The first match from `start` on that has at least `shortest` characters.
std::optional<std::string_view> find_long(const Pattern& pattern, std::string_view text,
                                          size_t start, int64_t shortest) {
  InterruptionPoll poll;
  while (start < text.size()) {
    poll.count();
    const std::optional<std::string_view> match = pattern.find(text, start);
    if (!match || is_long_enough(*match, shortest)) {
      return match;
    }
    start = after_character(text, match->data() - text.data());
  }
  return std::nullopt;
}

Cutter by_matches(const Pattern& pattern, int64_t shortest) {
  return [=](std::string_view text, Tokens& tokens) {
    size_t start = 0;
    InterruptionPoll poll;
    while (const auto match = find_long(pattern, text, start, shortest)) {
      poll.count();
      tokens.push_back(*match);
      start = match->data() + match->size() - text.data();
    }
  };
}

/// True for the likes of "[a-zA-Z0-9_]+", which is skl2onnx's default.
bool is_run_of_ascii(const std::string& expression) {
  return Pattern(R"(\\[wd]\+|\[[-'\w]+\]\+)").matches_whole(expression);
}

/// For such a pattern a table of bytes gives the same tokens, many times faster.
Cutter by_runs(const Pattern& pattern, int64_t shortest) {
  std::array<bool, 256> is_member{};
  for (int byte = 0; byte < 0x80; ++byte) {
    is_member[byte] = pattern.matches_whole(std::string(1, static_cast<char>(byte)));
  }
  return [=](std::string_view text, Tokens& tokens) {
    const auto belongs = [&](unsigned char byte) { return is_member[byte]; };
    InterruptionPoll poll;
    for (auto end = text.begin(); end != text.end();) {
      poll.count();
      const auto start = std::find_if(end, text.end(), belongs);
      end = std::find_if_not(start, text.end(), belongs);
      if (end - start >= shortest) {
        tokens.emplace_back(start, end);
      }
    }
  };
}

/// Each separator in turn cuts the pieces that those before it have left.
Cutter by_separators(const std::vector<std::string>& expressions, int64_t shortest) {
  const std::vector<Pattern> separators(expressions.begin(), expressions.end());
  return [=](std::string_view text, Tokens& tokens) {
    Tokens pieces = {text};
    InterruptionPoll poll;
    for (const Pattern& separator : separators) {
      for (const std::string_view piece : std::exchange(pieces, {})) {
        size_t start = 0;
        while (const auto match = find_long(separator, piece, start, 1)) {
          poll.count();
          pieces.emplace_back(piece.data() + start, match->data());
          start = match->data() + match->size() - piece.data();
        }
        pieces.push_back(piece.substr(start));
      }
    }
    std::ranges::copy_if(pieces, std::back_inserter(tokens),
                         [&](std::string_view piece) { return is_long_enough(piece, shortest); });
  };
}

Cutter cutter_for(const Attributes& attributes) {
  const auto shortest = attributes.required<int64_t>("mincharnum");
  const std::string expression = attributes.text("tokenexp", "");
  const auto separators = attributes.has("separators")
                              ? attributes.required<std::vector<std::string>>("separators")
                              : std::vector<std::string>();
  if (separators.empty() && expression.empty()) {
    reject(R"(it needs the attribute "separators" or "tokenexp")");
  }
  const bool takes_characters =
      separators.empty() ? expression == "." : separators.size() == 1 && separators[0].empty();
  if (shortest < 1 || (takes_characters && shortest > 1)) {
    reject("attribute \"mincharnum\" cannot be {}{}", shortest,
           takes_characters ? " where each character is a token" : "");
  }
  if (takes_characters) {
    return cut_characters;
  }
  if (!separators.empty()) {
    return by_separators(separators, shortest);
  }
  return (is_run_of_ascii(expression) ? by_runs : by_matches)(Pattern(expression), shortest);
}

struct Tokenizer {
  Cutter cut;
  /// Each text's tokens stand between the marks for the start and the end of a text.
  bool marks;
  std::string padding;
};

void import_tokenizer(Import& node) {
  const Attributes& attributes = node.attributes;
  node.attributes =
      prepare(Tokenizer{cutter_for(attributes), attributes.required<int64_t>("mark") != 0,
                        attributes.required<std::string>("pad_value")});
}

void tokenizer_shape(Inference& inference) {
  Dims shape = inference.shape(0);
  if (shape.size() != 1 && shape.size() != 2) {
    reject("it takes [texts] or [rows,texts], not {}", inference.input(0).description());
  }
  shape.push_back(Dim::unknown_size());
  inference.set_shape(std::move(shape));
}

void compute_tokenizer(Computation& computation) {
  const auto& tokenizer = prepared<Tokenizer>(computation.attributes());
  const Tensor& input = computation.tensor(0);
  const std::span<const std::string_view> texts = input.strings();
  CountedVector<Tokens> rows(texts.size());
  for_blocks(computation.threads, input.size(), texts_per_block, cycles_per_text,
             [&](const Block& block) {
               Tokens tokens;
               InterruptionPoll poll;
               for (int64_t row = block.first; row < block.first + block.count; ++row) {
                 if (!is_ascii(texts[row]) && !is_utf8(texts[row])) {
                   reject("{} is not UTF-8", in_quotes(texts[row]));
                 }
                 poll.count(std::ssize(texts[row]));
                 tokens.clear();
                 tokenizer.cut(texts[row], tokens);
                 rows[row] = tokens;
               }
             });
  const int64_t most =
      rows.empty() ? 0 : std::ssize(*std::ranges::max_element(rows, {}, &Tokens::size));
  // If no text has a token, there are no marks either.
  const bool marks = tokenizer.marks && most > 0;
  Shape shape = input.shape();
  shape.push_back(most + (marks ? 2 : 0));
  Tensor output(ElementType::string, shape);
  auto* next = static_cast<std::string_view*>(output.data());
  InterruptionPoll poll;
  for (Tokens& tokens : rows) {
    poll.count(1 + shape.back());
    if (marks) {
      tokens.insert(tokens.begin(), "\x02");
      tokens.emplace_back("\x03");
    }
    next = std::fill_n(std::ranges::copy(tokens, next).out, shape.back() - std::ssize(tokens),
                       tokenizer.padding);
  }
  computation.results.emplace_back(std::move(output));
}

}  // namespace

constexpr auto tokenizer_table = std::to_array<Operator>({
    {.name = "com.microsoft.Tokenizer",
     .attributes = "mark mincharnum pad_value separators tokenexp",
     .import = import_tokenizer,
     .type = require_strings,
     .shape = tokenizer_shape,
     .compute = compute_tokenizer},
});
extern constexpr OperatorTable tokenizer_operators = tokenizer_table;

}  // namespace tenon
