// Chooses each convolution's algorithm, by rule.

#include "cpu/convolution.h"

#include <cmath>

#include "core/settings.h"
#include "core/system.h"
#include "cpu/fields.h"
#include "cpu/multiplier.h"
#include "cpu/winograd_cells.h"
#include "hubel/runtime.h"

namespace hubel::cpu {
namespace {

bool is_depthwise(const SlidingShape& layer) {
  return layer.groups == layer.in_channels && layer.groups == layer.out_channels;
}

// Algorithms differ in what their vectors run along, and so in the lanes that they waste.
// Each cost is in cycles for one output pixel of the layer.

double vectors(Index count) { return static_cast<double>(ceil_div(count, routines().lanes)); }
constexpr double impossible = std::numeric_limits<double>::infinity();

/// An input gradient has more positions than the layer has outputs.
double overhang(const SlidingShape& layer, const Pass& pass) {
  return static_cast<double>(pass.rows.positions() * pass.columns.positions()) /
         static_cast<double>(layer.rows.output * layer.columns.output);
}

double direct_cost(const SlidingShape& layer, const Pass& pass) {
  return overhang(layer, pass) * static_cast<double>(pass.taps * pass.in_channels) *
         std::max(0.5 * vectors(pass.out_channels), 0.7);
}

double patch_cost(const SlidingShape& layer, const Pass& pass) {
  constexpr Index largest_image = 1 << 19;
  const Index image = layer.rows.input * layer.columns.input * round_up(layer.in_channels, most_lanes);
  if (pass.backward && (layer.batch < get_num_threads() || image > largest_image)) return impossible;
  const auto maps = static_cast<double>(layer.out_channels);
  const double patch = vectors(pass.taps * layer.in_channels);
  return 0.6 * maps * patch +
         (pass.backward ? 2 * static_cast<double>(pass.taps) * vectors(layer.in_channels) : 3 * patch + maps + 8);
}

double planar_cost(const SlidingShape& layer, const Pass& pass) {
  constexpr Index most_channels = 256;
  if (layer.rows.stride != 1 || layer.columns.stride != 1 || pass.in_channels + pass.out_channels > most_channels)
    return impossible;
  const Index width = std::min<Index>(pass.columns.output, 128);
  const Index height = pass.rows.output;
  const double waste =
      static_cast<double>(pass.columns.reach(width) * pass.rows.reach(height)) / static_cast<double>(width * height);
  const auto maps = static_cast<double>(pass.out_channels);
  const double products = static_cast<double>(pass.taps * pass.in_channels) * std::max(0.55 * maps, 1.5) /
                          static_cast<double>(routines().lanes);
  return overhang(layer, pass) * waste * (products + 0.7 * (maps + static_cast<double>(pass.in_channels)));
}

/// Along one axis of a tile, in all its phases. An odd kernel's shorter phase needs one point less.
double multiplied_points(const Pass& pass, const WinogradRule& rule) {
  const SlidingAxis& axis = pass.layer.rows;
  return static_cast<double>(axis.stride * (rule.tile + rule.kernel - 1) - axis.kernel % axis.stride);
}

/// In cycles for the whole layer, with factors fitted to timings of drawn layers. Without a rule, this is direct
/// convolution on the same terms.
double winograd_cost(const Pass& pass, std::optional<int> rule, bool sums_weights, bool packs_once) {
  const SlidingShape& layer = pass.layer;
  auto tiles = static_cast<double>(pass.batch * pass.rows.positions() * pass.columns.positions());
  auto points = static_cast<double>(layer.rows.kernel);
  auto inputs = static_cast<double>(pass.batch * pass.rows.input * pass.columns.input);
  auto outputs = static_cast<double>(pass.batch * pass.rows.output * pass.columns.output);
  if (rule) {
    const Cells cells(pass, *rule);
    tiles = static_cast<double>(cells.count() * cells.tiles);
    points = multiplied_points(pass, cells.rule);
    inputs = tiles * static_cast<double>(cells.planes * cells.in.phases);
    outputs = tiles * static_cast<double>(cells.planes * cells.out.phases);
  }
  const double moves = (inputs * vectors(pass.in_channels) + outputs * vectors(pass.out_channels)) * (rule ? 9.5 : 7) *
                       (packs_once ? 0.7 : 1);
  const bool along_inputs = sums_weights && rule;
  const double weights = points * points * static_cast<double>(along_inputs ? pass.out_channels : pass.in_channels) *
                         std::max(vectors((along_inputs ? pass.in_channels : pass.out_channels) / pass.groups), 1.3);
  const double bytes = weights * static_cast<double>(routines().lanes) * sizeof(float);
  // Transformed weights are read again for each block, from the third cache or from memory.
  const double caches = bytes / static_cast<double>(system::level2_cache_bytes());
  const double products = tiles * weights * (!rule ? 0.54 : caches < 0.5 ? 0.45 : caches < 12 ? 0.53 : 0.62);
  const bool stays_near = sums_weights || (rule && !winograd_packs_ahead(pass, *rule));
  if (!packs_once) return products + moves + bytes * (stays_near ? 0.1 : 0.18);
  // A model's weights come from beyond the second cache at about 6 bytes a cycle, while the products run.
  return std::max(products, bytes / 6) + 0.5 * std::min(products, bytes / 6) + moves;
}

/// Errors grow with the root of the length of a sum. This bound keeps them below 1e-5.
bool is_accurate(const Pass& pass, const WinogradRule& rule, bool sums_weights) {
  const SlidingShape& layer = pass.layer;
  const Index terms = sums_weights ? pass.batch * layer.rows.output * layer.columns.output /
                                         (Index{rule.tile} * rule.tile * winograd_summed_tiles)
                                   : pass.in_channels / pass.groups * pass.rows.step * pass.columns.step;
  return rule.error * std::sqrt(terms) <= 1000;
}

/// The fastest of Winograd's rules, if it costs less than `share` of direct convolution.
std::optional<int> winograd_rule(const Job& job, const Pass& pass, bool sums_weights, double share) {
  const int kernel = Cells::kernel_for(pass.layer);
  const bool is_forced = conv_algorithm() == ConvAlgorithm::Winograd;
  const Index depth = pass.in_channels / pass.groups;
  const bool is_wide = depth >= 3 && depth * pass.taps > 27 && pass.out_channels >= 8 * pass.groups;
  if (kernel < 2 || conv_algorithm() == ConvAlgorithm::Direct || !(is_forced || is_wide)) return {};
  double least = is_forced ? impossible : share * winograd_cost(pass, {}, sums_weights, job.constant_sources);
  std::optional<int> best;
  for (int number = 0; number < winograd_rule_count; ++number) {
    if (winograd_rules[number].kernel != kernel || !is_accurate(pass, winograd_rules[number], sums_weights)) continue;
    const double cost = winograd_cost(pass, number, sums_weights, job.constant_sources);
    if (cost >= least) continue;
    least = cost;
    best = number;
  }
  return best;
}

enum class Algorithm : std::uint8_t { Direct, Winograd, Depthwise, Filters, Patches, Planar };
struct Choice {
  Algorithm algorithm;
  int rule = 0;
};

Choice choose(const Job& job, const SlidingShape& layer, const Pass& pass, bool sums_weights) {
  if (FieldSource::is_dynamic(job)) return {Algorithm::Patches};
  if (is_depthwise(layer)) return {is_common_filter(layer) ? Algorithm::Filters : Algorithm::Depthwise};
  const double direct = direct_cost(layer, pass);
  const double patches = layer.groups == 1 ? patch_cost(layer, pass) : impossible;
  const double planar = layer.groups == 1 ? planar_cost(layer, pass) : impossible;
  if (const auto rule = winograd_rule(job, pass, sums_weights, std::min({direct, patches, planar}) / direct))
    return {Algorithm::Winograd, *rule};
  if (0.9 * direct < std::min(patches, planar)) return {Algorithm::Direct};
  return {patches < planar ? Algorithm::Patches : Algorithm::Planar};
}

const Dims& input_dims(const Job& job, size_t input) { return job.graph->dims(job.anchor->inputs[input]); }
const Dims& output_dims(const Job& job) { return job.graph->dims(job.anchor->outputs[0]); }

SlidingShape layer_of_input_grad(const Job& job) {
  return convolution_shape(output_dims(job), input_dims(job, 1), input_dims(job, 0), job.anchor->ints);
}

KernelPointer labelled(KernelPointer kernel, const char* algorithm, const Pass& pass) {
  kernel->algorithm = algorithm;
  kernel->flops = 2 * pass.multiplications;
  return kernel;
}

KernelPointer labelled(KernelPointer kernel, const WinogradRule& rule, const Pass& pass) {
  static constexpr std::array names{"winograd 2x2", "winograd 3x3", "winograd 4x4",
                                    "winograd 5x5", "winograd 6x6", "winograd 7x7"};
  kernel->saving = std::pow(static_cast<double>(rule.tile * pass.layer.rows.kernel) / multiplied_points(pass, rule), 2);
  return labelled(std::move(kernel), names[rule.tile - 2], pass);
}

KernelPointer convolve(const Job& job, const SlidingShape& layer, bool backward) {
  const Pass pass(layer, backward);
  switch (const auto [algorithm, rule] = choose(job, layer, pass, false); algorithm) {
    case Algorithm::Depthwise: return labelled(depthwise_convolution(job, pass, false), "depthwise", pass);
    case Algorithm::Filters: return labelled(filter_convolution(job, pass), "depthwise", pass);
    case Algorithm::Winograd: return labelled(winograd_convolution(job, pass, rule), winograd_rules[rule], pass);
    case Algorithm::Patches:
      return labelled((backward ? patch_input_grad : patch_convolution)(job, layer), "patches", pass);
    case Algorithm::Planar: return labelled(planar_convolution(job, pass), "planar", pass);
    default: return labelled(direct_convolution(job, pass), "direct", pass);
  }
}

}  // namespace

KernelPointer prepare_convolution(const Job& job) {
  return convolve(job, convolution_shape(input_dims(job, 0), input_dims(job, 1), output_dims(job), job.anchor->ints),
                  false);
}

KernelPointer prepare_convolution_input_grad(const Job& job) {
  KernelPointer kernel = convolve(job, layer_of_input_grad(job), true);
  if (job.companion != nullptr) kernel->flops *= 2;
  return kernel;
}

bool joins_gradients(const Job& job, bool computes_dy) {
  const SlidingShape layer = layer_of_input_grad(job);
  const Pass pass(layer, true);
  switch (const auto [algorithm, rule] = choose(job, layer, pass, false); algorithm) {
    case Algorithm::Filters: return true;
    case Algorithm::Direct: return direct_joins_gradients(pass);
    case Algorithm::Winograd:
      return computes_dy && winograd_joins_gradients(pass, rule) && is_accurate(pass, winograd_rules[rule], true);
    default: return false;
  }
}

KernelPointer prepare_convolution_weight_grad(const Job& job) {
  const SlidingShape layer =
      convolution_shape(input_dims(job, 0), output_dims(job), input_dims(job, 1), job.anchor->ints);
  const Pass pass(layer, false);
  switch (const auto [algorithm, rule] = choose(job, layer, pass, true); algorithm) {
    case Algorithm::Depthwise: return labelled(depthwise_weight_grad(job, pass, false), "depthwise", pass);
    case Algorithm::Filters: return labelled(filter_weight_grad(job, layer), "depthwise", pass);
    case Algorithm::Winograd: return labelled(winograd_weight_grad(job, pass, rule), winograd_rules[rule], pass);
    case Algorithm::Patches: return labelled(patch_weight_grad(job, layer), "patches", pass);
    case Algorithm::Planar: return labelled(planar_weight_grad(job, pass), "planar", pass);
    default: return labelled(direct_weight_grad(job, pass), "direct", pass);
  }
}

KernelPointer prepare_perceptron(const Job& job) {
  const SlidingShape layer =
      perceptron_shape(input_dims(job, 0), input_dims(job, 1), output_dims(job), job.anchor->ints);
  return depthwise_convolution(job, Pass(layer, false), true);
}

KernelPointer prepare_perceptron_input_grad(const Job& job) {
  const SlidingShape layer =
      perceptron_shape(output_dims(job), input_dims(job, 1), input_dims(job, 0), job.anchor->ints);
  return depthwise_convolution(job, Pass(layer, true), true);
}

KernelPointer prepare_perceptron_weight_grad(const Job& job) {
  const SlidingShape layer =
      perceptron_shape(input_dims(job, 0), output_dims(job), input_dims(job, 1), job.anchor->ints);
  return depthwise_weight_grad(job, Pass(layer, false), true);
}

void pack_tap(const Routines& simd, const Pass& pass, const float* weights, Index group, Index tap, Range in, Range out,
              float* to, Index to_stride) {
  // Weights are stored as [the layer's output][tap][the layer's input within its group].
  const Index layer_in = (pass.backward ? pass.out_channels : pass.in_channels) / pass.groups;
  const Index layer_out = (pass.backward ? pass.in_channels : pass.out_channels) / pass.groups;
  const Index in_stride = pass.backward ? pass.taps * layer_in : 1;
  const Index out_stride = pass.backward ? 1 : pass.taps * layer_in;
  const float* const first = weights + (group * layer_out * pass.taps + tap) * layer_in;
  pack_matrix(simd, to, to_stride, first + in.begin * in_stride + out.begin * out_stride, in_stride, out_stride,
              in.size(), out.size());
}

}  // namespace hubel::cpu
