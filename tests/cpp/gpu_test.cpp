// A GPU, real or emulated, against the CPU.

#include <thread>

#include "support.h"

namespace hubel::testing {
namespace {

class Gpu : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!has_gpu()) GTEST_SKIP() << "no GPU";
    set_allow_tf32(false);
  }
};

struct Run {
  std::vector<Epoch> epochs;
  NamedTensors state;
};

Run train(const std::string& device, const std::function<nn::Sequential()>& make, const Dataset& data,
          const TrainerOptions& options) {
  manual_seed(1);
  nn::Sequential net = make();
  optim::SGD optimizer(net.parameters(), 0.02, 0.9, 0, 1e-3);
  net.to(device);
  Trainer trainer(net, optimizer, nn::CrossEntropyLoss(), options);
  const std::vector<Epoch> epochs = trainer.fit(data, {2, 3, data});
  return {epochs, net.state_dict()};
}

void expect_same_run(const std::function<nn::Sequential()>& make, const Dataset& data, const TrainerOptions& options) {
  const Run expected = train("cpu", make, data, options);
  const Run got = train("cuda", make, data, options);
  EXPECT_NEAR(got.epochs[1].loss / expected.epochs[1].loss, 1, 1e-4);
  EXPECT_NEAR(
      got.epochs[1].validation.value_or(Evaluation()).loss / expected.epochs[1].validation.value_or(Evaluation()).loss,
      1, 1e-4);
  const Run again = train("cuda", make, data, options);
  for (size_t i = 0; i < got.state.size(); ++i) {
    EXPECT_EQ(got.state[i].second.device(), "cuda");
    EXPECT_LT(relative_error(got.state[i].second, expected.state[i].second), 1e-3) << got.state[i].first;
    EXPECT_EQ(got.state[i].second.to_vector(), again.state[i].second.to_vector()) << got.state[i].first;
  }
}

Tensor images(int count, int height, int width) { return (rand({count, 3, height, width}) * 255).to(DType::UInt8); }

TEST_F(Gpu, TrainsAClassifierAsTheCpuDoes) {
  const auto make = [] {
    return nn::Sequential(nn::Conv2d(3, 16, 3, 1, 1, 1, 1, false), nn::BatchNorm2d(16), nn::ReLU(),
                          nn::PerceptronPool(2), nn::Conv2d(16, 16, 3, 1, 1), nn::ReLU(), nn::MaxPool2d(2),
                          nn::Dropout(0.2), nn::Flatten(), nn::Linear(16 * 2 * 3, 3));
  };
  const Dataset data{images(11, 8, 12), (rand({11}) * 3).to(DType::Int64)};
  expect_same_run(make, data, {{{0.4, 0.5, 0.6}, {0.3}}, {2, true, {1, 1}, {1, 1}, 0, 0, 0.1}, nullptr, 0.5});
}

TEST_F(Gpu, TrainsASegmenterWithThePapersLayersAsTheCpuDoes) {
  const auto make = [] {
    return nn::Sequential(nn::CLayer(3, 4, 3, 2, {nn::random_templates(3, 8, 2)}, {{0}, {1}, {2}, {0, 2}}, 1, 1),
                          nn::SLayer(4, 2), nn::CLayer(4, 4, 3, 2, {nn::random_templates(3, 8, 1)}, {}, 1, 1),
                          nn::PerceptronUpscale(2), nn::Conv2d(4, 2, 1));
  };
  const Dataset data{images(9, 9, 11), (rand({9, 9, 11}) * 2).to(DType::UInt8)};
  expect_same_run(make, data, {{{0}, {1}, 6, 8, 0, "bilinear", true}, {1, true, {0.5, 1}, {0.5, 2}, 0, 0, 0, true}});
}

TEST_F(Gpu, TensorCoresStayWithinTheirPrecision) {
  for (const int channels : {3, 20}) {
    const Tensor x = randn({2, channels, 9, 11}).requires_grad_();
    const Tensor w = randn({36, channels, 3, 3}).requires_grad_();
    const Tensor seed = randn({2, 36, 5, 6});
    const auto passes = [&](const std::string& device) {
      Tensor(x).set_grad({});
      Tensor(w).set_grad({});
      const Tensor y = conv2d(x.to(device), w.to(device), {}, 2, 1);
      y.backward(seed);
      return Tensors{y, x.grad(), w.grad()};
    };
    set_allow_tf32(true);
    const Tensors expected = passes("cpu");
    const Tensors got = passes("cuda");
    for (size_t i = 0; i < 3; ++i) EXPECT_LT(relative_error(got[i], expected[i]), 2e-3) << channels << " " << i;
  }
}

TEST_F(Gpu, AFailedStepInsideFitChangesNothing) {
  const auto run = [](const std::string& device, bool bad_label) {
    manual_seed(2);
    nn::Sequential net(nn::Linear(4, 8), nn::BatchNorm1d(8), nn::Dropout(0.3), nn::Linear(8, 3));
    optim::Adam optimizer(net.to(device).parameters());
    optim::OneCycleLR schedule(optimizer, {0.01}, 20);
    std::vector<float> inputs = randn({24, 4}).to_vector();
    std::vector<std::int64_t> labels(24, 1);
    if (bad_label) labels[13] = 7;
    if (!bad_label) inputs[13 * 4] = NAN;
    Trainer trainer(net, optimizer, nn::CrossEntropyLoss(), {{}, {}, &schedule});
    const std::string message =
        message_of([&] { trainer.fit({tensor(inputs, {24, 4}), tensor(labels, {24})}, {1, 3, {}, false}); });
    // The next step shows whether the moments, the rate and the random numbers went back too.
    trainer.step(randn({3, 4}), zeros({3}));
    return std::tuple(message, net.find_tensor("3.weight"), net.find_tensor("1.num_batches_tracked").item());
  };
  for (const bool bad_label : {false, true}) {
    const auto [expected_message, expected, expected_steps] = run("cpu", bad_label);
    const auto [message, weight, steps] = run("cuda", bad_label);
    EXPECT_NE(message.find(bad_label ? "label 7 of sample 1" : "NaN at step 5"), std::string::npos) << message;
    EXPECT_EQ(message, expected_message);
    EXPECT_EQ(steps, 5);
    EXPECT_LT(relative_error(weight, expected), tolerance);
  }
}

TEST_F(Gpu, OneModelServesManyThreads) {
  nn::Sequential net(nn::Conv2d(3, 8, 3), nn::BatchNorm2d(8), nn::ReLU(), nn::AdaptiveAvgPool2d(1));
  const Model on_cpu = compile(net, zeros({1, 3, 8, 8}));
  const Model model = on_cpu.to("cuda");
  EXPECT_EQ(model.to_bytes(), on_cpu.to_bytes());
  std::vector<std::thread> threads;
  for (int i = 1; i <= 3; ++i) {
    threads.emplace_back([&, x = randn({i, 3, 6 * i, 9})] {
      for (int repeat = 0; repeat < 4; ++repeat)
        EXPECT_LT(relative_error(model(x * repeat), on_cpu(x * repeat)), tolerance);
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST_F(Gpu, TensorsOnTwoDevicesAreRefused) {
  EXPECT_EQ(message_of([] { ones({2}) + ones({3, 2}).to("cuda"); }),
            "add: expected tensors on one device, got shape (2,) on cpu and shape (3, 2) on cuda; move one with to()");
  EXPECT_EQ((ones({2}).to("cuda") * 3).to_vector(), (std::vector<float>{3, 3}));
}

}  // namespace
}  // namespace hubel::testing
