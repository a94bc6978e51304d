#include "ops/linalg/einsum_equation.h"

#include <map>

#include "base/text/text.h"
#include "ops/framework/inference.h"

namespace tenon {
namespace {

constexpr std::string_view ellipsis = "...";

int64_t letter_count(std::string_view term) {
  return std::ssize(term) - std::ranges::count(term, '.');
}

/// An ellipsis in the term stands for `hidden` axes.
Labels labels_of(std::string_view term, int64_t hidden) {
  Labels labels;
  const size_t dots = term.find(ellipsis);
  for (size_t place = 0; place < term.size(); ++place) {
    const char letter = term[place];
    if (place == dots) {
      for (int64_t label = -hidden; label < 0; ++label) {
        labels.push_back(static_cast<int>(label));
      }
      place += ellipsis.size() - 1;
    } else if ((letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z')) {
      labels.push_back(letter);
    } else {
      reject("the term {} of its equation may hold only letters and one ellipsis", in_quotes(term));
    }
  }
  return labels;
}

}  // namespace

Equation parse_equation(std::string_view text, std::span<const int64_t> ranks) {
  std::string compact(text);
  std::erase(compact, ' ');
  const size_t arrow = compact.find("->");
  std::string_view terms = std::string_view(compact).substr(0, arrow);
  if (std::ranges::count(terms, ',') + 1 != std::ssize(ranks)) {
    reject("the equation {} does not have one term for each of its {} inputs", in_quotes(text),
           ranks.size());
  }

  Equation equation;
  std::map<int, int> uses;
  int64_t most_hidden = 0;
  for (const int64_t rank : ranks) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const int64_t hidden = rank - letter_count(term);
    const Labels& labels = equation.inputs.emplace_back(labels_of(term, hidden));
    if (std::ssize(labels) != rank) {
      reject("the term {} does not fit an input with {} axes", in_quotes(term), rank);
    }
    most_hidden = std::max(most_hidden, hidden);
    for (const int label : labels) {
      ++uses[label];
    }
  }

  if (arrow == std::string::npos) {
    for (const auto& [label, count] : uses) {
      if (label < 0 || count == 1) {
        equation.output.push_back(label);
      }
    }
    return equation;
  }
  equation.output = labels_of(std::string_view(compact).substr(arrow + 2), most_hidden);
  for (const int label : equation.output) {
    if (uses.erase(label) == 0) {
      reject("the output of {} has the letter {} twice, or no input has it", in_quotes(text),
             static_cast<char>(label));
    }
  }
  return equation;
}

std::string text_of(const Equation& equation) {
  constexpr std::string_view alphabet = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  std::map<int, size_t> places;
  const auto term_of = [&](const Labels& labels) {
    std::string term;
    for (const int label : labels) {
      const size_t place = places.try_emplace(label, places.size()).first->second;
      if (place >= alphabet.size()) {
        fail(ErrorCode::not_implemented, "with more than {} axes", alphabet.size());
      }
      term += alphabet[place];
    }
    return term;
  };
  std::vector<std::string> terms;
  std::ranges::transform(equation.inputs, std::back_inserter(terms), term_of);
  return join(terms, ",") + "->" + term_of(equation.output);
}

}  // namespace tenon
