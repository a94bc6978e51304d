// An overflow or a NaN that only one side has is always a fault. Anything else is one only if it
// shows in an output: values in between may differ by cancellation, or be infinite on purpose.

#include <cmath>

#include "base/error.h"
#include "base/memory/lack_of_memory.h"
#include "base/numeric/float_mode.h"
#include "base/numeric/round_to_half.h"
#include "base/text/text.h"
#include "cpu/device/cpu_device.h"
#include "ops/operator.h"
#include "runtime/session/devices.h"
#include "tools/diagnose/comparison.h"
#include "tools/diagnose/near_ties.h"
#include "tools/diagnose/watched_run.h"

namespace tenon {
namespace {

using enum ElementType;
using Entry = Lineage::Entry;
/// Positions that the plain graph takes over from the candidate, by their node's place in it.
using Pins = std::map<size_t, Tensor>;

/// How many times the tolerance one element may be off. Among millions, some stray far.
constexpr double element_slack = 100;

SessionOptions plain_options(SessionOptions options) {
  options.device = DeviceKind::cpu;
  options.optimize = false;
  options.precision = Precision::as_stored;
  options.use_bfloat16 = false;
  return options;
}

std::string describe_candidate(const SessionOptions& options, const std::filesystem::path& other) {
  const bool is_gpu = options.device != DeviceKind::cpu;
  std::string text = other.empty()
                         ? fmt::format("the {} graph", options.optimize ? "optimised" : "plain")
                         : in_quotes(other.string());
  if (options.precision != Precision::as_stored && options.optimize) {
    text += options.precision == Precision::float16 ? " in float16" : " in bfloat16";
    text += is_gpu ? "" : ", emulated";
  }
  return text + (is_gpu ? " on the GPU" : " on the CPU");
}

double default_tolerance(const WatchedRun& run, const SessionOptions& options) {
  const bool has_quants = std::ranges::any_of(run.model.info.file_operators, [](const auto& entry) {
    const std::string& name = entry.first;
    return name.find("Quantize") != std::string::npos || name.ends_with("NBits");
  });
  if (has_quants) {
    return 0.25;
  }
  if (run.uses(bfloat16) || options.use_bfloat16) {
    return 5e-2;
  }
  return run.uses(float16) || (options.device != DeviceKind::cpu && options.use_tf32) ? 1e-2 : 1e-4;
}

/// Where only single elements fail, their error stands in for that of the whole.
Deviation deviation_of(const Datum& found, const Datum& expected, std::string name,
                       double tolerance) {
  Comparison comparison;
  comparison.add(found, expected);
  Deviation deviation = comparison.deviation(std::move(name));
  if (deviation.largest > 0 && deviation.relative <= tolerance) {
    const double local = largest_local_error(found, expected);
    deviation.relative = local > element_slack * tolerance ? local : deviation.relative;
  }
  return deviation;
}

bool passes_float16(const Datum* datum) {
  return datum != nullptr && datum->kind() == Datum::Kind::tensor &&
         datum->tensor().type() == float32 &&
         largest_finite(datum->tensor(), 1) > largest_half(float16);
}

class Verifier {
 public:
  Verifier(const WatchedRun& plain, const WatchedRun& candidate, bool is_same_file,
           Verification& report)
      : plain_(plain), candidate_(candidate), is_same_file_(is_same_file), report_(report) {
    const std::map<std::string, Value*> by_name(candidate.model.named_values.begin(),
                                                candidate.model.named_values.end());
    for (const auto& [name, value] : plain.model.named_values) {
      names_[value] = name;
      if (const auto found = by_name.find(name); found != by_name.end()) {
        counterparts_[value] = found->second;
      }
    }
    // Reading a file again gives the same nodes, even inside functions.
    const std::vector<Entry>& entries = plain.lineage.entries();
    for (size_t index = 0; is_same_file && index < entries.size(); ++index) {
      for (size_t output = 0; output < entries[index].outputs.size(); ++output) {
        counterparts_[entries[index].outputs[output]] =
            candidate.lineage.entries()[index].outputs[output];
      }
    }
    for (const Entry& entry : entries) {
      if (entry.origin.operator_name == "IsNaN") {
        guarded_.insert(entry.inputs[0]);
      }
    }
  }

