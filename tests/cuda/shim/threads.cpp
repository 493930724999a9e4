// Runs a block's threads as fibers. A warp runs on until it meets a barrier, so it gets as far ahead of
// the others as a GPU would allow.

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "core/memory.h"
#include "cuda_runtime.h"
#include "emulator.h"

#ifdef HUBEL_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif

namespace hubel::cuda {
float4 shared_memory[4096];  // NOLINT(misc-use-internal-linkage)
}

/// Saves the registers and the stack in `from`, and goes on where `to` was saved.
extern "C" void hubel_switch_stack(void** from, void* to);
asm(R"(
.pushsection .text
.globl hubel_switch_stack
.hidden hubel_switch_stack
hubel_switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax
  jmp *%rax
.popsection
)");

namespace hubel::shim {
namespace {

constexpr unsigned most_threads = 256;
constexpr size_t stack_bytes = (separate_buffers ? 128 << 10 : 32 << 10) + 320;

enum class State : std::uint8_t { Ready, AtWarpBarrier, AtBlockBarrier, Done };

struct Stack {
  void* top = nullptr;
  const void* bottom = nullptr;
  size_t bytes = 0;
};

struct Fiber : Stack {
  State state = State::Done;
  int barriers = 0, exchanges = 0;
};

Stack scheduler;
std::array<Fiber, most_threads> fibers;
const std::function<void()>* kernel = nullptr;
/// Two sets for each warp, so that a lane may publish again while others still read.
Published published[most_threads / 32][2][32];

[[noreturn]] void stop(const char* reason) {
  std::fprintf(stderr, "emulated GPU: %s\n", reason);
  std::abort();
}

void arrive([[maybe_unused]] void* fake_stack, [[maybe_unused]] bool in_fiber) {
#ifdef HUBEL_ADDRESS_SANITIZER
  __sanitizer_finish_switch_fiber(fake_stack, in_fiber ? &scheduler.bottom : nullptr,
                                  in_fiber ? &scheduler.bytes : nullptr);
#endif
}

void switch_stack(Stack& from, const Stack& to) {
  void* fake_stack = nullptr;
#ifdef HUBEL_ADDRESS_SANITIZER
  __sanitizer_start_switch_fiber(&fake_stack, to.bottom, to.bytes);
#endif
  hubel_switch_stack(&from.top, to.top);
  arrive(fake_stack, &from != &scheduler);
}

void pause(State state) {
  fibers[threadIdx.x].state = state;
  switch_stack(fibers[threadIdx.x], scheduler);
}

[[noreturn]] void serve() {
  arrive(nullptr, true);
  for (;;) {
    (*kernel)();
    pause(State::Done);
  }
}

void make_fibers() {
  static const auto memory = std::make_unique_for_overwrite<std::byte[]>(most_threads * stack_bytes);
  for (unsigned i = 0; i < most_threads && fibers[i].top == nullptr; ++i) {
    // Six registers, where to go, and the return address that a function expects on entry.
    auto** const frame = reinterpret_cast<void**>(memory.get() + (i + 1) * stack_bytes) - 8;
    std::fill_n(frame, 8, nullptr);
    frame[6] = reinterpret_cast<void*>(serve);
    static_cast<Stack&>(fibers[i]) = {static_cast<void*>(frame), memory.get() + i * stack_bytes, stack_bytes};
  }
}

unsigned in_order(unsigned turn, unsigned count) { return controls().reversed ? count - 1 - turn : turn; }

/// Gives the state that all its lanes end in.
State run_warp(unsigned warp) {
  for (;;) {
    for (unsigned turn = 0; turn < 32; ++turn) {
      threadIdx.x = warp * 32 + in_order(turn, 32);
      switch_stack(scheduler, fibers[threadIdx.x]);
    }
    const State state = fibers[warp * 32].state;
    for (unsigned lane = 1; lane < 32; ++lane) {
      if (fibers[warp * 32 + lane].state != state) stop("the lanes of a warp met different barriers");
    }
    if (state != State::AtWarpBarrier) return state;
  }
}

void run_block(unsigned warps) {
  for (Fiber& fiber : fibers) fiber.barriers = fiber.exchanges = 0;
  for (State state = State::Ready; state != State::Done;) {
    state = run_warp(in_order(0, warps));
    for (unsigned turn = 1; turn < warps; ++turn) {
      if (run_warp(in_order(turn, warps)) != state) stop("some warps of a block left out a barrier");
    }
  }
}

}  // namespace

void block_barrier() {
  if (++fibers[threadIdx.x].barriers != controls().skipped_barrier) pause(State::AtBlockBarrier);
}

const Published* exchange(std::initializer_list<float> values) {
  Published* const lanes = published[threadIdx.x / 32][fibers[threadIdx.x].exchanges++ % 2];
  std::ranges::copy(values, lanes[threadIdx.x % 32]);
  pause(State::AtWarpBarrier);
  return lanes;
}

void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes, const std::function<void()>& body) {
  if (threads > most_threads || threads % 32 != 0) stop("a block has too many threads, or a part of a warp");
  make_fibers();
#ifdef HUBEL_ADDRESS_SANITIZER
  ASAN_POISON_MEMORY_REGION(cuda::shared_memory, sizeof cuda::shared_memory);
  ASAN_UNPOISON_MEMORY_REGION(cuda::shared_memory, shared_bytes);
#endif
  kernel = &body;
  gridDim = blocks;
  for (unsigned turn = 0; turn < blocks; ++turn) {
    blockIdx = in_order(turn, blocks);
    // All ones are NaN, so a value that was read before it was written shows in the results.
    std::memset(static_cast<void*>(cuda::shared_memory), 0xff, shared_bytes);
    run_block(threads / 32);
  }
  kernel = nullptr;
}

}  // namespace hubel::shim
