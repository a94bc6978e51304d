#include "ops/autodiff/backward.h"
#include "ops/framework/builder.h"
#include "ops/framework/expectations.h"
#include "ops/framework/lowering.h"

namespace tenon {
namespace {

/// Two free sizes are trusted to agree: a check between a matmul and its residual would part them.
bool may_widen(const Dims& addend, const Dims& data) {
  return addend.size() > data.size() ||
         !std::equal(
             addend.rbegin(), addend.rend(), data.rbegin(), [](const Dim& own, const Dim& other) {
               return own == Dim(1) || own == other || (!own.is_constant() && other != Dim(1));
             });
}

/// For AddendTarget, which hands on its first input.
void check_addend(Inference& inference) {
  expect_broadcast_to(inference, 1, inference.attributes.text("name", ""), inference.shape(0));
  same_shape(inference);
}

}  // namespace

Value* add_within_shape(Builder& builder, Value* data, Value* addend, std::string_view name) {
  if (addend == nullptr) {
    return data;
  }
  if (addend->fact.shape && data->fact.shape && may_widen(*addend->fact.shape, *data->fact.shape)) {
    data = builder.add("AddendTarget", {data, addend}, {{"name", std::string(name)}});
  }
  return builder.add("Add", {data, addend});
}

constexpr auto addend_table = std::to_array<Operator>({
    {.name = "AddendTarget",
     .internal = true,
     .shape = check_addend,
     .lower = [](Lowering& lowering) { lowering.results = {lowering.input(0)}; },
     .gradient = [](Backward& backward) { backward.results[0] = backward.gradient(); }},
});
extern constexpr OperatorTable addend_operators = addend_table;

}  // namespace tenon