  void verify() {
    compare_outputs();
    for (const Entry& entry : plain_.lineage.entries()) {
      for (Value* value : entry.outputs) {
        const std::optional<Culprit> culprit = examine(entry, value);
        report_.culprit = report_.culprit ? report_.culprit : culprit;
      }
    }
    if (!report_.culprit && failing_output_) {
      report_.culprit = {{"output", failing_output_->name},
                         "differs",
                         "no value before it differs, or has a counterpart",
                         *failing_output_};
    }
  }

  /// Adds the rankings that only near-ties have changed. Returns whether there was a new one.
  bool pin_near_ties(Pins& pins) const {
    const size_t known = pins.size();
    const std::vector<Entry>& entries = plain_.lineage.entries();
    for (size_t index = 0; failing_output_ && index < entries.size(); ++index) {
      const Entry& entry = entries[index];
      const std::optional<size_t> output = ranking_output(entry.origin);
      Value* positions =
          output && *output < entry.outputs.size() ? entry.outputs[*output] : nullptr;
      if (positions == nullptr || plain_.lineage.survivor(positions) == nullptr) {
        continue;
      }
      const Ranking found{found_for(entry.inputs[0]), found_for(positions)};
      const Ranking expected{plain_.result_for(entry.inputs[0]), plain_.result_for(positions)};
      const int64_t axis = entry.heir->attributes.integer("axis", *output == 1 ? -1 : 0);
      if (differ_by_near_ties(found, expected, axis, report_.tolerance)) {
        pins.emplace(index, found.positions->tensor());
      }
    }
    return pins.size() > known;
  }

 private:
  /// What the candidate had for a value of the plain graph; null if it had nothing.
  const Datum* found_for(const Value* value) const {
    const auto counterpart = counterparts_.find(value);
    return counterpart == counterparts_.end() ? nullptr
                                              : candidate_.result_for(counterpart->second);
  }

  void compare_outputs() {
    std::map<std::string_view, const Datum*> others;
    for (size_t index = 0; index < candidate_.outputs.size(); ++index) {
      others.emplace(candidate_.model.outputs[index].name, &candidate_.outputs[index]);
    }
    for (size_t index = 0; index < plain_.outputs.size(); ++index) {
      const std::string& name = plain_.model.outputs[index].name;
      const auto other = others.find(name);
      if (other == others.end()) {
        fail(ErrorCode::invalid_argument, "the other model has no output {}", in_quotes(name));
      }
      const Datum& expected = plain_.outputs[index];
      report_.outputs.push_back(deviation_of(*other->second, expected, name, report_.tolerance));
      if (report_.outputs.back().relative > report_.tolerance) {
        failing_output_ = report_.outputs.back();
      }
      const Specials specials = specials_in(&expected);
      has_special_output_ |= specials.has_nan || specials.has_positive_infinity;
    }
  }

  std::optional<Culprit> examine(const Entry& entry, Value* value) {
    const Datum* expected = plain_.result_for(value);
    const Datum* found = found_for(value);
    if (expected == nullptr || guarded_.contains(value)) {
      return std::nullopt;
    }
    const NodeName node{entry.origin.operator_name, entry.origin.node_name};
    const std::string name = names_.contains(value) ? names_.at(value) : node.name;
    const Specials own = specials_in(expected);
    report_.values_compared += found != nullptr ? 1 : 0;
    if ((failing_output_ || has_special_output_) && is_born(entry, own)) {
      return Culprit{node,
                     own.has_nan ? "turns NaN" : "overflows",
                     fmt::format("none: the plain graph does so, in {}", name_of(value->fact.type)),
                     {name}};
    }
    if (found == nullptr || report_.culprit) {
      return std::nullopt;
    }
    Value* counterpart = counterparts_.at(value);
    Culprit culprit{node, "differs", describe_rewrite(counterpart),
                    deviation_of(*found, *expected, name, report_.tolerance)};
    const Specials other = specials_in(found);
    if (std::isinf(culprit.deviation.largest) && other.any()) {
      culprit.symptom = other.has_nan && !own.has_nan ? "turns NaN" : "overflows";
      find_overflow_within(counterpart, culprit);
      return culprit;
    }
    // The GPU pads some lengths on the way.
    const bool is_comparable = found->kind() != Datum::Kind::tensor ||
                               expected->kind() != Datum::Kind::tensor ||
                               found->tensor().shape() == expected->tensor().shape();
    const bool differs = is_comparable && culprit.deviation.relative > report_.tolerance;
    return failing_output_ && differs ? std::optional(culprit) : std::nullopt;
  }

