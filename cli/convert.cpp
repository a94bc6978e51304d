#include <iostream>

#include "commands.h"

namespace tenon::cli {

void convert_model(const Request& request) {
  const WrittenModel written = convert(request.model, request.output, request.conversion).written;
  std::cout << "Wrote " << printable(written.path.string()) << " (" << written.bytes << " bytes)\n";
}

}  // namespace tenon::cli
