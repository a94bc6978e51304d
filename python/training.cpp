// Backprop, which tenon.torch is built on, and Trainer.

#include "training.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <tenon/tenon.h>

#include <algorithm>

#include "binding.h"
#include "values.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tenon {
namespace {

using Unlocked = nb::call_guard<nb::gil_scoped_release>;
using Positions = std::vector<size_t>;
using Passes = Backprop::Passes;

template <void (Passes::*Pass)(std::span<void* const>) const>
void run_pass(const Passes& passes, const std::vector<std::uintptr_t>& addresses) {
  std::vector<void*> pointers(addresses.size());
  std::ranges::transform(addresses, pointers.begin(), pointer_from);
  (passes.*Pass)(pointers);
}

void make_backprop(Backprop* place, const nb::bytes& model, const Positions& trained,
                   const Positions& seeded, const SessionOptions& options) {
  const std::span bytes(static_cast<const std::byte*>(model.data()), model.size());
  const nb::gil_scoped_release unlocked;
  new (place) Backprop(bytes, trained, seeded, options);
}

/// Each value is a pair of an array and its element type.
double take_step(Trainer& trainer, const nb::dict& arrays) {
  NamedTensors inputs;
  for (const auto& [name, pair] : arrays) {
    inputs[nb::cast<std::string>(name)] = from_python(pair).tensor();
  }
  const nb::gil_scoped_release unlocked;
  return trainer.step(inputs);
}

nb::dict weights_of(const Trainer& trainer) {
  nb::dict arrays;
  for (const auto& [name, tensor] : trainer.weights()) {
    arrays[name.c_str()] = to_numpy(tensor);
  }
  return arrays;
}

void bind_trainer(nb::module_& module) {
  nb::enum_<Loss>(module, "Loss")
      .value("given", Loss::given)
      .value("cross_entropy", Loss::cross_entropy)
      .value("binary_cross_entropy", Loss::binary_cross_entropy)
      .value("mean_squared_error", Loss::mean_squared_error);
  nb::class_<Sgd>(module, "Sgd").def(nb::init<double, double, double, bool>());
  nb::class_<AdamW>(module, "AdamW").def(nb::init<double, double, double, double, double>());
  nb::class_<TrainerOptions>(module, "TrainerOptions")
      .def(nb::init<Loss, Optimizer, std::vector<std::string>, std::string, std::string,
                    std::uint64_t, SessionOptions>());
  nb::class_<Trainer>(module, "Trainer")
      .def(nb::init<const std::filesystem::path&, const TrainerOptions&>(), Unlocked())
      .def("inputs", &Trainer::inputs, nb::rv_policy::copy)
      .def("step", take_step, "inputs"_a)
      .def("step_count", &Trainer::step_count)
      .def("learning_rate", &Trainer::learning_rate)
      .def("set_learning_rate", &Trainer::set_learning_rate, "rate"_a)
      .def("weights", weights_of)
      .def("save_checkpoint", &Trainer::save_checkpoint, "path"_a, Unlocked())
      .def("load_checkpoint", &Trainer::load_checkpoint, "path"_a, Unlocked())
      .def("export_model", &Trainer::export_model, "path"_a, Unlocked());
}

}  // namespace

void bind_training(nb::module_& module) {
  bind_trainer(module);
  nb::class_<Passes>(module, "Passes")
      .def("output_shapes", &Passes::output_shapes)
      .def("tape_bytes", &Passes::tape_bytes)
      .def("used_by_backward", &Passes::used_by_backward)
      .def("forward", run_pass<&Passes::forward>, "addresses"_a, Unlocked())
      .def("backward", run_pass<&Passes::backward>, "addresses"_a, Unlocked());
  const auto plan = [](const Backprop& backprop, const std::vector<Shape>& shapes) {
    return backprop.plan(shapes);
  };
  nb::class_<Backprop>(module, "Backprop")
      .def("__init__", make_backprop, "model"_a, "trained"_a, "seeded"_a, "options"_a)
      .def("has_gradient", &Backprop::has_gradient)
      .def("plan", plan, "shapes"_a, Unlocked())
      .def("synchronize", &Backprop::synchronize, Unlocked());
}

}  // namespace tenon
