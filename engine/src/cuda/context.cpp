#include "cuda/context.h"

#include <array>
#include <atomic>
#include <cstring>

#include "core/fail.h"
#include "core/system.h"
#include "cuda/libraries.h"

namespace hubel::cuda {
namespace {

std::atomic<bool> forked{false};
// Never destroyed, like the context: threads may free tensors while the process exits.
std::recursive_mutex& gate() {
  static auto* const mutex = new std::recursive_mutex;
  return *mutex;
}

[[noreturn]] void refuse(const std::string& reason) { throw Error(ErrorKind::Device, "cuda: " + reason); }

int count_devices() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return count;
  cudaGetLastError();
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (status == cudaErrorStubLibrary || (status == cudaErrorInsufficientDriver && driver == 0))
    refuse("found no NVIDIA driver; install version 580 or later, or use the device 'cpu'");
  if (status == cudaErrorInsufficientDriver) {
    refuse(text("the NVIDIA driver is for CUDA ", driver / 1000, ".", driver % 1000 / 10,
                ", and this build needs CUDA 13; install version 580 or later"));
  }
  if (status == cudaErrorNoDevice || status == cudaSuccess)
    refuse("the driver shows no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use the device 'cpu'");
  refuse(text("cannot start: ", cudaGetErrorString(status),
              "; check nvidia-smi, and do not fork a process that has used CUDA"));
}

class Context final : public DeviceMemory {
 public:
  explicit Context(int number) : index(number) {
    check(cudaGetDeviceProperties(&properties, index), "asking for the GPU's properties");
    if (properties.major * 10 + properties.minor < 75)
      refuse(text(properties.name, " is too old; CUDA 13 needs compute capability 7.5 (Turing) or later"));
    for (cudaStream_t* made : {&queue, &second_})
      check(cudaStreamCreateWithFlags(made, cudaStreamNonBlocking), "making a stream");
    // A pool of our own leaves the host program's default one as it is.
    cudaMemPoolProps kind{};
    kind.allocType = cudaMemAllocationTypePinned;
    kind.location.type = cudaMemLocationTypeDevice;
    kind.location.id = index;
    check(cudaMemPoolCreate(&pool_, &kind), "making a memory pool");
    std::uint64_t keep_all = UINT64_MAX;
    check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &keep_all), "making a memory pool");
    void* record = nullptr;
    check(cudaMallocFromPoolAsync(&record, sizeof(Fault), pool_, queue), "allocating");
    check(cudaMemsetAsync(record, 0, sizeof(Fault), queue), "clearing memory");
    fault = static_cast<Fault*>(record);
  }

  void* allocate(Index bytes) override {
    const Session session;
    void* address = nullptr;
    const auto attempt = [&] { return cudaMallocFromPoolAsync(&address, std::max<Index>(bytes, 1), pool_, queue); };
    cudaError_t status = attempt();
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      wait();
      check(cudaMemPoolTrimTo(pool_, 0), "freeing memory");
      status = attempt();
    }
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      fail<ErrorKind::Memory>("out of GPU memory", "cannot allocate ", bytes >> 20, " MiB, with ", free_bytes() >> 20,
                              " of ", properties.totalGlobalMem >> 20,
                              " MiB free; use a smaller batch, or the device 'cpu'");
    }
    check(status, "allocating");
    return address;
  }

  void release(void* address) noexcept override {
    if (!is_usable()) return;
    const std::lock_guard lock(gate());
    cudaFreeAsync(address, queue);
  }

  Index free_bytes() override {
    const Session session;
    size_t unclaimed = 0;
    size_t total = 0;
    std::uint64_t reserved = 0;
    std::uint64_t used = 0;
    check(cudaMemGetInfo(&unclaimed, &total), "asking for free memory");
    check(cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrReservedMemCurrent, &reserved), "asking for free memory");
    check(cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrUsedMemCurrent, &used), "asking for free memory");
    return static_cast<Index>(unclaimed + reserved - used);
  }

  // Through a ring of pinned segments. The host waits only if it comes round to one that is still unread.
  void upload(void* to, const void* from, Index bytes) override {
    const Session session;
    for (Index done = 0; done < bytes;) {
      const Index count = std::min(bytes - done, segment_bytes);
      if (filled_ + count > segment_bytes) {
        read_[segment_].record();
        segment_ = (segment_ + 1) % segments;
        filled_ = 0;
        read_[segment_].wait();
      }
      std::byte* const staged = ring_.data() + segment_ * segment_bytes + filled_;
      std::memcpy(staged, static_cast<const std::byte*>(from) + done, count);
      check(cudaMemcpyAsync(static_cast<std::byte*>(to) + done, staged, count, cudaMemcpyHostToDevice, queue),
            "copying to the GPU");
      filled_ += round_up(count, cache_line);
      done += count;
    }
  }

  void download(void* to, const void* from, Index bytes) override {
    const Session session;
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, queue), "copying from the GPU");
    wait();
  }

  void copy(void* to, const void* from, Index bytes) override {
    const Session session;
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, queue), "copying on the GPU");
  }

  void wait() override {
    const Session session;
    check(cudaStreamSynchronize(queue), "waiting for the GPU");
  }

  void branch(const std::function<void(void*)>& work) override {
    int previous = 0;
    {
      const Session session;
      crossing_.order(queue, second_);
    }
    // Outside a session: `work` may need a lock whose holder is waiting for the GPU's.
    check(cudaGetDevice(&previous), "choosing the GPU");
    check(cudaSetDevice(index), "choosing the GPU");
    work(second_);
    if (previous != index && previous != 0) cudaSetDevice(previous);
  }

  void join() override {
    const Session session;
    crossing_.order(second_, queue);
  }

  const int index;
  cudaDeviceProp properties{};
  cudaStream_t queue = nullptr;
  Fault* fault = nullptr;

 private:
  static constexpr Index segments = 8;
  static constexpr Index segment_bytes = 4 << 20;

  cudaStream_t second_ = nullptr;
  Event crossing_;
  cudaMemPool_t pool_ = nullptr;
  Pinned ring_{segments * segment_bytes};
  std::array<Event, segments> read_;
  Index segment_ = 0, filled_ = 0;
};

