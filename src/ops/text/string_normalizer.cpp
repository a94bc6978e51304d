// StringNormalizer. It changes case by Unicode's simple mappings, one character to one, and never
// consults the host's locale.

#ifdef TENON_HAS_UTF8PROC
#include <utf8proc.h>
#endif

#include <unordered_set>

#include "base/text/string_list.h"
#include "base/text/text.h"
#include "ops/framework/attribute_lists.h"
#include "ops/framework/builder.h"
#include "ops/framework/computation.h"
#include "ops/text/string_input.h"

namespace tenon {
namespace {

enum class Case : std::uint8_t { unchanged, lower, upper };

#ifdef TENON_HAS_UTF8PROC
constexpr bool has_library = true;

utf8proc_int32_t in_case(utf8proc_int32_t character, Case target, bool is_turkic) {
  if (target == Case::lower) {
    return is_turkic && character == U'I' ? U'ı' : utf8proc_tolower(character);
  }
  // utf8proc pairs the sharp s with its capital, which Unicode does not.
  if (character == U'ß') {
    return character;
  }
  return is_turkic && character == U'i' ? U'İ' : utf8proc_toupper(character);
}

std::string ascii_in_case(std::string_view text, Case target) {
  const char first = target == Case::lower ? 'A' : 'a';
  std::string changed(text);
  for (char& letter : changed) {
    letter ^= static_cast<unsigned char>(letter - first) < 26 ? 'a' - 'A' : 0;
  }
  return changed;
}

std::string in_case(std::string_view text, Case target, bool is_turkic) {
  if (target == Case::unchanged) {
    return std::string(text);
  }
  if (!is_turkic && is_ascii(text)) {
    return ascii_in_case(text, target);
  }
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  std::string changed;
  changed.reserve(text.size());
  for (int64_t position = 0; position < std::ssize(text);) {
    utf8proc_int32_t character = 0;
    const int64_t length =
        utf8proc_iterate(bytes + position, std::ssize(text) - position, &character);
    if (length <= 0) {
      reject("{} is not UTF-8", in_quotes(text));
    }
    position += length;
    std::array<utf8proc_uint8_t, 4> code{};
    const int64_t count = utf8proc_encode_char(in_case(character, target, is_turkic), code.data());
    changed.append(reinterpret_cast<const char*>(code.data()), count);
  }
  return changed;
}
#else
constexpr bool has_library = false;

std::string in_case(std::string_view /*text*/, Case /*target*/, bool /*is_turkic*/) {
  fail_without_library("utf8proc", "libutf8proc-dev");
}
#endif

struct Normalizer {
  Case action;
  bool is_case_sensitive;
  /// In Turkish and Azerbaijani, an i keeps its dot or its lack of one in both cases.
  bool is_turkic;
  std::unordered_set<std::string> stop_words{};

  /// What a word is compared by. Going through upper case unites the two small sigmas.
  std::string key_of(std::string_view word) const {
    if (is_case_sensitive) {
      return std::string(word);
    }
    return in_case(in_case(word, Case::upper, is_turkic), Case::lower, is_turkic);
  }
};

void import_normalizer(Import& node) {
  if (!has_library) {
    fail_without_library("utf8proc", "libutf8proc-dev");
  }
  const Attributes& attributes = node.attributes;
  const std::string locale = attributes.text("locale", "");
  const std::string language = locale.substr(0, locale.find_first_of("_-.@"));
  Normalizer normalizer{
      choice_attribute<Case>(attributes, "case_change_action", {"NONE", "LOWER", "UPPER"}),
      attributes.flag("is_case_sensitive"), language == "tr" || language == "az"};
  if (attributes.has("stopwords")) {
    for (const std::string& word : attributes.required<std::vector<std::string>>("stopwords")) {
      normalizer.stop_words.insert(normalizer.key_of(word));
    }
  }
  node.attributes = prepare(std::move(normalizer));
}

void normalizer_shape(Inference& inference) {
  Dims shape = inference.shape(0);
  if (shape.size() != 1 && (shape.size() != 2 || known_to_differ(shape[0], 1))) {
    reject("it takes [words] or [1,words], not {}", inference.input(0).description());
  }
  if (!prepared<Normalizer>(inference.attributes).stop_words.empty()) {
    shape.back() = Dim::unknown_size();
  }
  inference.set_shape(std::move(shape));
}

void compute_normalizer(Computation& computation) {
  const auto& normalizer = prepared<Normalizer>(computation.attributes());
  const Tensor& input = computation.tensor(0);
  StringList kept;
  InterruptionPoll poll;
  for (const std::string_view word : input.strings()) {
    poll.count();
    if (normalizer.stop_words.empty() || !normalizer.stop_words.contains(normalizer.key_of(word))) {
      kept.add({in_case(word, normalizer.action, normalizer.is_turkic)});
    }
  }
  // The standard leaves one empty string if every word is dropped.
  if (kept.size() == 0 && input.size() > 0) {
    kept.add({});
  }
  Shape shape = input.shape();
  shape.back() = kept.size();
  computation.results = {kept.to_tensor(shape)};
}

}  // namespace

constexpr auto string_normalizer_table = std::to_array<Operator>({
    {.name = "StringNormalizer",
     .attributes = "case_change_action is_case_sensitive locale stopwords",
     .import = import_normalizer,
     .type = require_strings,
     .shape = normalizer_shape,
     .compute = compute_normalizer},
});
extern constexpr OperatorTable string_normalizer_operators = string_normalizer_table;

}  // namespace tenon
