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

/// Runs each test once for every instruction set.
class EverySet : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    manual_seed(0);
    set_instruction_set(GetParam());
  }
  void TearDown() override {
    set_instruction_set(instruction_sets().front());
    set_conv_algorithm("auto");
    set_num_threads(2);
  }
};

}  // namespace hubel::testing
