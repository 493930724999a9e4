#pragma once

#include "core/random.h"
#include "core/threads.h"
#include "hubel/data.h"
#include "train/ranks.h"

namespace hubel {

/// An epoch's samples: in order, or shuffled by a key.
Dims sample_order(Index count, std::optional<RandomKey> key = {});
/// As many samples, with the classes taking turns. A class that runs out is shuffled again.
Dims balanced_order(const Tensor& labels, RandomKey key);

/// One rank's part of a batch, before augmentation.
struct Portion {
  Dataset data;
  /// Its samples: as rows of `data`, by their numbers in the data set if they have any, and as places in the batch.
  Dims rows, numbers;
  Range places;
  Index batch_samples = 0;
  /// A batch may be too small to give each rank a part. The others repeat rank 0's, and it does not count.
  bool counts = true;

  double share_of(Index samples) const {
    return counts ? static_cast<double>(places.size()) / static_cast<double>(samples) : 0;
  }
};

/// Cuts data into batches, and those into the ranks' portions.
class Feed {
 public:
  /// With `pairs`, every portion starts at an even place.
  Feed(Data data, Index batch_size, const Ranks& ranks, bool pairs = false);

  /// Both are 0 for a stream that makes its own batches.
  Index samples() const { return samples_; }
  Index batches() const { return batches_; }
  Tensor labels() const;
  std::string identity() const;

  /// Starts a pass over the samples in this order, without its first `skipped` batches.
  void begin(Dims order, Index skipped = 0);
  /// Nothing at the end of the pass.
  std::optional<Portion> next();
  /// Reads one pass of a stream that makes its own batches, so that its random state moves on.
  void replay_pass();

  /// For a batch that a caller made.
  static Portion portion_of(const Dataset& batch, const Ranks& ranks, bool pairs, Index largest_batch = 0);

 private:
  Portion listed_portion(Index batch) const;

  Data data_;
  const Ranks& ranks_;
  bool pairs_;
  Index batch_size_, samples_, batches_ = 0, next_batch_ = 0, largest_batch_ = 0;
  Dims order_;
};

}  // namespace hubel
