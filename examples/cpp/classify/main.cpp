// Labels a binary PPM image: classify MODEL.hubel IMAGE.ppm

#include <hubel/hubel.h>

#include <fstream>
#include <iomanip>
#include <iostream>
#include <iterator>

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: classify MODEL.hubel IMAGE.ppm");
  const hubel::Model model = hubel::load(argv[1]);

  // Any decoder will do: Hubel takes a view of 8-bit pixels.
  std::ifstream file(argv[2], std::ios::binary);
  std::string format;
  int width = 0;
  int height = 0;
  int brightest = 0;
  (file >> format >> width >> height >> brightest).ignore();
  const std::vector<std::uint8_t> pixels(std::istreambuf_iterator<char>(file), {});
  if (format != "P6" || brightest != 255 || pixels.size() != std::size_t{3} * width * height) {
    throw std::runtime_error("expected an 8-bit binary PPM file without comments");
  }

  const hubel::Prediction found = model.predict({pixels.data(), height, width, 3});
  std::cout << found.name << ' ' << std::setprecision(9) << found.probabilities.at(found.label) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
