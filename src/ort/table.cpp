// The table itself, and the symbols that lead to it.

#include <array>
#include <map>

#include <cstdio>
#include "base/text/text.h"
#include "ort/slot.h"
#include "ort/slot_names.h"
#include "tenon/onnxruntime.h"
#include "tenon/tenon.h"

namespace tenon::ort {
namespace {

/// The last, which 1.32 added, has no name here.
constexpr size_t slot_count = 429;
using Table = std::array<Function, slot_count>;

Status* refuse(std::string_view function) noexcept {
  try {
    fail(ErrorCode::not_implemented, "{} is not implemented by Tenon", function);
  } catch (...) {
    return status_of_exception();
  }
}

const std::vector<std::string>& names() {
  static const std::vector<std::string> list = split(slot_names, ' ');
  return list;
}

[[gnu::noinline]] Status* refuse_slot(size_t index) noexcept {
  return refuse(index < names().size() ? std::string_view(names()[index]) : "this function");
}

template <size_t index>
Status* missing_function() {
  return refuse_slot(index);
}

template <size_t... indices>
Table missing_functions(std::index_sequence<indices...> /*all*/) {
  return {reinterpret_cast<Function>(missing_function<indices>)...};
}

constexpr std::array further_tables = {"OrtCompileApi", "OrtEpApi", "OrtInteropApi",
                                       "OrtModelEditorApi", "OrtModelPackageApi"};

/// Stands for one of the further tables. C# reads all of one at start, so it cannot be null.
template <size_t which>
const Function* table_of_refusals() {
  static const Table table = [] {
    Table functions;
    functions.fill(reinterpret_cast<Function>(+[] { return refuse(further_tables[which]); }));
    return functions;
  }();
  return table.data();
}

void* nothing() {
  return nullptr;
}

const char* build_info() {
  static const std::string text = fmt::format("Tenon {} Build Info: the C ABI of ONNX Runtime {}",
                                              version(), api_base().version());
  return text.c_str();
}

Slots own_slots() {
  return {
      plain("GetBuildInfoString", build_info),
      plain("GetCompileApi", table_of_refusals<0>),
      plain("GetEpApi", table_of_refusals<1>),
      plain("GetInteropApi", table_of_refusals<2>),
      plain("GetModelEditorApi", table_of_refusals<3>),
      plain("GetModelPackageApi", table_of_refusals<4>),
      // These return no status. ONNX Runtime too gives null for the first two.
      plain("GetTrainingApi", nothing),
      plain("GetExperimentalFunction", nothing),
      plain("RunOptionsSetSyncStream", nothing),
      plain("SyncStream_GetHandle", nothing),
      plain("ExternalInitializerInfo_GetFilePath", nothing),
      plain("ExternalInitializerInfo_GetFileOffset", nothing),
      plain("ExternalInitializerInfo_GetByteSize", nothing),
  };
}

Table make_table() {
  std::map<std::string_view, Function> written;
  for (const auto list :
       {binding_slots, container_slots, custom_operator_slots, device_slots, environment_slots,
        kernel_slots, memory_slots, option_slots, own_slots, provider_slots, run_slots,
        session_slots, status_slots, string_slots, tensor_slots, type_slots}) {
    for (const auto& [name, function] : list()) {
      written.emplace(name, function);
    }
  }
  Table table = missing_functions(std::make_index_sequence<slot_count>());
  for (size_t index = 0; index < names().size(); ++index) {
    const std::string& name = names()[index];
    if (const auto found = written.find(name); found != written.end()) {
      table[index] = found->second;
    } else if (name.starts_with("Release")) {
      // Its kind of object cannot be made, or takes no memory. Wrappers call it all the same.
      table[index] = accepted(name).function;
    }
  }
  return table;
}

const Function* table_of_version(std::uint32_t version) {
  static const Table table = make_table();
  if (version >= 1 && version <= newest_version) {
    return table.data();
  }
  // Clients that find no table often just crash, and their users search for this line.
  const std::string line = fmt::format(
      "The requested API version [{}] is not available, only API versions [1, {}] are supported "
      "in this build. Current ORT Version is: {}\n",
      version, newest_version, version_text());
  std::fputs(line.c_str(), stderr);
  return nullptr;
}

}  // namespace

const char* version_text() {
  static const std::string text = fmt::format("1.{}.0", newest_version);
  return text.c_str();
}

const ApiBase& api_base() {
  static constexpr ApiBase base{table_of_version, version_text};
  return base;
}

Slot accepted(std::string_view name) {
  return plain(name, nothing);
}

void reject_null() {
  fail(ErrorCode::invalid_argument, "an argument that is needed is null");
}

void require_index(size_t index, size_t count) {
  if (index >= count) {
    fail(ErrorCode::invalid_argument, "the index is {}, and there are only {}", index, count);
  }
}

}  // namespace tenon::ort

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" TENON_API const tenon::ort::ApiBase* OrtGetApiBase() {
  return &tenon::ort::api_base();
}
