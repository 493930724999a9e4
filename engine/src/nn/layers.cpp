#include "hubel/layers.h"

#include <cmath>

#include "core/tensor_impl.h"
#include "nn/making.h"

namespace hubel::nn {
namespace {

Dims padding_setting(const Padding& padding) {
  Dims amounts = pair_setting(padding.before);
  if (amounts != pair_setting(padding.after))
    amounts.insert(amounts.end(), {padding.after.height, padding.after.width});
  return amounts;
}

void check_channels(const char* layer, Index in_channels, Index out_channels, Index groups) {
  require_at_least(layer, "in_channels", in_channels);
  require_at_least(layer, "out_channels", out_channels);
  require_at_least(layer, "groups", groups);
  require(in_channels % groups == 0 && out_channels % groups == 0, layer, in_channels, " input and ", out_channels,
          " output channels do not split into ", groups, " groups");
}

Settings upsample_settings(std::optional<Pair> size, const std::vector<double>& scales, const std::string& mode,
                           bool align_corners) {
  check_size_or_scales("Upsample", size.has_value(), scales.size());
  // As text, since a real-valued setting could be changed.
  const Setting amount = size ? Setting(pair_setting(*size)) : Setting(text(scales.front(), " x ", scales.back()));
  return {{size ? "size" : "scale", amount}, {"mode", mode}, {"align_corners", align_corners}};
}

/// `biases` is 0 for none.
void add_weights(Layer& layer, const Dims& shape, Index biases) {
  const double bound = std::sqrt(static_cast<double>(shape[0]) / static_cast<double>(element_count(shape)));
  layer.register_parameter("weight", symmetric_uniform(to_shape(shape), bound));
  if (biases > 0) layer.register_parameter("bias", symmetric_uniform({biases}, bound));
}

Settings batch_norm_settings(Index features, double eps, double momentum, bool affine, bool track) {
  return {{"num_features", features},
          {"eps", eps},
          {"momentum", momentum},
          {"affine", affine},
          {"track_running_stats", track}};
}

void add_batch_norm_state(Layer& layer, Index features, bool affine, bool track) {
  require_at_least("BatchNorm", "num_features", features);
  if (affine) {
    layer.register_parameter("weight", ones({features}));
    layer.register_parameter("bias", zeros({features}));
  }
  if (track) {
    layer.register_buffer("running_mean", zeros({features}));
    layer.register_buffer("running_var", ones({features}));
    layer.register_buffer("num_batches_tracked", scalar(0).to(DType::Int64));
  }
}

template <int least_rank, int most_rank>
Tensor normalise(Layer& layer, const Tensor& x) {
  require(x.ndim() >= least_rank && x.ndim() <= most_rank, "batch_norm", "expected shape ",
          most_rank == 4 ? "(N, C, H, W)" : "(N, C) or (N, C, L)", ", got ", dims_of(x));
  const Tensor mean = layer.find_tensor("running_mean");
  Tensor result = batch_norm(x, mean, layer.find_tensor("running_var"), layer.find_tensor("weight"),
                             layer.find_tensor("bias"), layer.learns_statistics() || !mean.defined(),
                             layer.real_setting("momentum"), layer.real_setting("eps"));
  if (Tensor count = layer.find_tensor("num_batches_tracked"); count.defined() && layer.learns_statistics())
    count.copy_(count + 1);
  return result;
}

template <Tensor (*function)(const Tensor&)>
Tensor plain(Layer& /*layer*/, const Tensor& x) {
  return function(x);
}

}  // namespace

ModuleList::ModuleList(const std::vector<ModulePtr>& modules) {
  for (size_t i = 0; i < modules.size(); ++i) add_module(std::to_string(i), modules[i]);
}

void ModuleList::append(ModulePtr module) { add_module(std::to_string(size()), std::move(module)); }
std::size_t ModuleList::size() const { return named_children().size(); }
Module& ModuleList::operator[](std::size_t index) const { return *get_submodule(std::to_string(index)); }

Tensors Sequential::forward_all(const Tensors& inputs) {
  Tensors values = inputs;
  for (const auto& [name, module] : named_children()) values = module->call(values);
  return values;
}

Conv2d::Conv2d(Index in_channels, Index out_channels, Pair kernel_size, Pair stride, Padding padding, Pair dilation,
               Index groups, bool bias, const std::string& padding_mode)
    : Layer({{"in_channels", in_channels},
             {"out_channels", out_channels},
             {"kernel_size", pair_setting(kernel_size)},
             {"stride", pair_setting(stride)},
             {"padding", padding_setting(padding)},
             {"dilation", pair_setting(dilation)},
             {"groups", groups},
             {"bias", bias},
             {"padding_mode", padding_mode}},
            [=](Layer& layer, const Tensor& x) {
              const bool zeros = padding_mode == "zeros";
              const Shape amounts{padding.before.width, padding.after.width, padding.before.height,
                                  padding.after.height};
              return conv2d(zeros ? x : pad(x, amounts, padding_mode), layer.find_tensor("weight"),
                            layer.find_tensor("bias"), stride, zeros ? padding : 0, dilation, groups);
            }) {
  check_channels("Conv2d", in_channels, out_channels, groups);
  check_window("Conv2d", kernel_size, stride, padding.before, dilation);
  require(padding_mode == "zeros" || padding_mode == "reflect" || padding_mode == "replicate", "Conv2d",
          "padding_mode must be 'zeros', 'reflect' or 'replicate', got '", padding_mode, "'");
  add_weights(*this, {out_channels, in_channels / groups, kernel_size.height, kernel_size.width},
              bias ? out_channels : 0);
}

ConvTranspose2d::ConvTranspose2d(Index in_channels, Index out_channels, Pair kernel_size, Pair stride, Pair padding,
                                 Pair output_padding, Index groups, bool bias, Pair dilation)
    : Layer({{"in_channels", in_channels},
             {"out_channels", out_channels},
             {"kernel_size", pair_setting(kernel_size)},
             {"stride", pair_setting(stride)},
             {"padding", pair_setting(padding)},
             {"output_padding", pair_setting(output_padding)},
             {"groups", groups},
             {"bias", bias},
             {"dilation", pair_setting(dilation)}},
            [=](Layer& layer, const Tensor& x) {
              return conv_transpose2d(x, layer.find_tensor("weight"), layer.find_tensor("bias"), stride, padding,
                                      output_padding, groups, dilation);
            }) {
  check_channels("ConvTranspose2d", in_channels, out_channels, groups);
  check_window("ConvTranspose2d", kernel_size, stride, padding, dilation);
  add_weights(*this, {in_channels, out_channels / groups, kernel_size.height, kernel_size.width},
              bias ? out_channels : 0);
}

Upsample::Upsample(std::optional<Pair> size, const std::vector<double>& scale_factor, const std::string& mode,
                   bool align_corners)
    : Layer(upsample_settings(size, scale_factor, mode, align_corners),
            [=](Layer&, const Tensor& x) { return interpolate(x, size, scale_factor, mode, align_corners); }) {}

PixelShuffle::PixelShuffle(Index upscale_factor)
    : Layer({{"upscale_factor", upscale_factor}},
            [=](Layer&, const Tensor& x) { return pixel_shuffle(x, upscale_factor); }) {}

Linear::Linear(Index in_features, Index out_features, bool bias)
    : Layer({{"in_features", in_features}, {"out_features", out_features}, {"bias", bias}},
            [](Layer& layer, const Tensor& x) {
              return linear(x, layer.find_tensor("weight"), layer.find_tensor("bias"));
            }) {
  require_at_least("Linear", "in_features", in_features);
  require_at_least("Linear", "out_features", out_features);
  add_weights(*this, {out_features, in_features}, bias ? out_features : 0);
}

BatchNorm1d::BatchNorm1d(Index num_features, double eps, double momentum, bool affine, bool track_running_stats)
    : Layer(batch_norm_settings(num_features, eps, momentum, affine, track_running_stats), normalise<2, 3>) {
  add_batch_norm_state(*this, num_features, affine, track_running_stats);
}

BatchNorm2d::BatchNorm2d(Index num_features, double eps, double momentum, bool affine, bool track_running_stats)
    : Layer(batch_norm_settings(num_features, eps, momentum, affine, track_running_stats), normalise<4, 4>) {
  add_batch_norm_state(*this, num_features, affine, track_running_stats);
}

MaxPool2d::MaxPool2d(Pair kernel_size, std::optional<Pair> stride, Pair padding, Pair dilation, bool ceil_mode)
    : Layer({{"kernel_size", pair_setting(kernel_size)},
             {"stride", pair_setting(stride.value_or(kernel_size))},
             {"padding", pair_setting(padding)},
             {"dilation", pair_setting(dilation)},
             {"ceil_mode", ceil_mode}},
            [=](Layer&, const Tensor& x) { return max_pool2d(x, kernel_size, stride, padding, dilation, ceil_mode); }) {
  check_window("MaxPool2d", kernel_size, stride.value_or(1), padding, dilation);
}

AvgPool2d::AvgPool2d(Pair kernel_size, std::optional<Pair> stride, Pair padding, bool ceil_mode, bool count_include_pad)
    : Layer({{"kernel_size", pair_setting(kernel_size)},
             {"stride", pair_setting(stride.value_or(kernel_size))},
             {"padding", pair_setting(padding)},
             {"ceil_mode", ceil_mode},
             {"count_include_pad", count_include_pad}},
            [=](Layer&, const Tensor& x) {
              return avg_pool2d(x, kernel_size, stride, padding, ceil_mode, count_include_pad);
            }) {
  check_window("AvgPool2d", kernel_size, stride.value_or(1), padding);
}

AdaptiveAvgPool2d::AdaptiveAvgPool2d(Pair output_size)
    : Layer({{"output_size", pair_setting(output_size)}},
            [=](Layer&, const Tensor& x) { return adaptive_avg_pool2d(x, output_size); }) {
  require_pair("AdaptiveAvgPool2d", "output_size", output_size);
}

Flatten::Flatten(int start_dim, int end_dim)
    : Layer({{"start_dim", Index{start_dim}}, {"end_dim", Index{end_dim}}},
            [=](Layer&, const Tensor& x) { return flatten(x, start_dim, end_dim); }) {}

Dropout::Dropout(double p)
    : Layer({{"p", p}},
            [](Layer& layer, const Tensor& x) { return dropout(x, layer.real_setting("p"), layer.training()); }) {
  check_share("Dropout", "p", p);
}

LeakyReLU::LeakyReLU(double negative_slope)
    : Layer({{"negative_slope", negative_slope}},
            [](Layer& layer, const Tensor& x) { return leaky_relu(x, layer.real_setting("negative_slope")); }) {}

GELU::GELU(const std::string& approximate)
    : Layer({{"approximate", approximate}}, [=](Layer&, const Tensor& x) { return gelu(x, approximate); }) {}

Softmax::Softmax(int dim) : Layer({{"dim", Index{dim}}}, [=](Layer&, const Tensor& x) { return softmax(x, dim); }) {}
Identity::Identity() : Layer({}, [](Layer&, const Tensor& x) { return x; }) {}
ReLU::ReLU() : Layer({}, plain<relu>) {}
Sigmoid::Sigmoid() : Layer({}, plain<sigmoid>) {}
Tanh::Tanh() : Layer({}, plain<tanh>) {}
SiLU::SiLU() : Layer({}, plain<silu>) {}

}  // namespace hubel::nn