std::atomic<Context*> opened{nullptr};
Context& context() { return *opened; }

void require_usable() {
  if (forked) refuse("cannot be used after fork; start the process with 'spawn', or use the device 'cpu'");
}

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  if (status == cudaErrorMemoryAllocation)
    fail<ErrorKind::Memory>("out of GPU memory", "while ", action, "; use a smaller batch, or the device 'cpu'");
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion)
    refuse("this build has no code for this GPU; build it on this machine, or set HUBEL_CUDA_ARCHITECTURES");
  refuse(text(cudaGetErrorString(status), ", while ", action));
}

Session::Session() {
  require_usable();
  lock_ = std::unique_lock(gate());
  check(cudaGetDevice(&previous_device_), "choosing the GPU");
  check(cudaSetDevice(context().index), "choosing the GPU");
}

// The host program may be using another GPU. The first one is the default, and to name it would start it.
Session::~Session() {
  if (previous_device_ != context().index && previous_device_ != 0) cudaSetDevice(previous_device_);
}

bool is_usable() { return !forked; }
cudaStream_t stream() { return context().queue; }
bool has_tensor_cores() { return context().properties.major >= 8; }
Fault* fault_record() { return context().fault; }

void finish_quietly() {
  if (!is_usable()) return;
  const std::lock_guard lock(gate());
  cudaStreamSynchronize(stream());
}

void check_faults() {
  Fault fault;
  context().download(&fault, fault_record(), sizeof fault);
  if (fault.kind == Fault::None) return;
  check(cudaMemsetAsync(fault_record(), 0, sizeof fault, stream()), "clearing memory");
  throw_fault(fault);
}

Event::Event(bool timed) {
  check(cudaEventCreateWithFlags(&event_, timed ? cudaEventDefault : cudaEventDisableTiming), "making an event");
}

Event::~Event() {
  if (is_usable()) cudaEventDestroy(event_);
}

void Event::record() const { check(cudaEventRecord(event_, stream()), "recording an event"); }
void Event::wait() const { check(cudaEventSynchronize(event_), "waiting for the GPU"); }

void Event::order(cudaStream_t earlier, cudaStream_t later) const {
  check(cudaEventRecord(event_, earlier), "recording an event");
  check(cudaStreamWaitEvent(later, event_, 0), "ordering two streams");
}

float Event::milliseconds_since(const Event& start) const {
  float elapsed = 0;
  check(cudaEventElapsedTime(&elapsed, start.event_, event_), "timing");
  return elapsed;
}

Pinned::Pinned(Index bytes) { check(cudaHostAlloc(&data_, bytes, cudaHostAllocDefault), "pinning host memory"); }

Pinned::~Pinned() {
  if (!is_usable()) return;
  // This waits for the GPU, which must not happen while another thread records a graph.
  const std::lock_guard lock(gate());
  cudaFreeHost(data_);
}

}  // namespace hubel::cuda

namespace hubel {

void open_cuda(int index, int preferred) {
  using namespace cuda;
  require_usable();
  if (opened == nullptr) {
    const std::lock_guard lock(gate());
    const int count = count_devices();
    if (index >= count) refuse(text("there is no cuda:", index, "; the driver shows ", count, " GPUs"));
    if (opened == nullptr) {
      system::on_fork(nullptr, nullptr, [] { forked = true; });
      const int chosen = index >= 0 ? index : preferred % count;
      check(cudaSetDevice(chosen), "choosing the GPU");
      opened = new Context(chosen);
    }
  }
  if (index >= 0 && index != context().index)
    refuse(text("this process uses cuda:", context().index, "; use one process for each GPU"));
}

DeviceMemory& cuda_memory() { return cuda::context(); }

std::string describe_cuda() {
  const cuda::Session session;
  const cudaDeviceProp& gpu = cuda::context().properties;
  return text("cuda:", cuda::context().index, ": ", gpu.name, ", compute capability ", gpu.major, ".", gpu.minor, ", ",
              gpu.totalGlobalMem >> 20, " MiB\n", cuda::describe_cudnn(), "\n", cuda::describe_cublas());
}

}  // namespace hubel
