// The CPU back end: which kernel runs each primitive.

#include <unordered_map>

#include "core/settings.h"
#include "cpu/kernel.h"

namespace hubel {
namespace cpu {
namespace {

struct Entry {
  KernelPointer (*prepare)(const Job&);
  Fusion fusion = {};
};

template <Pooling kind, bool adaptive = false>
KernelPointer pooling(const Job& job) {
  return prepare_pooling(job, kind, adaptive);
}

const Entry* find_entry(const Op& op) {
  constexpr Fusion first_and_output{0b01, true};
  constexpr Fusion both_inputs{0b11, false};
  static const std::unordered_map<std::string_view, Entry> entries{
      {"product", {prepare_product, {0, true}}},
      {"convolve", {prepare_convolution, first_and_output}},
      {"convolve_input_grad", {prepare_convolution_input_grad, first_and_output}},
      {"convolve_weight_grad", {prepare_convolution_weight_grad, both_inputs}},
      {"perceptron", {prepare_perceptron, first_and_output}},
      {"perceptron_input_grad", {prepare_perceptron_input_grad, first_and_output}},
      {"perceptron_weight_grad", {prepare_perceptron_weight_grad, both_inputs}},
      {"max_pool2d", {pooling<Pooling::Max>, first_and_output}},
      {"max_pool2d_grad", {pooling<Pooling::MaxGradient>, {0b11, true}}},
      {"avg_pool2d", {pooling<Pooling::Average>, first_and_output}},
      {"avg_pool2d_grad", {pooling<Pooling::AverageGradient>, first_and_output}},
      {"adaptive_avg_pool2d", {pooling<Pooling::Average, true>, first_and_output}},
      {"adaptive_avg_pool2d_grad", {pooling<Pooling::AverageGradient, true>, first_and_output}},
      {"reduce_sum", {prepare_sum}},
      {"reduce_max", {prepare_max}},
      {"reduce_argmax", {prepare_argmax}},
      {"class_loss", {prepare_class_loss}},
      {"class_loss_grad", {prepare_class_loss_grad}},
      {"cast", {prepare_cast}},
      {"relayout", {prepare_moves}},
      {"permute", {prepare_moves}},
      {"window", {prepare_moves}},
      {"embed", {prepare_embed}},
      {"cat", {prepare_cat}},
      {"pixel_shuffle", {prepare_moves}},
      {"pixel_unshuffle", {prepare_moves}},
      {"windows", {prepare_moves}},
      {"windows_grad", {prepare_windows_grad}},
      {"take_rows", {prepare_take_rows}},
      {"take_samples", {prepare_take_rows}},
      {"add_rows", {prepare_add_rows}},
      {"resize", {prepare_resize, {0, true}}},
      {"resize_grad", {prepare_resize_grad, {0, true}}},
      {"random_key", {prepare_random_key}},
      {"noise", {prepare_noise}},
  };
  const auto found = entries.find(op.name);
  return found == entries.end() ? nullptr : &found->second;
}

class CpuBackend final : public Backend {
 public:
  Fusion fusion(const Op& op) const override {
    const Entry* const entry = find_entry(op);
    return entry != nullptr ? entry->fusion : Fusion{};
  }

  KernelPointer prepare(const Job& job) const override {
    if (job.anchor == nullptr) return prepare_formulas(job);
    const Entry* const entry = find_entry(*job.anchor->op);
    if (entry == nullptr) fail<ErrorKind::Device>(job.anchor->op->name, "the CPU has no kernel for this operation");
    return entry->prepare(job);
  }

  FusionLimits fusion_limits() const override { return {}; }
  bool joins_gradients(const Job& job, bool computes_dy) const override {
    return cpu::joins_gradients(job, computes_dy);
  }
  void run(const Kernel& kernel, Buffers buffers, void* workspace) const override { kernel.run(buffers, workspace); }
  std::unique_ptr<Queue> make_queue() const override { return cpu::make_queue(); }
  void vary(const VariedBatch& batch) const override { cpu::vary(batch); }
};

}  // namespace

const Routines& routines() {
#if defined(__x86_64__)
  if (instruction_set() == InstructionSet::Avx512) return avx512_routines;
  if (instruction_set() == InstructionSet::Avx2) return avx2_routines;
#endif
  return baseline_routines;
}

}  // namespace cpu

const Backend& cpu_backend() {
  static const cpu::CpuBackend backend;
  return backend;
}

}  // namespace hubel
