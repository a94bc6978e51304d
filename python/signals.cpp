#include "signals.h"

#include <nanobind/nanobind.h>

#include <atomic>

namespace nb = nanobind;
using namespace nb::literals;

namespace tenon {
namespace {

std::atomic<unsigned long> main_thread = 0;

void run_signal_handlers() {
  const nb::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) {
    throw nb::python_error();
  }
}

}  // namespace

void watch_main_thread() {
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  if (const nb::module_ os = nb::module_::import_("os"); nb::hasattr(os, "register_at_fork")) {
    const auto take_over = [] { main_thread = PyThread_get_thread_ident(); };
    os.attr("register_at_fork")("after_in_child"_a = nb::cpp_function(take_over));
  }
}

std::function<void()> signal_heartbeat() {
  return PyThread_get_thread_ident() == main_thread ? run_signal_handlers : nullptr;
}

}  // namespace tenon
