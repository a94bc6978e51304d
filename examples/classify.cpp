// Runs a classifier on one example and prints the likeliest class: classify MODEL.onnx EXAMPLE.npy

#include <tenon/tenon.h>

#include <algorithm>
#include <iostream>

int main(int argument_count, char** arguments) try {
  if (argument_count != 3) {
    std::cerr << "usage: classify MODEL.onnx EXAMPLE.npy\n";
    return 2;
  }
  const tenon::Session session(arguments[1]);
  const tenon::Tensor example = tenon::read_npy(arguments[2]);
  const std::vector<tenon::Tensor> outputs = session.run({{session.inputs().at(0).name, example}});
  const std::span<const float> scores = outputs[0].values<float>();
  std::cout << "class " << std::ranges::max_element(scores) - scores.begin() << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
