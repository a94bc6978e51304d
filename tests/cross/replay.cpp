// replay CASES RESULTS: runs many models in one process, and writes what each gave or threw.
// case_files.py describes both files.

#include <tenon/tenon.h>

#include <algorithm>
#include <fstream>
#include <iostream>

namespace tenon {
namespace {

class Reader {
 public:
  explicit Reader(const char* path) : file_(path, std::ios::binary) {
    file_.exceptions(std::ios::failbit | std::ios::badbit);
  }

  std::int64_t number() {
    std::int64_t value = 0;
    file_.read(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  std::string bytes() {
    std::string value(number(), '\0');
    file_.read(value.data(), std::ssize(value));
    return value;
  }

  Tensor tensor() {
    const auto type = static_cast<ElementType>(number());
    Shape shape(number());
    std::ranges::generate(shape, [&] { return number(); });
    Tensor value(type, shape);
    if (type == ElementType::string) {
      std::vector<std::string> strings(value.size());
      std::ranges::generate(strings, [&] { return bytes(); });
      return Tensor::from_strings(shape, strings);
    }
    std::ranges::copy(bytes(), static_cast<char*>(value.data()));
    return value;
  }

  Datum datum() {
    const auto kind = static_cast<Datum::Kind>(number());
    if (kind == Datum::Kind::sequence) {
      std::vector<Datum> items(number());
      std::ranges::generate(items, [&] { return datum(); });
      return Datum::sequence(items);
    }
    if (kind == Datum::Kind::map) {
      const Tensor keys = tensor();
      return Datum::map(keys, tensor());
    }
    return kind == Datum::Kind::tensor ? tensor() : Datum();
  }

 private:
  std::ifstream file_;
};

class Writer {
 public:
  explicit Writer(const char* path) : file_(path, std::ios::binary) {
    file_.exceptions(std::ios::failbit | std::ios::badbit);
    // After a crash, the file then tells which case it was.
    file_.setf(std::ios::unitbuf);
  }

  void number(std::int64_t value) {
    file_.write(reinterpret_cast<const char*>(&value), sizeof value);
  }

  void bytes(std::string_view value) {
    number(std::ssize(value));
    file_ << value;
  }

  void tensor(const Tensor& value) {
    number(static_cast<int>(value.type()));
    number(std::ssize(value.shape()));
    std::ranges::for_each(value.shape(), [&](std::int64_t size) { number(size); });
    if (value.type() == ElementType::string) {
      std::ranges::for_each(value.strings(), [&](std::string_view text) { bytes(text); });
    } else {
      bytes({static_cast<const char*>(value.data()), value.byte_size()});
    }
  }

  void datum(const Datum& value) {
    number(static_cast<int>(value.kind()));
    if (value.kind() == Datum::Kind::sequence) {
      number(std::ssize(value.items()));
      std::ranges::for_each(value.items(), [&](const Datum& item) { datum(item); });
    } else if (value.kind() == Datum::Kind::map) {
      tensor(value.keys());
      tensor(value.values());
    } else if (value.kind() == Datum::Kind::tensor) {
      tensor(value.tensor());
    }
  }

 private:
  std::ofstream file_;
};

void replay_case(Reader& cases, Writer& results) {
  results.bytes(cases.bytes());
  const std::string model = cases.bytes();
  NamedData inputs;
  for (std::int64_t left = cases.number(); left > 0; --left) {
    const std::string name = cases.bytes();
    inputs[name] = cases.datum();
  }
  try {
    set_random_seed(1);
    const Session session = Session::from_bytes(std::as_bytes(std::span(model)), {.threads = 2});
    const std::vector<Datum> outputs = session.run_data(inputs);
    results.number(-1);
    results.number(std::ssize(outputs));
    std::ranges::for_each(outputs, [&](const Datum& output) { results.datum(output); });
  } catch (const Error& error) {
    results.number(static_cast<int>(error.code()));
    results.bytes(error.what());
  }
}

}  // namespace
}  // namespace tenon

int main(int count, char** arguments) try {
  if (count != 3) {
    std::cerr << "usage: replay CASES RESULTS\n";
    return 2;
  }
  tenon::Reader cases(arguments[1]);
  tenon::Writer results(arguments[2]);
  for (std::int64_t left = cases.number(); left > 0; --left) {
    tenon::replay_case(cases, results);
  }
  std::cout << tenon::device_status(tenon::DeviceKind::cpu).description << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
