// Every convolution algorithm against plain loops in double precision, on drawn shapes. Under the
// sanitizers this also checks the kernels' bounds.

#include <array>
#include <random>

#include "support.h"

namespace hubel::testing {
namespace {

using std::int64_t;

struct Case {
  int64_t batch, in, out, groups, height, width, kernel_height, kernel_width, stride, padding, dilation;
};

void check_against_loops(const Case& c) {
  const Tensor x = (randn({c.batch, c.in * c.groups, c.height, c.width}) + 0.3).requires_grad_();
  const Tensor w = (randn({c.out * c.groups, c.in, c.kernel_height, c.kernel_width}) + 0.3).requires_grad_();
  const Tensor y = conv2d(x, w, {}, c.stride, c.padding, c.dilation, c.groups);
  const Tensor seed = randn(y.shape()) + 0.3;
  y.backward(seed);

  const std::vector<float> xs = x.to_vector();
  const std::vector<float> ws = w.to_vector();
  const std::vector<float> seeds = seed.to_vector();
  std::vector<double> ys(seeds.size());
  std::vector<double> x_grad(xs.size());
  std::vector<double> w_grad(ws.size());
  const int64_t rows = y.size(2);
  const int64_t columns = y.size(3);
  const int64_t taps = c.in * c.kernel_height * c.kernel_width;
  for (int64_t at = 0; at < static_cast<int64_t>(ys.size()); ++at) {
    const int64_t map = at / (rows * columns) % (c.out * c.groups);
    const int64_t sample = at / (rows * columns * c.out * c.groups);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t row =
          at / columns % rows * c.stride - c.padding + tap / c.kernel_width % c.kernel_height * c.dilation;
      const int64_t column = at % columns * c.stride - c.padding + tap % c.kernel_width * c.dilation;
      if (row < 0 || row >= c.height || column < 0 || column >= c.width) continue;
      const int64_t channel = map / c.out * c.in + tap / (c.kernel_height * c.kernel_width);
      const int64_t from = ((sample * c.in * c.groups + channel) * c.height + row) * c.width + column;
      ys[at] += double{xs[from]} * ws[map * taps + tap];
      x_grad[from] += double{seeds[at]} * ws[map * taps + tap];
      w_grad[map * taps + tap] += double{seeds[at]} * xs[from];
    }
  }
  EXPECT_LT(relative_error(y, ys), tolerance);
  EXPECT_LT(relative_error(x.grad(), x_grad), tolerance);
  EXPECT_LT(relative_error(w.grad(), w_grad), tolerance);
}

class Convolution : public EverySet {
 protected:
  int64_t draw(int64_t least, int64_t most) { return least + static_cast<int64_t>(random_() % (most - least + 1)); }

  void check_drawn(int count, const std::function<Case()>& make) {
    for (int i = 0; i < count; ++i) {
      SCOPED_TRACE(i);
      set_num_threads(static_cast<int>(draw(1, 5)));
      check_against_loops(make());
    }
  }

 private:
  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed)
};

TEST_P(Convolution, Direct) {
  set_conv_algorithm("direct");
  check_drawn(40, [&] {
    return Case{draw(1, 3), draw(1, 20), draw(1, 70), draw(1, 2), draw(9, 15), draw(9, 20),
                draw(1, 4), draw(1, 4),  draw(1, 3),  draw(0, 2), draw(1, 2)};
  });
}

TEST_P(Convolution, Winograd) {
  set_conv_algorithm("winograd");
  check_drawn(40, [&] {
    const int64_t side = std::array{2, 3, 3, 3, 4, 4, 5, 6, 7}[draw(0, 8)];
    const int64_t stride = draw(1, 2);
    const int64_t dilation = stride == 1 ? draw(1, 2) : 1;
    const int64_t least = side * dilation;
    return Case{draw(1, 4), draw(1, 30), draw(1, 70), draw(1, 2), least + draw(0, 9), least + draw(0, 12), side,
                side,       stride,      draw(0, 3),  dilation};
  });
}

TEST_P(Convolution, Depthwise) {
  check_drawn(40, [&] {
    return Case{draw(1, 3), 1,          1,          draw(1, 70), draw(9, 30), draw(9, 30),
                draw(1, 5), draw(1, 5), draw(1, 3), draw(0, 2),  draw(1, 2)};
  });
}

TEST_P(Convolution, FewChannels) {
  check_drawn(40, [&] {
    return Case{draw(1, 5), draw(1, 9), draw(1, 8), 1,          draw(15, 50), draw(15, 50),
                draw(2, 6), draw(2, 6), draw(1, 2), draw(0, 2), draw(1, 2)};
  });
}

TEST_P(Convolution, ManyBlocksAndSlices) {
  check_against_loops({1, 270, 260, 1, 4, 5, 3, 3, 1, 1, 1});
  check_against_loops({1, 3, 5, 1, 9, 501, 3, 5, 2, 0, 1});
  check_against_loops({2, 530, 70, 1, 9, 9, 1, 1, 1, 0, 1});
}

HUBEL_ON_EVERY_BACK_END(Convolution);

}  // namespace
}  // namespace hubel::testing
