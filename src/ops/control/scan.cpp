// Scan. The node takes the states and then the tensors that are scanned. Its body takes the states
// and a slice of each of those, and gives the states and the outputs that are stacked.
//
// In opset 8 the node's first input is the lengths, and every tensor has a batch axis in front.

#include "base/numeric/elements.h"
#include "ops/control/rounds.h"
#include "ops/framework/containers.h"
#include "ops/framework/pieces.h"

namespace tenon {
namespace {

/// An entry of a list of axes or directions, which are all 0 by default.
int64_t entry(const Attributes& attributes, std::string_view name, size_t index) {
  return attributes.has(name) ? attributes.required<Integers>(name)[index] : 0;
}

void check_list(const Attributes& attributes, std::string_view name, size_t length) {
  const Integers values = attributes.integers(name, Integers(length));
  if (values.size() != length) {
    reject("{} has {} entries, and needs {}", name, values.size(), length);
  }
  const auto is_direction = [](int64_t value) { return value == 0 || value == 1; };
  if (name.ends_with("directions") && !std::ranges::all_of(values, is_direction)) {
    reject("{} may hold only 0 and 1", name);
  }
}

size_t scanned_count(const Attributes& attributes) {
  return attributes.required<int64_t>("num_scan_inputs");
}

size_t state_count(const Attributes& attributes) {
  return body_of(attributes).argument_count - scanned_count(attributes);
}

void import_scan(Import& node) {
  Attributes& attributes = node.attributes;
  const bool is_batched = node.opset < 9;
  attributes.set("batched", int64_t{is_batched});
  if (attributes.has("directions")) {
    attributes.set("scan_input_directions", attributes.integers("directions"));
  }
  const size_t first = is_batched ? 1 : 0;
  const size_t scanned = scanned_count(attributes);
  if (node.inputs.size() <= first || scanned < 1 || scanned > node.inputs.size() - first) {
    reject("it has {} inputs, and cannot scan {}", node.inputs.size(),
           static_cast<int64_t>(scanned));
  }
  check_list(attributes, "scan_input_axes", scanned);
  check_list(attributes, "scan_input_directions", scanned);
  const size_t states = node.inputs.size() - first - scanned;
  std::vector<Parameter> parameters;
  for (size_t index = 0; index < states + scanned; ++index) {
    Parameter parameter = carried_parameter(node, first + index, index);
    if (index >= states) {
      const int64_t axis = entry(attributes, "scan_input_axes", index - states);
      parameter.feed = {Feed::Kind::slice, first + index, axis};
    }
    parameters.push_back(is_batched ? Parameter{{parameter.fact.type}} : parameter);
  }
  const Subgraph& body = attach_body(node, parameters);
  for (size_t index = 0; index < states; ++index) {
    if (index >= body.results.size() ||
        !is_same_type(parameters[index].fact, body.results[index])) {
      reject("its body does not give state {} back as {}", index,
             describe_type(parameters[index].fact));
    }
  }
  check_list(attributes, "scan_output_axes", body.results.size() - states);
  check_list(attributes, "scan_output_directions", body.results.size() - states);
}

void scan_types(Inference& inference) {
  const Attributes& attributes = inference.attributes;
  const Subgraph& body = body_of(attributes);
  const size_t first = attributes.flag("batched") ? 1 : 0;
  for (size_t index = first; index < first + body.argument_count; ++index) {
    require_tensor(inference.input(index), "each input");
  }
  const size_t states = state_count(attributes);
  const Fact& scanned = inference.input(first + states);
  const Dim rounds = scanned.shape
                         ? (*scanned.shape)[resolve_axis(body.feeds[states].axis, scanned.rank())]
                         : Dim::unknown_size();
  for (size_t index = 0; index < inference.outputs.size(); ++index) {
    require_tensor(body.results[index], "each output");
    if (attributes.flag("batched")) {
      inference.set_type(body.results[index].type, index);
    } else if (index < states) {
      inference.outputs[index] = carried_outside(body.feeds[index], inference);
    } else {
      const int64_t axis = entry(attributes, "scan_output_axes", index - states);
      inference.outputs[index] = stacked_outside(index, rounds, axis, inference);
    }
  }
}

/// The size that the tensors have on their scanned axes.
int64_t common_length(const Attributes& attributes, std::span<const Datum> scanned) {
  std::optional<int64_t> length;
  for (size_t index = 0; index < scanned.size(); ++index) {
    const Shape& shape = scanned[index].tensor().shape();
    const int64_t axis = entry(attributes, "scan_input_axes", index);
    const int64_t size = shape[resolve_axis(axis, std::ssize(shape))];
    if (length.value_or(size) != size) {
      reject("it scans one tensor of length {} and one of length {}", *length, size);
    }
    length = size;
  }
  return length.value();
}

/// For each output of the body: a state's last value, or what each round gave.
std::vector<std::vector<Datum>> run_rounds(const Computation& computation,
                                           const std::vector<Datum>& inputs, int64_t length) {
  const Attributes& attributes = computation.attributes();
  const size_t states = state_count(attributes);
  std::vector<Datum> arguments = inputs;
  std::vector<std::vector<Datum>> outputs(body_of(attributes).results.size());
  for (int64_t round = 0; round < length; ++round) {
    for (size_t index = states; index < inputs.size(); ++index) {
      const Tensor& tensor = inputs[index].tensor();
      const int64_t axis = entry(attributes, "scan_input_axes", index - states);
      const bool is_reversed = entry(attributes, "scan_input_directions", index - states) != 0;
      arguments[index] = cut_slice(tensor, resolve_axis(axis, std::ssize(tensor.shape())),
                                   is_reversed ? length - 1 - round : round);
    }
    std::vector<Datum> results = run_subgraph(computation, 0, arguments);
    std::move(results.begin(), results.begin() + states, arguments.begin());
    for (size_t index = states; index < results.size(); ++index) {
      outputs[index].push_back(std::move(results[index]));
    }
  }
  for (size_t index = 0; index < states; ++index) {
    outputs[index] = {arguments[index]};
  }
  return outputs;
}

std::vector<Datum> arguments_of(const Computation& computation, size_t first) {
  std::vector<Datum> inputs(body_of(computation.attributes()).argument_count);
  for (size_t index = 0; index < inputs.size(); ++index) {
    inputs[index] = computation.input(first + index);
  }
  return inputs;
}

void scan_once(Computation& computation) {
  const Attributes& attributes = computation.attributes();
  const size_t states = state_count(attributes);
  const std::vector<Datum> inputs = arguments_of(computation, 0);
  std::vector<std::vector<Datum>> outputs =
      run_rounds(computation, inputs, common_length(attributes, std::span(inputs).subspan(states)));
  for (size_t index = 0; index < computation.node.outputs.size(); ++index) {
    if (index < states) {
      computation.results.push_back(outputs[index][0]);
      continue;
    }
    if (entry(attributes, "scan_output_directions", index - states) != 0) {
      std::ranges::reverse(outputs[index]);
    }
    const int64_t axis = entry(attributes, "scan_output_axes", index - states);
    computation.results.emplace_back(stack_rounds(computation, index, outputs[index], axis));
  }
}

/// How many rounds each entry of the batch runs, given the shape of a scanned tensor.
Integers batch_lengths(const Computation& computation, const Shape& scanned) {
  if (!computation.has(0)) {
    return Integers(scanned[0], scanned[1]);
  }
  const Tensor& given = computation.tensor(0);
  if (given.type() != ElementType::int64 || given.shape() != Shape{scanned[0]}) {
    reject("its sequence_lens must be int64[{}], and is {}", scanned[0], given.description());
  }
  Integers lengths = elements_of<int64_t>(given);
  for (const int64_t length : lengths) {
    if (length < 0 || length > scanned[1]) {
      reject("a sequence length is {}, and must be from 0 to {}", length, scanned[1]);
    }
  }
  return lengths;
}

/// [batch, longest, ...], with zeros after the rounds of each entry.
Tensor stack_padded(const Computation& computation, size_t output,
                    const std::vector<std::vector<Datum>>& entries, int64_t longest) {
  const auto ran =
      std::ranges::find_if(entries, [](const auto& rounds) { return !rounds.empty(); });
  Shape shape = ran == entries.end() ? shape_without_rounds(computation, output)
                                     : ran->front().tensor().shape();
  const Tensor padding = zeros(computation.output_type(output), shape);
  shape.insert(shape.begin(), {std::ssize(entries), longest});
  if (entries.empty() || longest == 0) {
    return {padding.type(), shape};
  }
  std::vector<Datum> rows;
  for (std::vector<Datum> rounds : entries) {
    rounds.resize(longest, padding);
    rows.emplace_back(stack(rounds, 0));
  }
  return stack(rows, 0);
}

void scan_batch(Computation& computation) {
  const size_t states = state_count(computation.attributes());
  const std::vector<Datum> inputs = arguments_of(computation, 1);
  const Shape& scanned = inputs[states].tensor().shape();
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Shape& shape = inputs[index].tensor().shape();
    const size_t shared = index < states ? 1 : 2;
    if (scanned.size() < 2 || shape.size() < shared ||
        !std::equal(shape.begin(), shape.begin() + shared, scanned.begin())) {
      reject("input {} is {}, but all need one batch axis, and those scanned one sequence axis",
             index + 1, inputs[index].description());
    }
  }
  const Integers lengths = batch_lengths(computation, scanned);
  // By output, then by entry of the batch.
  std::vector<std::vector<std::vector<Datum>>> gathered(computation.node.outputs.size());
  for (int64_t row = 0; row < std::ssize(lengths); ++row) {
    std::vector<Datum> rows(inputs.size());
    for (size_t index = 0; index < inputs.size(); ++index) {
      rows[index] = cut_slice(inputs[index].tensor(), 0, row);
    }
    std::vector<std::vector<Datum>> outputs = run_rounds(computation, rows, lengths[row]);
    for (size_t index = 0; index < gathered.size(); ++index) {
      gathered[index].push_back(std::move(outputs[index]));
    }
  }
  for (size_t index = 0; index < gathered.size(); ++index) {
    if (index >= states) {
      computation.results.emplace_back(
          stack_padded(computation, index, gathered[index], scanned[1]));
      continue;
    }
    std::vector<Datum> finals;
    for (const std::vector<Datum>& last : gathered[index]) {
      finals.push_back(last[0]);
    }
    computation.results.push_back(finals.empty() ? inputs[index] : stack(finals, 0));
  }
}

void compute_scan(Computation& computation) {
  if (computation.attributes().flag("batched")) {
    scan_batch(computation);
  } else {
    scan_once(computation);
  }
}

}  // namespace

constexpr auto scan_table = std::to_array<Operator>({
    {.name = "Scan",
     .min_inputs = 0,
     .max_inputs = variadic,
     .max_outputs = variadic,
     .attributes = "body num_scan_inputs directions scan_input_axes scan_input_directions "
                   "scan_output_axes scan_output_directions",
     .accepts = Accepts::containers,
     .import = import_scan,
     .types = scan_types,
     .compute = compute_scan},
});
extern constexpr OperatorTable scan_operators = scan_table;

}  // namespace tenon
