// What only a model's plan does: slices of the batch, results finished in registers, joined inputs and small
// Winograd tiles. Under the sanitizers this checks their bounds, and their use by several threads.

#include <thread>

#include "support.h"

namespace hubel::testing {
namespace {

struct Mixed : nn::Module {
  nn::Child stem = add_module("stem", nn::Sequential(nn::Conv2d(3, 19, 3, 1, 1), nn::BatchNorm2d(19), nn::ReLU()));
  nn::Child filters = add_module(
      "filters", nn::Sequential(nn::Conv2d(19, 19, 5, 2, 2, 1, 19), nn::ReLU(), nn::Conv2d(19, 19, 3, 1, 1, 1, 19)));
  nn::Child deep = add_module("deep", nn::Sequential(nn::MaxPool2d(2), nn::Conv2d(19, 70, 1),
                                                     nn::Conv2d(70, 83, 3, 1, 1), nn::ConvTranspose2d(83, 17, 2, 2)));
  nn::Child head = add_module("head", nn::Conv2d(36, 19, 1));

  Tensors forward_all(const Tensors& inputs) override {
    const Tensor x = stem(inputs[0]);
    const Tensor low = interpolate(deep(filters(x)), Pair(x.size(2), x.size(3)), {}, "bilinear");
    const Tensor y = clamp(head(cat({low, x}, 1)) + x, -0.1, 0.3);
    return {y, flatten(mean(y - mean(y, {0}, true), {2, 3}, true), 1), inputs[0]};
  }
};

using Inference = EverySet;

TEST_P(Inference, GivesTheEagerResultsForAnyBatchAndThreadCount) {
  Mixed net;
  const Model model = compile(net.eval(), zeros({1, 3, 8, 8}));
  const std::array<int, 4> cases[] = {{1, 2, 13, 19}, {2, 2, 21, 30}, {7, 1, 9, 11}, {19, 2, 16, 15}, {6, 3, 20, 20}};
  for (const auto& [batch, threads, height, width] : cases) {
    set_num_threads(threads);
    const Tensor x = randn({batch, 3, height, width});
    const Tensors expected = net.call({x});
    const Tensors got = model.call({x});
    EXPECT_LT(relative_error(got[0], expected[0]), tolerance) << batch;
    EXPECT_LT(relative_error(got[1] + 1, expected[1] + 1), tolerance) << batch;
    EXPECT_EQ(got[2].to_vector(), x.to_vector());
    const Tensors from_memory = model.call(x.to_vector().data(), x.shape());
    EXPECT_LT(relative_error(from_memory[0], expected[0]), tolerance) << batch;
    EXPECT_EQ(from_memory[2].to_vector(), x.to_vector());
  }
}

TEST_P(Inference, ReadsTheCallersMemoryForADenseLayer) {
  nn::Sequential net(nn::Flatten(), nn::Linear(3 * 31 * 29, 7));
  const Tensor x = randn({5, 3, 31, 29});
  const Model model = compile(net, x);
  EXPECT_LT(relative_error(model(x.to_vector().data(), x.shape()), net(x)), tolerance);
  EXPECT_NE(message_of([&] { model(x.to_vector().data(), {5, 3 * 31 * 29}); }).find("4 axes"), std::string::npos);
}

HUBEL_ON_EVERY_BACK_END(Inference);

TEST(Model, PredictsFromAPreparedBatchAsFromItsImages) {
  std::vector<std::uint8_t> pixels(10 * 14 * 3);
  (rand({pixels.size()}) * 255).to(DType::UInt8).read(pixels.data());
  const ImageView image{pixels.data(), 10, 14};
  const Tensor batch = Preprocess()({image, image}, 3);
  nn::Sequential classifier(nn::Conv2d(3, 1, 3), nn::AdaptiveAvgPool2d(1));
  const Model classes = compile(classifier, batch);
  EXPECT_EQ(classes.predict_prepared(batch)[1].probabilities, classes.predict({image, image})[1].probabilities);
  nn::Conv2d segmenter(3, 5, 3, 2);
  const Model masks = compile(segmenter, batch);
  const Tensor mask = masks.predict_prepared(batch)[1].mask;
  EXPECT_EQ(mask.shape(), Shape({10, 14}));
  EXPECT_EQ(mask.to_vector(), masks.predict({image, image})[1].mask.to_vector());
  EXPECT_NE(message_of([&] { masks.predict_prepared(zeros({3})); }).find("cannot have shape"), std::string::npos);
}

TEST(Model, PredictsFromManyThreadsAtOnce) {
  nn::Sequential net(nn::Conv2d(3, 16, 3, 1, 1), nn::ReLU(), nn::Conv2d(16, 16, 3), nn::AdaptiveAvgPool2d(1),
                     nn::Flatten());
  const Model model = compile(net, zeros({1, 3, 24, 24}));
  std::vector<std::uint8_t> pixels(40 * 50 * 3);
  (rand({pixels.size()}) * 255).to(DType::UInt8).read(pixels.data());
  const ImageView image{pixels.data(), 40, 50};
  const Tensor expected = tensor(model.predict(image).probabilities, {16});
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (int first = 1; first <= 4; ++first) {
    // More batch sizes than the cache of plans holds.
    threads.emplace_back([&, first] {
      for (int count = first; count < 24; count += 2)
        EXPECT_LT(relative_error(expected, model.predict(std::vector(count, image)).back().probabilities), tolerance);
    });
  }
  for (std::thread& thread : threads) thread.join();
}

}  // namespace
}  // namespace hubel::testing
