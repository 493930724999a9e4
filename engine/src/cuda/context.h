#pragma once

// The process's one GPU: its stream, its memory and its record of faults.

#include <cuda_runtime_api.h>

#include <mutex>
#include <span>

#include "core/memory.h"
#include "graph/faults.h"

namespace hubel::cuda {

/// Throws, naming what was being done.
void check(cudaError_t status, const char* action);

/// Gives this thread the GPU for as long as it lives. Everything below needs one, and they may nest.
class Session {
 public:
  Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

 private:
  std::unique_lock<std::recursive_mutex> lock_;
  int previous_device_ = 0;
};

/// False in a child of `fork`, where what the parent made on the GPU must be left alone.
bool is_usable();
/// All work is queued on this, in order. While a graph is being recorded, so is the work.
cudaStream_t stream();
bool has_tensor_cores();
/// For destructors: waits for the GPU, needs no session, and reports nothing.
void finish_quietly();

/// Where kernels report the first fault that they find.
Fault* fault_record();
/// Waits for the GPU, and throws the recorded fault if there is one.
void check_faults();

class Event {
 public:
  explicit Event(bool timed = false);
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  void record() const;
  /// Returns at once if it was never recorded.
  void wait() const;
  /// Makes what `later` gets from now on follow what `earlier` has.
  void order(cudaStream_t earlier, cudaStream_t later) const;
  float milliseconds_since(const Event& start) const;

 private:
  cudaEvent_t event_ = nullptr;
};

/// Host memory that the GPU can copy to and from while the host goes on.
class Pinned {
 public:
  explicit Pinned(Index bytes);
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
  ~Pinned();

  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(data_);
  }

 private:
  void* data_ = nullptr;
};

/// A copy of some values on the GPU.
template <class T>
class Table {
 public:
  Table() = default;
  explicit Table(std::span<const T> values) {
    if (values.empty()) return;
    memory_ = Buffer(static_cast<Index>(values.size_bytes()), Device::Cuda);
    cuda_memory().upload(memory_.data(), values.data(), memory_.bytes());
  }
  /// Null if there are none.
  const T* data() const { return memory_.data<T>(); }

 private:
  Buffer memory_;
};

}  // namespace hubel::cuda
