// The C++ side of inference.py: inference STEM THREADS N C H W. It answers each count with that many times.

#include <hubel/hubel.h>

#include <chrono>
#include <iostream>
#include <string>

int main(int argc, char** argv) try {
  if (argc != 7) throw std::runtime_error("usage: inference STEM THREADS N C H W");
  const hubel::Model model = hubel::load(std::string(argv[1]) + ".hubel");
  hubel::set_num_threads(std::stoi(argv[2]));
  const hubel::Shape shape{std::stoi(argv[3]), std::stoi(argv[4]), std::stoi(argv[5]), std::stoi(argv[6])};
  const std::vector<float> input = hubel::randn(shape).to_vector();
  std::vector<float> output = model(input.data(), shape).to_vector();
  for (int count = 0; std::cin >> count; std::cout << "]\n" << std::flush) {
    for (int i = 0; i < count; ++i) {
      const auto start = std::chrono::steady_clock::now();
      model(input.data(), shape).read(output.data());
      std::cout << (i == 0 ? '[' : ',')
                << std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
