// Defines a network in C++, teaches it the direction of stripes, and saves stripes.hubel.

#include <hubel/hubel.h>

#include <iostream>
#include <random>

namespace {

namespace nn = hubel::nn;

struct Net : nn::Module {
  nn::Child body =
      add_module("body", nn::Sequential(nn::Conv2d(1, 16, 3), nn::BatchNorm2d(16), nn::ReLU(), nn::PerceptronPool(2)));
  nn::Child head = add_module("head", nn::Linear(16, 2));

  hubel::Tensor forward(const hubel::Tensor& x) override { return head(hubel::mean(body(x), {2, 3})); }
};

hubel::Dataset stripes(int count, unsigned seed) {
  constexpr int side = 16;
  std::mt19937 random(seed);
  std::vector<std::uint8_t> pixels;
  std::vector<std::int64_t> labels;
  for (int image = 0; image < count; ++image) {
    labels.push_back(image % 2);
    const auto width = 1 + random() % 4;
    for (int pixel = 0; pixel < side * side; ++pixel) {
      const int across = labels.back() == 0 ? pixel / side : pixel % side;
      pixels.push_back(static_cast<std::uint8_t>(across / width % 2 * 150 + random() % 100));
    }
  }
  return {hubel::tensor(pixels, {count, 1, side, side}), hubel::tensor(labels, {count})};
}

}  // namespace

int main() try {
  hubel::manual_seed(0);
  const hubel::Dataset train = stripes(1000, 1);
  Net net;
  hubel::optim::Adam optimizer(net.parameters(), 1e-2);
  hubel::Trainer trainer(net, optimizer, nn::CrossEntropyLoss());

  hubel::FitOptions options;
  options.epochs = 3;
  for (const hubel::Epoch& epoch : trainer.fit(train, options)) std::cout << "loss " << epoch.loss << '\n';

  hubel::compile(net, train.inputs, {}, {"horizontal", "vertical"}).save("stripes.hubel");
  std::cout << "test accuracy " << 100 * trainer.evaluate(stripes(200, 2)).accuracy.value_or(0) << "%\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