  /// Whether a node of the plain graph makes a NaN or an infinity that its inputs lack.
  bool is_born(const Entry& entry, Specials made) const {
    for (Value* input : entry.inputs) {
      const Specials given = made.any() ? specials_in(plain_.result_for(input)) : Specials();
      made.has_nan = made.has_nan && !given.has_nan;
      made.has_infinity =
          made.has_infinity && !given.has_infinity && !plain_.is_constant_with_infinity(input);
    }
    return made.any();
  }

  /// Of the nodes that were fused, blames the first whose true result float16 cannot hold.
  void find_overflow_within(Value* counterpart, Culprit& culprit) const {
    const Value* held = candidate_.lineage.survivor(counterpart);
    const std::vector<Entry>& entries = plain_.lineage.entries();
    for (size_t index = 0; is_same_file_ && held->fact.type == float16 && index < entries.size();
         ++index) {
      const Entry& entry = entries[index];
      if (candidate_.lineage.entries()[index].heir == held->producer &&
          passes_float16(plain_.result_for(entry.outputs[0]))) {
        culprit.node = {entry.origin.operator_name, entry.origin.node_name};
        culprit.symptom = "overflows";
        return;
      }
    }
  }

  std::string describe_rewrite(Value* counterpart) const {
    const Value* held = candidate_.lineage.survivor(counterpart);
    if (held == nullptr) {
      return "none: it is an input of the other model";
    }
    std::vector<std::string> parts;
    for (const Origin& origin : candidate_.lineage.origins_of(*held->producer)) {
      parts.push_back(origin.description());
    }
    const std::string form =
        fmt::format("{} in {}", held->producer->op->name, name_of(held->fact.type));
    if (parts.size() > 1) {
      return fmt::format("{} were fused into one {}", join(parts, ", "), form);
    }
    return fmt::format("{} {}", is_same_file_ ? "it runs as" : "the conversion made it", form);
  }

  const WatchedRun& plain_;
  const WatchedRun& candidate_;
  bool is_same_file_;
  Verification& report_;
  std::map<const Value*, std::string> names_;
  std::map<const Value*, Value*> counterparts_;
  /// The values whose NaNs the model expects.
  std::set<const Value*> guarded_;
  std::optional<Deviation> failing_output_;
  bool has_special_output_ = false;
};

}  // namespace

Verification verify(const std::filesystem::path& model, const Trial& trial,
                    const VerifyOptions& options) try {
  if (options.tolerance && !(*options.tolerance >= 0)) {
    fail(ErrorCode::invalid_argument, "the tolerance must be 0 or more");
  }
  const FloatModeScope plain_mode;
  const bool is_same_file = options.against.empty();
  SessionOptions running = trial.options;
  if (!is_same_file && running.device == DeviceKind::cpu &&
      running.precision == Precision::as_stored) {
    // The CPU's rewrites would keep float32 between the steps, and so hide an overflow.
    running.optimize = false;
  }
  WatchedRun candidate(is_same_file ? model : options.against, running, open_device(running));
  std::optional<NamedData> inputs;
  // Each round settles the near-ties whose scores no unsettled one has changed.
  for (Pins pins;;) {
    WatchedRun plain(model, plain_options(trial.options), cpu::open_reference_device());
    if (!inputs) {
      inputs = inputs_for(trial, plain.model.inputs);
      candidate.run(*inputs);
    }
    for (const auto& [index, positions] : pins) {
      const Entry& entry = plain.lineage.entries()[index];
      plain.pin(entry.outputs[ranking_output(entry.origin).value_or(0)], positions);
    }
    plain.run(*inputs);
    Verification report{describe_candidate(running, options.against),
                        options.tolerance.value_or(default_tolerance(candidate, running))};
    Verifier verifier(plain, candidate, is_same_file, report);
    verifier.verify();
    if (!verifier.pin_near_ties(pins)) {
      return report;
    }
  }
} catch (...) {
  rethrow_lack_of_memory_as_error();
}

}  // namespace tenon
