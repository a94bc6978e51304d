#include "ops/microsoft/search/decoder.h"

#include <numeric>

#include "base/numeric/elements.h"
#include "base/text/text.h"
#include "base/threads/interruption.h"
#include "ops/framework/expectations.h"
#include "ops/framework/pieces.h"

namespace tenon::search {
namespace {

/// The subgraphs, in the order in which they are attached. The first run may have one of its own.
constexpr size_t decoder = 0;
constexpr size_t starter = 1;

bool has_encoder(const Attributes& attributes) {
  const auto subgraphs = subgraphs_of(attributes);
  return subgraphs.size() > starter && subgraphs[starter]->name == "encoder";
}

const std::vector<Fact>& declared_inputs(const Attributes& attributes, const Subgraph& subgraph) {
  return *attributes.attached<std::vector<Fact>>(subgraph.name + "_inputs");
}

bool is_past(std::string_view name) {
  return name.starts_with("past") && name != "past_sequence_length";
}

/// GPT-2's stacks the keys and the values in front of the rows.
int64_t row_axis_of(const Shape& past) {
  return past.size() == 5 ? 1 : 0;
}

/// A tensor whose row i along `axis` is row rows[i] of `tensor`.
Tensor take_rows(const Tensor& tensor, int64_t axis, const Integers& rows) {
  Shape shape = tensor.shape();
  if (axis >= std::ssize(shape) || std::ranges::max(rows) >= shape[axis]) {
    reject("its model gave {}, which lacks a row for each sequence", tensor.description());
  }
  const int64_t count = std::exchange(shape[axis], std::ssize(rows));
  const int64_t inner = element_count(std::span(shape).subspan(axis + 1));
  Tensor result(tensor.type(), shape);
  for (int64_t index = 0; index * inner < result.size(); ++index) {
    Interruption::check();
    const int64_t source = index / std::ssize(rows) * count + rows[index % rows.size()];
    copy_elements(tensor, source * inner, result, index * inner, inner);
  }
  return result;
}

/// For each row, its prompt.
Integers prompts_of_rows(int64_t rows, int64_t beams) {
  Integers prompts(rows);
  for (int64_t row = 0; row < rows; ++row) {
    prompts[row] = row / beams;
  }
  return prompts;
}

std::vector<Tokens> rows_of(const Tensor& matrix) {
  if (matrix.shape().size() != 2 || matrix.size() == 0) {
    reject("tokens and their masks must be [batch, length], and one is {}", matrix.description());
  }
  const std::span<const std::int32_t> values = matrix.values<std::int32_t>();
  std::vector<Tokens> rows;
  for (auto start = values.begin(); start != values.end(); start += matrix.shape()[1]) {
    Interruption::check();
    rows.emplace_back(start, start + matrix.shape()[1]);
  }
  return rows;
}

/// The columns from `first` on.
Tensor matrix_of(const std::vector<Tokens>& rows, int64_t first = 0) {
  Tokens all;
  for (const Tokens& row : rows) {
    Interruption::check();
    all.insert(all.end(), row.begin() + first, row.end());
  }
  return Tensor::from({std::ssize(rows), std::ssize(rows[0]) - first}, all);
}

template <typename Row>
void reorder(std::vector<Row>& rows, const Integers& parents) {
  std::vector<Row> chosen;
  for (size_t row = 0; !rows.empty() && row < parents.size(); ++row) {
    Interruption::check();
    chosen.push_back(rows[parents[row]]);
  }
  rows = std::move(chosen);
}

/// With room for `length` tokens, the last of which are zeros.
Tensor lengthened(const Tensor& past, int64_t length) {
  Shape rest = past.shape();
  int64_t& own = rest.rbegin()[1];
  own = length - own;
  return own <= 0 ? past : concatenate(std::array<Datum, 2>{past, zeros(past.type(), rest)}, -2);
}

Tensor empty_past(const Fact& declared, int64_t rows) {
  Dims shape = declared.shape.value_or(Dims());
  if (shape.size() == 4 || shape.size() == 5) {
    shape[shape.size() - 4] = rows;
    shape[shape.size() - 2] = 0;
  }
  const std::optional<Shape> sizes = as_constants(shape);
  if (!sizes || sizes->size() < 4) {
    reject("a past of its decoder is {}, and must declare its heads and their size",
           declared.description());
  }
  return zeros(declared.type, *sizes);
}

/// Of the last token of each row, as float32. A vocabulary may be padded beyond `limit`.
Tensor last_logits(const Tensor& logits, int64_t rows, int64_t limit) {
  const Shape& shape = logits.shape();
  if (shape.size() != 3 || shape[0] != rows || logits.size() == 0 || limit > shape[2]) {
    reject("its model gave the logits {} for {} sequences", logits.description(), rows);
  }
  Tensor last = cut(cut_slice(logits, 1, shape[1] - 1), 1, 0, limit > 0 ? limit : shape[2]);
  return last.type() == ElementType::float32
             ? last
             : make_tensor(ElementType::float32, last.shape(), counted_elements_of<double>(last));
}

/// Each row has a few lists, which grow by doubling and are copied when the beams are reordered.
int64_t bytes_of_lists(const Prompt& prompt) {
  constexpr int64_t for_each_row = 512;
  constexpr int64_t for_each_token = 48;
  const int64_t length = prompt.input.type() == ElementType::int32
                             ? std::max(prompt.max_length, prompt.input.shape()[1])
                             : prompt.max_length;
  return checked_multiply(checked_multiply(prompt.input.shape()[0], prompt.beams),
                          for_each_row + length * for_each_token);
}

}  // namespace

void attach_model(Import& node, size_t input_count) {
  node.inputs.resize(input_count);
  const bool is_decoder_only = node.attributes.integer("model_type", 0) == 0;
  for (const std::string name : {"decoder", is_decoder_only ? "init_decoder" : "encoder"}) {
    if (name == "init_decoder" && !node.attributes.has(name)) {
      continue;
    }
    const std::vector<Fact> declared = graph_attribute(node, name).declared_inputs();
    std::vector<Parameter> parameters;
    parameters.reserve(declared.size());
    for (const Fact& fact : declared) {
      parameters.push_back({fact});
    }
    const Subgraph& subgraph = attach_subgraph(node, name, parameters);
    if (subgraph.fault) {
      throw Error(*subgraph.fault);
    }
    if (declared.empty() || subgraph.results.empty()) {
      reject("its {} needs inputs and outputs", name);
    }
    node.attributes.set(name + "_inputs", std::any(declared));
  }
  node.attributes.erase("init_decoder");
  node.attributes.erase("encoder");
}

Decoder::Decoder(const Computation& computation, const Prompt& prompt)
    : computation_(computation),
      lists_(bytes_of_lists(prompt)),
      beams_(prompt.beams),
      max_length_(prompt.max_length) {
  if (has_encoder(computation.attributes())) {
    start_with_encoder(prompt);
  } else {
    start_decoder_only(prompt);
  }
  if (length() >= max_length_) {
    reject("max_length is {}, and must be more than the prompt's {} tokens", max_length_, length());
  }
  const int64_t rows = std::ssize(sequences_);
  const Subgraph& subgraph = *subgraphs_of(computation.attributes())[decoder];
  const std::vector<Fact>& declared = declared_inputs(computation.attributes(), subgraph);
  const auto names = std::span(subgraph.input_names).first(declared.size());
  for (size_t index = 0; seen_ == 0 && index < names.size(); ++index) {
    if (is_past(names[index]) && self_pasts_.size() + 1 < subgraph.results.size()) {
      self_pasts_.push_back(empty_past(declared[index], rows));
    }
  }
  // Such a model writes into pasts that have room for all the tokens.
  if (std::ranges::count(names, "past_sequence_length") > 0) {
    for (Tensor& past : self_pasts_) {
      past = lengthened(past, max_length_);
    }
  }
  // The pasts themselves are reordered, so each beam finds all its tokens in its own.
  Tensor own_beams(ElementType::int32, {rows / beams_, beams_, max_length_});
  for (int64_t row = 0; row < rows; ++row) {
    std::fill_n(own_beams.values<std::int32_t>().begin() + row * max_length_, max_length_,
                row % beams_);
  }
  fixed_["cache_indirection"] = own_beams;
  fixed_["beam_width"] = make_tensor<int64_t>(ElementType::int32, {1}, {beams_});
}

void Decoder::start_decoder_only(const Prompt& prompt) {
  const auto pad = computation_.attributes().required<int64_t>("pad_token_id");
  sequences_ = rows_of(prompt.input);
  for (const Tokens& sequence : sequences_) {
    Interruption::check();
    Tokens& mask = masks_.emplace_back();
    Tokens& positions = positions_.emplace_back();
    std::int32_t& next = next_positions_.emplace_back();
    for (const std::int32_t token : sequence) {
      mask.push_back(token == pad ? 0 : 1);
      positions.push_back(token == pad ? 0 : next++);
    }
  }
  if (prompt.attention_mask != nullptr) {
    masks_ = rows_of(*prompt.attention_mask);
  }
  const Integers prompts = prompts_of_rows(std::ssize(sequences_) * beams_, beams_);
  reorder(sequences_, prompts);
  reorder(masks_, prompts);
  reorder(positions_, prompts);
  reorder(next_positions_, prompts);
}

void Decoder::start_with_encoder(const Prompt& prompt) {
  const Attributes& attributes = computation_.attributes();
  const int64_t batch = prompt.input.shape()[0];
  const auto start = static_cast<std::int32_t>(attributes.integer("decoder_start_token_id", -1));
  sequences_ = prompt.decoder_input != nullptr ? rows_of(*prompt.decoder_input)
                                               : std::vector(batch, Tokens{start});
  fixed_["encoder_input_ids"] = prompt.input;
  if (prompt.attention_mask != nullptr) {
    fixed_["encoder_attention_mask"] = *prompt.attention_mask;
  } else if (prompt.input.type() == ElementType::int32) {
    // Only padding on the left is hidden.
    std::vector<Tokens> masks = rows_of(prompt.input);
    for (Tokens& mask : masks) {
      const auto first = std::ranges::find_if(mask, [&](int64_t token) {
        return token != attributes.required<int64_t>("pad_token_id");
      });
      std::fill(mask.begin(), first, 0);
      std::fill(first, mask.end(), 1);
    }
    fixed_["encoder_attention_mask"] = matrix_of(masks);
  }
  std::vector<Datum> results = run(starter);
  const Integers prompts = prompts_of_rows(batch * beams_, beams_);
  reorder(sequences_, prompts);
  for (auto& [name, tensor] : fixed_) {
    tensor = take_rows(tensor, 0, prompts);
  }
  for (Datum& result : results) {
    result = take_rows(result.tensor(), 0, prompts);
  }
  // An encoder that takes the first step gives logits, its hidden states and the self pasts first.
  const size_t self_count = subgraphs_of(attributes)[decoder]->results.size() - 1;
  std::span<const Datum> crosses = results;
  if (results[0].tensor().shape().size() == 3 && results.size() > 1) {
    first_logits_ = results[0].tensor();
    fixed_["encoder_hidden_states"] = results[1].tensor();
    const size_t count = std::min(self_count, (results.size() - 2) / 2);
    self_pasts_.resize(count);
    take_self_pasts(crosses.subspan(2));
    crosses = crosses.subspan(2 + count);
  }
  for (const Datum& cross : crosses) {
    cross_pasts_.push_back(cross.tensor());
  }
}

/// A decoder with an encoder and an input of free length takes the whole sequence each time.
Tensor Decoder::unseen_tokens(const Fact& declared) const {
  const bool takes_all = masks_.empty() && (declared.rank() != 2 || (*declared.shape)[1] != 1);
  return matrix_of(sequences_, takes_all ? 0 : seen_);
}

std::vector<Datum> Decoder::run(size_t subgraph) const {
  const Subgraph& graph = *subgraphs_of(computation_.attributes())[subgraph];
  const std::vector<Fact>& declared = declared_inputs(computation_.attributes(), graph);
  std::vector<Tensor> pasts = self_pasts_;
  pasts.insert(pasts.end(), cross_pasts_.begin(), cross_pasts_.end());
  size_t next_past = 0;
  const auto input_for = [&](size_t index) {
    const std::string& name = graph.input_names[index];
    if (index == 0) {
      return graph.name == "encoder" ? fixed_.at("encoder_input_ids") : unseen_tokens(declared[0]);
    }
    if (const auto found = fixed_.find(name); found != fixed_.end()) {
      return found->second;
    }
    if (name == "decoder_input_ids") {
      return matrix_of(sequences_);
    }
    if (name == "past_sequence_length") {
      return make_tensor<int64_t>(ElementType::int32, {1}, {seen_});
    }
    if (!masks_.empty() && (name == "attention_mask" || name == "position_ids")) {
      return name == "attention_mask" ? matrix_of(masks_) : matrix_of(positions_, seen_);
    }
    if (!is_past(name) || next_past == pasts.size()) {
      reject("it has nothing for the input {} of its {}", in_quotes(name), graph.name);
    }
    return pasts[next_past++];
  };
  std::vector<Datum> arguments;
  for (size_t index = 0; index < declared.size(); ++index) {
    const Tensor input = input_for(index);
    const Dims shape(input.shape().begin(), input.shape().end());
    if (input.type() != declared[index].type ||
        !may_be_equal(shape, declared[index].shape.value_or(shape))) {
      reject("its {} takes {} as {}, and would get {}", graph.name,
             in_quotes(graph.input_names[index]), declared[index].description(),
             input.description());
    }
    arguments.emplace_back(input);
  }
  return run_subgraph(computation_, subgraph, arguments);
}

void Decoder::take_self_pasts(std::span<const Datum> presents) {
  if (presents.size() < self_pasts_.size()) {
    reject("its model takes {} pasts, and gives {}", self_pasts_.size(), presents.size());
  }
  for (size_t index = 0; index < self_pasts_.size(); ++index) {
    self_pasts_[index] = presents[index].tensor();
    if (self_pasts_[index].shape().size() < 4) {
      reject("its model gave the past {}", self_pasts_[index].description());
    }
  }
  seen_ = length();
}

Tensor Decoder::next_logits() {
  const Attributes& attributes = computation_.attributes();
  std::optional<Tensor> logits = std::exchange(first_logits_, std::nullopt);
  if (!logits) {
    const bool starts =
        seen_ == 0 && !has_encoder(attributes) && subgraphs_of(attributes).size() > starter;
    const std::vector<Datum> results = run(starts ? starter : decoder);
    take_self_pasts(std::span(results).subspan(1));
    logits = results[0].tensor();
  }
  return last_logits(*logits, std::ssize(sequences_), attributes.integer("vocab_size", -1));
}

void Decoder::append(const Tokens& tokens, const Integers& parents) {
  Integers unchanged(parents.size());
  std::iota(unchanged.begin(), unchanged.end(), 0);
  if (parents != unchanged) {
    reorder(sequences_, parents);
    for (Tensor& past : self_pasts_) {
      past = take_rows(past, row_axis_of(past.shape()), parents);
    }
  }
  for (size_t row = 0; row < tokens.size(); ++row) {
    Interruption::check();
    sequences_[row].push_back(tokens[row]);
    if (!masks_.empty()) {
      masks_[row].push_back(1);
      positions_[row].push_back(next_positions_[row]++);
    }
  }
}

}  // namespace tenon::search
