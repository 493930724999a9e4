#pragma once

#include <cstdint>
#include <string>

#include "hubel/error.h"

namespace hubel {

/// How the processes of a data-parallel run reach each other, as over MPI or NCCL. Every rank gets
/// the same calls in the same order, from the thread that uses the trainer.
class HUBEL_API Collective {
 public:
  virtual ~Collective() = default;
  virtual int rank() = 0;
  virtual int size() = 0;
  /// Starts to replace the values by their sum over all ranks, which must have the same bits on each.
  /// They stay in place until `wait` returns or, after an error, for as long as the trainer lives.
  virtual void start_sum(float* values, std::int64_t count) = 0;
  /// Returns when all sums that `start_sum` began are done.
  virtual void wait() = 0;
  /// Gives every rank the bytes of rank `root`.
  virtual std::string broadcast(std::string bytes, int root) = 0;
  /// The sum for values on the GPU, which is the current one. It is queued on `stream`, a cudaStream_t, and needs no
  /// `wait`.
  virtual void queue_gpu_sum(float* /*values*/, std::int64_t /*count*/, void* /*stream*/) {
    throw Error(ErrorKind::Device, "Collective: training on a GPU needs queue_gpu_sum");
  }
};

}  // namespace hubel
