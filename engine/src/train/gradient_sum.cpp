#include "train/gradient_sum.h"

#include "core/tensor_impl.h"
#include "hubel/ops.h"

namespace hubel {
namespace {

constexpr Index most_buckets = 8;
constexpr Index least_bucket_floats = 64 << 10;
constexpr Index float_bytes = sizeof(float);

const float* floats_of(const Tensor& x) { return static_cast<const float*>(raw_data(x)); }

}  // namespace

void GradientSum::begin(const Commit& commit, Device device) {
  device_ = device;
  statistics_ = loss_ = weight_ = {};
  Index all = 0;
  for (const Update& update : commit.updates) all += update.count;
  const Index enough = std::max(all / most_buckets, least_bucket_floats);
  buckets_.clear();
  for (Index i = 0, filled = enough; i < std::ssize(commit.updates); filled += commit.updates[i++].count) {
    if (filled >= enough) {
      buckets_.push_back({{i, i}});
      filled = 0;
    }
    ++buckets_.back().updates.end;
  }
}

void GradientSum::collect(Tensor& total, const std::vector<Piece>& pieces, double factor, bool last) const {
  Index floats = 0;
  for (const Piece& piece : pieces) floats += piece.floats;
  if (floats == 0) return;
  Tensor part = uninitialised({DType::Float32, {floats}}, device_);
  auto* to = static_cast<float*>(raw_mutable_data(part));
  for (const Piece& piece : pieces)
    copy_bytes(std::exchange(to, to + piece.floats), device_, piece.from, device_, piece.floats * float_bytes);
  if (factor != 1) part = part * factor;
  total = total.defined() ? total + part : part;
  if (last) ranks_.start_sum(total);
}

void GradientSum::add(const Plan& plan, Workspace& workspace, const Commit& commit, double share, bool last) {
  const double counts = share > 0 ? 1 : 0;
  Index done = 0;
  const auto run_up_to = [&](Index end) {
    if (end > done) plan.run(workspace, {std::exchange(done, end), end});
  };
  if (!last || ranks_.size() == 1) run_up_to(plan.task_count());
  std::vector<Piece> pieces;
  for (Bucket& bucket : buckets_) {
    Index needed = 0;
    for (Index i = bucket.updates.begin; i < bucket.updates.end; ++i) {
      needed = std::max(needed, plan.tasks_for(Gradients + i));
      pieces.push_back({plan.output_address(workspace, Gradients + i), commit.updates[i].count});
    }
    run_up_to(needed);
    collect(bucket.total, std::exchange(pieces, {}), counts, last);
  }
  run_up_to(plan.task_count());
  for (const Commit::Statistic& statistic : commit.statistics) {
    if (statistic.is_float) pieces.push_back({statistic.from, statistic.bytes / float_bytes});
  }
  collect(statistics_, pieces, share, last);
  collect(loss_, {{plan.output_address(workspace, Loss), 1}}, counts, last);
  collect(weight_, {{plan.output_address(workspace, Weight), 1}}, counts, last);
}

void GradientSum::finish(Commit& commit, bool is_mean) {
  ranks_.finish_sums(device_);
  if (is_mean) {
    const Tensor divisor = where(weight_, weight_, 1);
    loss_ = loss_ / divisor;
    for (Bucket& bucket : buckets_) bucket.total = bucket.total / divisor;
  }
  for (const Bucket& bucket : buckets_) {
    const float* next = floats_of(bucket.total);
    for (Update& update : std::span(commit.updates).subspan(bucket.updates.begin, bucket.updates.size()))
      update.gradient = std::exchange(next, next + update.count);
  }
  Index offset = 0;
  for (Commit::Statistic& statistic : commit.statistics) {
    if (statistic.is_float)
      statistic.from = floats_of(statistics_) + std::exchange(offset, offset + statistic.bytes / float_bytes);
  }
  commit.loss = floats_of(loss_);
  commit.weight = floats_of(weight_);
}

}  // namespace hubel
