// Each way of registering the operators of operator_library.cpp.

#include <dlfcn.h>

#include "client.h"

namespace {

const char* const library = "./liboperators.so";

void show_warning(void*, OrtLoggingLevel severity, const char*, const char* id, const char*,
                  const char* message) {
  if (std::string(message) == "from the kernel") {
    show(severity, id, message);
  }
}

template <typename Register>
void run_registered(Register register_operators) {
  auto* options = get<OrtSessionOptions*>(api->CreateSessionOptions);
  OrtSession* session = nullptr;
  show(fails(api->CreateSession(environment(), "custom.onnx", options, &session)));
  ok(register_operators(options));
  ok(api->AddSessionConfigEntry(options, "my.entry", "1"));
  ok(api->SetUserLoggingFunction(options, show_warning, nullptr));
  ok(api->SetSessionLogId(options, "custom"));
  ok(api->SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_WARNING));
  show(fails(api->CreateSession(environment(), "custom_misfit.onnx", options, &session)));
  session = load("custom.onnx", options);
  api->ReleaseSessionOptions(options);
  run(session, {"x"}, {make_floats({3}, {1, 2, 3})}, {"y", "wholes", "report"});

  const char* const input_name = "x";
  const char* const output_name = "report";
  OrtValue* negative = make_floats({3}, {-1, 2, 3});
  OrtValue* output = nullptr;
  OrtStatus* status =
      api->Run(session, nullptr, &input_name, &negative, 1, &output_name, 1, &output);
  show(std::string(api->GetErrorMessage(status)).find("the number is negative") !=
       std::string::npos);
  show(code_of(status));
  api->ReleaseValue(negative);
  api->ReleaseSession(session);
}

}  // namespace

void show_operators() {
  environment();
  void* kept = dlopen(library, RTLD_NOW | RTLD_GLOBAL);
  void* handle = nullptr;
  run_registered([&](OrtSessionOptions* options) {
    return api->RegisterCustomOpsLibrary(options, library, &handle);
  });
  show(handle == kept, dlclose(handle));
  run_registered([](OrtSessionOptions* options) {
    return api->RegisterCustomOpsLibrary_V2(options, library);
  });
  run_registered([](OrtSessionOptions* options) {
    return api->RegisterCustomOpsUsingFunction(options, "RegisterCustomOps");
  });
  auto* options = get<OrtSessionOptions*>(api->CreateSessionOptions);
  show(fails(api->RegisterCustomOpsLibrary_V2(options, "./absent.so")),
       fails(api->RegisterCustomOpsUsingFunction(options, "Absent")));
  api->ReleaseSessionOptions(options);
}
