#include "ort/status.h"

#include <algorithm>
#include <array>

#include "ort/slot.h"

namespace tenon::ort {
namespace {

/// In the order of ErrorCode.
constexpr std::array status_codes = {StatusCode::invalid_argument,  StatusCode::no_such_file,
                                     StatusCode::invalid_protobuf,  StatusCode::invalid_graph,
                                     StatusCode::not_implemented,   StatusCode::provider_failure,
                                     StatusCode::runtime_exception, StatusCode::fail};
static_assert(status_codes.size() == static_cast<size_t>(ErrorCode::failure) + 1);

/// A null status means success, so this one stands in where no other can be allocated.
Status out_of_memory{StatusCode::runtime_exception, "out of memory"};

Status* make_status(StatusCode code, const char* message) noexcept {
  try {
    return new Status{code, message == nullptr ? "" : message};
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  }
}

void free_status(Status* status) noexcept {
  if (status != &out_of_memory) {
    delete status;
  }
}

}  // namespace

Status* status_of_exception() noexcept {
  try {
    throw;
  } catch (const LoadCanceled& error) {
    return make_status(StatusCode::load_canceled, error.what());
  } catch (const Error& error) {
    return make_status(status_codes[static_cast<size_t>(error.code())], error.what());
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  } catch (const std::exception& error) {
    return make_status(StatusCode::runtime_exception, error.what());
  } catch (...) {
    return make_status(StatusCode::fail, "a function of the caller's threw an unknown exception");
  }
}

void check(Status* status) {
  if (status == nullptr) {
    return;
  }
  const std::unique_ptr<Status, decltype(&free_status)> owned(status, free_status);
  const auto found = std::ranges::find(status_codes, status->code);
  throw Error(found == status_codes.end() ? ErrorCode::failure
                                          : static_cast<ErrorCode>(found - status_codes.begin()),
              status->message);
}

Slots status_slots() {
  return {
      plain("CreateStatus", make_status),
      plain(
          "GetErrorCode",
          +[](const Status* status) { return status == nullptr ? StatusCode{} : status->code; }),
      plain(
          "GetErrorMessage",
          +[](const Status* status) { return status == nullptr ? "" : status->message.c_str(); }),
      plain("ReleaseStatus", free_status),
  };
}

}  // namespace tenon::ort
