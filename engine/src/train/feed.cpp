#include "train/feed.h"

#include <map>
#include <numeric>

#include "core/archive.h"
#include "core/copy.h"
#include "core/tensor_impl.h"
#include "hubel/trainer.h"
#include "train/batches.h"

namespace hubel {
namespace {

Portion own_places(Index count, Index usual_count, const Ranks& ranks, bool pairs) {
  const Index unit = pairs ? 2 : 1;
  // Batch norm cannot train on a single sample, so a short last batch goes to fewer ranks.
  const Index least = pairs || usual_count >= 2 * ranks.size() ? 2 : 1;
  const Index parts = std::clamp<Index>(count / least, 1, ranks.size());
  const Index part = ranks.rank() < parts ? ranks.rank() : 0;
  const Range units = share(count / unit, parts, part);
  return {{}, {}, {}, {units.begin * unit, part + 1 == parts ? count : units.end * unit}, count, ranks.rank() < parts};
}

}  // namespace

Dims sample_order(Index count, std::optional<RandomKey> key) {
  Dims order(count);
  std::iota(order.begin(), order.end(), 0);
  for (Index i = count - 1; key && i > 0; --i) std::swap(order[i], order[(*key)[i].below(i + 1)]);
  return order;
}

Dims balanced_order(const Tensor& labels, RandomKey key) {
  require(labels.defined(), "Trainer", "balanced batches need the labels in advance, and this data does not give them");
  require(labels.ndim() == 1 && labels.dtype() != DType::Float32, "Trainer",
          "balanced batches need one integer label for each sample, got ", to_string(labels.dtype()), " in shape ",
          dims_of(labels));
  const Index count = dims_of(labels)[0];
  std::map<Index, Dims> classes;
  const Tensor values = snapshot(labels, Device::Cpu);
  with_type(labels.dtype(), [&]<class T>(T) {
    for (Index i = 0; i < count; ++i) classes[static_cast<Index>(data_of<T>(values)[i])].push_back(i);
  });
  Dims order(count);
  // Shuffled, so that the last, short round favours no class.
  const Dims turns = sample_order(std::ssize(classes), key[0]);
  auto turn = turns.begin();
  for (const auto& [label, members] : classes) {
    Dims shuffled;
    for (Index at = *turn++; at < count; at += std::ssize(classes)) {
      if (shuffled.empty()) shuffled = sample_order(std::ssize(members), key[at + 1]);
      order[at] = members[shuffled.back()];
      shuffled.pop_back();
    }
  }
  return order;
}

Feed::Feed(Data data, Index batch_size, const Ranks& ranks, bool pairs)
    : data_(std::move(data)), ranks_(ranks), pairs_(pairs), batch_size_(batch_size) {
  const std::optional<Index> size = data_.stream != nullptr ? data_.stream->size() : sample_count(data_);
  require(size.value_or(1) > 0, "Trainer", "the data set has no samples");
  samples_ = size.value_or(0);
  if (size) batches_ = Trainer::batches_per_epoch(samples_, batch_size);
}

Tensor Feed::labels() const {
  if (data_.stream == nullptr) return data_.targets;
  const Tensor labels = data_.stream->labels();
  require(!labels.defined() || type_of(labels).elements() == samples_, "Stream", "expected a label for each of its ",
          samples_, " samples");
  return labels;
}

std::string Feed::identity() const {
  if (data_.stream != nullptr) return data_.stream->identity();
  return text(dims_of(data_.inputs), " with checksum ", checksum_of({data_.inputs, data_.targets}));
}

Portion Feed::portion_of(const Dataset& batch, const Ranks& ranks, bool pairs, Index largest_batch) {
  const Index count = sample_count(batch, 0);
  Portion portion = own_places(count, std::max(count, largest_batch), ranks, pairs);
  portion.data = batch;
  portion.rows.resize(portion.places.size());
  std::iota(portion.rows.begin(), portion.rows.end(), portion.places.begin);
  return portion;
}

Portion Feed::listed_portion(Index batch) const {
  const Index first = batch * batch_size_;
  Portion portion = own_places(batch + 1 == batches_ ? samples_ - first : batch_size_, batch_size_, ranks_, pairs_);
  portion.numbers.assign(order_.begin() + first + portion.places.begin, order_.begin() + first + portion.places.end);
  return portion;
}

void Feed::begin(Dims order, Index skipped) {
  order_ = std::move(order);
  next_batch_ = batches_ > 0 ? std::min(skipped, batches_) : 0;
  if (data_.stream == nullptr) return;
  Dims samples;
  Dims ends;
  for (Index batch = next_batch_; batch < batches_; ++batch) {
    const Dims own = listed_portion(batch).numbers;
    samples.insert(samples.end(), own.begin(), own.end());
    ends.push_back(std::ssize(samples));
  }
  data_.stream->begin(samples, ends);
  while (batches_ == 0 && next_batch_ < skipped && next()) {
  }
}

std::optional<Portion> Feed::next() {
  if (batches_ == 0) {
    const std::optional<Dataset> batch = data_.stream->next();
    require(batch || next_batch_ > 0, "Trainer",
            "the data gave no batch; an iterator or a generator is used up after one pass");
    if (!batch) return {};
    ++next_batch_;
    largest_batch_ = std::max(largest_batch_, sample_count(*batch));
    return portion_of(*batch, ranks_, pairs_, largest_batch_);
  }
  if (next_batch_ == batches_) return {};
  Portion portion = listed_portion(next_batch_++);
  if (data_.stream == nullptr) {
    portion.data = data_;
    portion.rows = portion.numbers;
    return portion;
  }
  const std::optional<Dataset> batch = data_.stream->next();
  if (!batch || sample_count(*batch) != portion.places.size())
    fail("Stream", "expected a batch of ", portion.places.size(), " samples, got ", batch ? sample_count(*batch) : 0);
  portion.data = *batch;
  portion.rows = sample_order(portion.places.size());
  return portion;
}

void Feed::replay_pass() {
  if (batches_ == 0) begin({}, std::numeric_limits<Index>::max());
}

}  // namespace hubel
