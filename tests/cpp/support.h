#pragma once

#include <gtest/gtest.h>
#include <hubel/hubel.h>

#include <cmath>
#include <functional>
#include <vector>

namespace hubel::testing {

constexpr double tolerance = 2e-5;

template <class Expected>
double relative_error(const Tensor& got, const std::vector<Expected>& expected) {
  const std::vector<float> values = got.to_vector();
  if (values.size() != expected.size()) return INFINITY;
  double difference = 0;
  double size = 1e-60;
  for (size_t i = 0; i < values.size(); ++i) {
    difference += std::pow(static_cast<double>(values[i]) - expected[i], 2);
    size += std::pow(static_cast<double>(expected[i]), 2);
  }
  return std::sqrt(difference / size);
}

inline double relative_error(const Tensor& got, const Tensor& expected) {
  return relative_error(got, expected.to_vector());
}

/// The message of the Error that `action` throws, or "no error".
inline std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

inline bool has_gpu() {
  return message_of([] { require_device("cuda"); }) == "no error";
}

/// The instruction sets, and "Gpu" if there is one.
inline std::vector<std::string> back_ends() {
  std::vector<std::string> names = instruction_sets();
  if (has_gpu()) names.emplace_back("Gpu");
  return names;
}

/// Every test starts from the same seed, whichever others run.
class Seeder : public ::testing::EmptyTestEventListener {
  void OnTestStart(const ::testing::TestInfo& /*test*/) override { manual_seed(0); }
};
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): GoogleTest registers its tests in the same way.
inline const bool is_seeded = (::testing::UnitTest::GetInstance()->listeners().Append(new Seeder), true);

/// Runs each test once for every back end.
class EverySet : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    set_allow_tf32(false);
    GetParam() == "Gpu" ? set_default_device("cuda") : set_instruction_set(GetParam());
  }
  void TearDown() override {
    set_default_device("cpu");
    set_instruction_set(instruction_sets().front());
    set_conv_algorithm("auto");
    set_num_threads(2);
  }
};

#define HUBEL_ON_EVERY_BACK_END(suite) \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::ValuesIn(back_ends()), [](const auto& test) { return test.param; })

}  // namespace hubel::testing
