#include "cuda/device/steps.h"
#include "cuda/elementwise/joined_program.h"
#include "cuda/jit/compiler.h"
#include "cuda/jit/grids.h"

namespace tenon::cuda {
namespace {

/// With fewer threads than this in all, latency counts and not bandwidth.
constexpr int64_t busy_threads = 1 << 16;
constexpr int64_t most_splits = 1024;
constexpr int64_t tall_rows = 1024;
constexpr int64_t longest_short = 12;

const Program* program_of(const Link& link) {
  const auto* elementwise = std::get_if<Elementwise>(&link.operation->primitive);
  return elementwise == nullptr ? nullptr : elementwise->program.get();
}

/// As many as load 16 bytes of a half type, if that is what the program before it reads.
int64_t joined_lanes(ElementType type, const Program* before) {
  const bool widens =
      type == ElementType::float32 && before != nullptr && Formula(*before).lanes == 8;
  return widens ? 8 : wide_lanes_for(type);
}

bool works_on_rows(const Link& link) {
  const Primitive& primitive = link.operation->primitive;
  return std::holds_alternative<Reduce>(primitive) ||
         std::holds_alternative<Normalize>(primitive) || std::holds_alternative<Softmax>(primitive);
}

/// The operation, and the programs that share its kernel.
class Joined {
 public:
  Joined(const Link* before, const Link& own, const Link* after)
      : own_(*own.operation),
        before_(before == nullptr ? nullptr : before->operation),
        keeps_input_(before != nullptr && before->has_other_readers),
        keeps_output_(after == nullptr || own.has_other_readers),
        wide_lanes_(
            joined_lanes(own_.output().type, before == nullptr ? nullptr : program_of(*before))) {
    if (before != nullptr) {
      before_call_.emplace(*before->operation);
    }
    if (after != nullptr) {
      after_ = after->operation;
      after_call_.emplace(*after_, after->input);
    }
  }

  const Operation& operation() const { return own_; }
  bool has_before() const { return before_ != nullptr; }
  size_t operation_count() const { return 1 + (before_call_ ? 1 : 0) + (after_call_ ? 1 : 0); }

  /// How many elements of a row of `length` a thread takes at a time; see joined.cuh.
  int64_t lanes(int64_t length, bool stores_lanes) const {
    const int64_t wide = wide_lanes_;
    const bool fits = length % wide == 0 &&
                      (!before_call_ || before_call_->has_whole_lanes(wide)) &&
                      (!after_call_ || !stores_lanes || after_call_->has_whole_lanes(wide));
    return fits ? wide : 1;
  }

  Addresses own_addresses(const Launch& launch) const {
    return before_ == nullptr ? launch.addresses
                              : addresses_after(*before_, own_, launch.addresses);
  }

  /// Fills in the input and the output.
  template <typename Arguments>
  void launch(const Kernel& kernel, const Launch& launch, Arguments arguments) const {
    const Addresses own = own_addresses(launch);
    ProgramOperands before;
    ProgramOperands after;
    if (before_call_) {
      before_call_->bind(launch.addresses, before);
      before.output = keeps_input_ ? before.output : nullptr;
    }
    if (after_call_) {
      after_call_->bind(addresses_after(own_, *after_, own), after);
    }
    arguments.input = own.input(0);
    arguments.output = keeps_output_ ? own.output() : nullptr;
    kernel.launch(launch, arguments, before, after);
  }

