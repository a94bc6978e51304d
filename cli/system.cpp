// What the command itself asks of the operating system.

#include <unistd.h>
#ifdef _WIN32
#include <windows.h>
#endif

#include <csignal>

#include "commands.h"

namespace tenon::cli {

#ifdef _WIN32
std::vector<std::string> start_process(int /*argument_count*/, char** /*arguments*/) {
  SetConsoleOutputCP(CP_UTF8);
  // Those of main() are in a code page, which lacks most letters.
  int count = 0;
  const std::unique_ptr<wchar_t*, decltype(&LocalFree)> wide(
      CommandLineToArgvW(GetCommandLineW(), &count), LocalFree);
  std::vector<std::string> arguments;
  for (const wchar_t* argument : std::span(wide.get(), count)) {
    const std::u8string text = std::filesystem::path(argument).u8string();
    arguments.emplace_back(text.begin(), text.end());
  }
  return arguments;
}
#else
std::vector<std::string> start_process(int argument_count, char** arguments) {
  // A limit on the size of files then gives an error like a full disk's.
  std::signal(SIGXFSZ, SIG_IGN);
  return {arguments, arguments + argument_count};
}
#endif

std::filesystem::path path_of(std::string_view argument) {
  return std::u8string(argument.begin(), argument.end());
}

bool errors_go_to_terminal() {
  return isatty(STDERR_FILENO) != 0;
}

}  // namespace tenon::cli