 private:
  const Operation& own_;
  const Operation* before_;
  const Operation* after_ = nullptr;
  std::optional<ProgramCall> before_call_;
  std::optional<ProgramCall> after_call_;
  bool keeps_input_;
  bool keeps_output_;
  int64_t wide_lanes_;
};

Step prepare_reduce(const Gpu& gpu, const Joined& joined, const std::string& source) {
  static_assert(static_cast<int>(Reduce::Kind::maximum) == static_cast<int>(Reduction::maximum));
  const Shape& shape = joined.operation().inputs[0].shape;
  ReduceArguments a{};
  a.outer = shape[0];
  a.length = shape[1];
  a.inner = shape[2];
  const int64_t lanes = joined.lanes(a.inner == 1 ? a.length : a.inner, false);
  a.is_wide = lanes > 1;
  const int64_t loads = a.inner == 1 ? a.length / lanes : a.length;
  const int64_t columns = a.inner == 1 ? 1 : a.inner / lanes;
  const int64_t results = a.outer * a.inner;
  // Both are loaded, since another shape may need the other.
  const Kernel reduce_short(gpu.device, source, "reduce_short", ceil_div(results, short_results));
  gpu.device.request(source, "reduce", 0);
  const Kernel combine(gpu.device, source, "combine_parts", results * warp_threads);
  if (!a.is_wide && a.length <= longest_short && results >= short_results * busy_threads) {
    a.tasks = extents_of({a.outer, a.inner});
    return {[=](const Launch& launch) { joined.launch(reduce_short, launch, a); }};
  }
  // Eight wide loads fill a cache line. More threads lie across where there is nothing else for
  // them.
  const int64_t spare_threads =
      block_threads / power_of_two_for(a.outer * ceil_div(loads, 4), block_threads);
  a.column_threads =
      power_of_two_for(columns, std::max<int64_t>(a.is_wide ? 8 : warp_threads, spare_threads));
  const bool columns_suffice = a.column_threads >= 8 && a.outer * columns >= 4 * busy_threads;
  // With plenty to do, a thread takes more, and spends less of its time on combining.
  const int64_t thread_loads = std::clamp<int64_t>(a.outer * columns * loads / busy_threads, 4, 16);
  a.slices = columns_suffice
                 ? 1
                 : power_of_two_for(loads / thread_loads, block_threads / a.column_threads);
  const int64_t column_blocks = ceil_div(columns, a.column_threads);
  const int64_t outer_blocks = ceil_div(a.outer, block_threads / (a.column_threads * a.slices));
  const int64_t blocks = outer_blocks * column_blocks;
  // Tall columns, as of a bias's gradient, have too few blocks unless each thread takes little.
  const bool is_tall = a.inner > 1 && a.length >= tall_rows;
  const int64_t most_blocks = (is_tall ? 8 : 2) * busy_threads / block_threads;
  a.splits = static_cast<int>(std::clamp<int64_t>(
      std::min(loads / a.slices / (is_tall ? 4 : 16), most_blocks / blocks), 1, most_splits));
  a.tasks = extents_of({outer_blocks, column_blocks, a.splits});
  const Kernel reduce(gpu.device, source, "reduce", a.tasks.count * block_threads);
  const auto run = [=](const Launch& launch) {
    ReduceArguments arguments = a;
    arguments.parts = launch.scratch.pointer();
    joined.launch(reduce, launch, arguments);
    if (arguments.splits > 1) {
      joined.launch(combine, launch, arguments);
    }
  };
  return {run, a.splits > 1 ? results * a.splits * 8 : 0};
}

Step prepare_by_rows(const Gpu& gpu, const Joined& joined, const std::string& source) {
  const Operation& operation = joined.operation();
  const auto* normalize = std::get_if<Normalize>(&operation.primitive);
  RowArguments a{};
  a.rows = operation.output().shape[0];
  a.length = operation.output().shape[1];
  if (normalize != nullptr) {
    a.epsilon = normalize->epsilon;
    a.centered = normalize->centered;
  } else {
    a.logarithm = std::get<Softmax>(operation.primitive).logarithm;
  }
  const int64_t lanes = joined.lanes(a.length, true);
  a.is_wide = lanes > 1;
  const int64_t loads = a.length / lanes;
  const int64_t thread_loads = std::clamp<int64_t>(
      a.rows * loads / busy_threads, 1, joined.has_before() ? held_loads / 2 : held_loads);
  a.row_threads = power_of_two_for(ceil_div(loads, thread_loads), block_threads);
  const Kernel kernel(gpu.device, source, "by_rows", a.rows * a.row_threads.value);
  return {[=](const Launch& launch) {
    RowArguments arguments = a;
    if (normalize != nullptr) {
      arguments.scale = joined.own_addresses(launch).input(1);
      arguments.bias = joined.own_addresses(launch).input(2);
    }
    joined.launch(kernel, launch, arguments);
  }};
}

Step prepare_joined(const Gpu& gpu, const Link* before, const Link& own, const Link* after) {
  const Operation& operation = *own.operation;
  const std::string source = joined_source(operation.primitive, operation.output().type,
                                           before == nullptr ? nullptr : program_of(*before),
                                           after == nullptr ? nullptr : program_of(*after),
                                           after == nullptr ? 0 : after->input);
  const Joined joined(before, own, after);
  Step step = std::holds_alternative<Reduce>(operation.primitive)
                  ? prepare_reduce(gpu, joined, source)
                  : prepare_by_rows(gpu, joined, source);
  step.operation_count = joined.operation_count();
  return step;
}

}  // namespace

std::string joined_source(const Primitive& primitive, ElementType type, const Program* before,
                          const Program* after, size_t linked) {
  std::string source = fmt::format("#define ELEMENT {}\n#define WIDE_LANES {}\n",
                                   kernel_type_name(type), joined_lanes(type, before));
  if (before != nullptr) {
    source += "#define BEFORE\n" + program_struct(*before, "Before");
  }
  if (after != nullptr) {
    source += "#define AFTER\n" + program_struct(*after, "After", linked);
  }
  if (std::holds_alternative<Softmax>(primitive)) {
    source += "#define SOFTMAX\n";
  }
  if (const auto* reduce = std::get_if<Reduce>(&primitive)) {
    return source + "#define KIND " + std::to_string(static_cast<int>(reduce->kind)) +
           "\n#include \"cuda/reduce/reduce.cu\"\n";
  }
  return source + "#include \"cuda/reduce/norm_softmax.cu\"\n";
}

std::optional<Step> join_rows(const Gpu& gpu, std::span<const Link> chain) {
  const bool has_before = chain.size() > 1 && can_join(chain[0]) && chain[1].input == 0;
  const size_t own = has_before ? 1 : 0;
  const bool has_after = own + 1 < chain.size() && can_join(chain[own + 1]);
  if (!works_on_rows(chain[own]) || (!has_before && !has_after)) {
    return std::nullopt;
  }
  return prepare_joined(gpu, has_before ? chain.data() : nullptr, chain[own],
                        has_after ? &chain[own + 1] : nullptr);
}

Step prepare(const Gpu& gpu, const Reduce& /*reduce*/, const Operation& operation) {
  return prepare_joined(gpu, nullptr, {&operation}, nullptr);
}

Step prepare(const Gpu& gpu, const Normalize& /*normalize*/, const Operation& operation) {
  return prepare_joined(gpu, nullptr, {&operation}, nullptr);
}

Step prepare(const Gpu& gpu, const Softmax& /*softmax*/, const Operation& operation) {
  return prepare_joined(gpu, nullptr, {&operation}, nullptr);
}

}  // namespace tenon::cuda
