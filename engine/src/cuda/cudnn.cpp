// Convolution by cuDNN's graph API, channels last, on the first deterministic engine that its
// heuristics name.

#include "cuda/libraries.h"

#ifdef HUBEL_WITH_CUDNN
#include <cudnn_graph.h>

#include <algorithm>
#include <array>

#include "hubel/runtime.h"
#include "plan/cache.h"

namespace hubel::cuda {
namespace {

struct Cudnn {
  Library library{"cuDNN", "libcudnn.so.9"};
  HUBEL_IMPORT(cudnnCreate);
  HUBEL_IMPORT(cudnnSetStream);
  HUBEL_IMPORT(cudnnGetVersion);
  HUBEL_IMPORT(cudnnGetErrorString);
  HUBEL_IMPORT(cudnnBackendCreateDescriptor);
  HUBEL_IMPORT(cudnnBackendDestroyDescriptor);
  HUBEL_IMPORT(cudnnBackendSetAttribute);
  HUBEL_IMPORT(cudnnBackendGetAttribute);
  HUBEL_IMPORT(cudnnBackendFinalize);
  HUBEL_IMPORT(cudnnBackendExecute);
  cudnnHandle_t handle = nullptr;

  void check(cudnnStatus_t status) const {
    if (status != CUDNN_STATUS_SUCCESS)
      library.refuse(cudnnGetErrorString(status), status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED);
  }
};

Cudnn& cudnn() {
  static auto* const instance = new Cudnn;
  return *instance;
}

/// One of cuDNN's objects. It keeps alive those that it was made from.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    cudnn().check(cudnn().cudnnBackendCreateDescriptor(type, &made));
    own_.reset(made, [](void* descriptor) {
      if (is_usable()) cudnn().cudnnBackendDestroyDescriptor(descriptor);
    });
  }

  cudnnBackendDescriptor_t get() const { return own_.get(); }

  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, std::vector<T> values) {
    cudnn().check(cudnn().cudnnBackendSetAttribute(get(), name, type, std::ssize(values),
                                                   static_cast<const void*>(values.data())));
    return *this;
  }
  Descriptor& set(cudnnBackendAttributeName_t name, Dims numbers) {
    return set(name, CUDNN_TYPE_INT64, std::move(numbers));
  }
  Descriptor& link(cudnnBackendAttributeName_t name, const Descriptor& part) {
    return keep(part).set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::vector{part.get()});
  }
  Descriptor& keep(const Descriptor& part) {
    parts_.push_back(part);
    return *this;
  }

  /// Gives how many values there are.
  Index read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, Index most, void* values) const {
    Index count = 0;
    cudnn().check(cudnn().cudnnBackendGetAttribute(get(), name, type, most, &count, values));
    return count;
  }

  bool try_finalize() const { return cudnn().cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }
  Descriptor& finalize() {
    cudnn().check(cudnn().cudnnBackendFinalize(get()));
    return *this;
  }

 private:
  std::vector<Descriptor> parts_;
  std::shared_ptr<void> own_;
};

/// The tensors' identities: the kernel's first input, its second, and its output.
constexpr std::array<Index, 3> identities{1, 2, 3};

Descriptor describe_tensor(const Dims& dims, Index identity) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, std::vector{CUDNN_DATA_FLOAT})
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, dims)
      .set(CUDNN_ATTR_TENSOR_STRIDES, stored_strides(dims))
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {identity})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {16})
      .finalize();
}

Descriptor describe_operation(const Job& job, const SlidingShape& s, Pass pass) {
  struct Names {
    cudnnBackendDescriptorType_t type;
    cudnnBackendAttributeName_t first, second, output, convolution, alpha, beta;
  };
#define HUBEL_NAMES(type, prefix, first, second, output)                                                \
  {                                                                                                     \
    type, prefix##first, prefix##second, prefix##output, prefix##CONV_DESC, prefix##ALPHA, prefix##BETA \
  }
  constexpr std::array<Names, 3> all{{
      HUBEL_NAMES(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_, X,
                  W, Y),
      HUBEL_NAMES(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                  CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_, DY, W, DX),
      HUBEL_NAMES(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                  CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_, X, DY, DW),
  }};
#undef HUBEL_NAMES
  const Names& names = all[static_cast<size_t>(pass)];
  const Descriptor convolution =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, std::vector{CUDNN_DATA_FLOAT})
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, std::vector{CUDNN_CROSS_CORRELATION})
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2})
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {s.rows.padding, s.columns.padding})
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {s.rows.padding, s.columns.padding})
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, {s.rows.dilation, s.columns.dilation})
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {s.rows.stride, s.columns.stride})
          .finalize();
  return Descriptor(names.type)
      .link(names.first, describe_tensor(job.input(0).dims, identities[0]))
      .link(names.second, describe_tensor(job.input(1).dims, identities[1]))
      .link(names.output, describe_tensor(job.output().dims, identities[2]))
      .link(names.convolution, convolution)
      .set(names.alpha, CUDNN_TYPE_FLOAT, std::vector{1.0F})
      .set(names.beta, CUDNN_TYPE_FLOAT, std::vector{0.0F})
      .finalize();
}

/// Whether an engine repeats its results, and keeps the precision that is asked for.
bool is_exact_enough(const Descriptor& configuration) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t filled = engine.get();
  configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, static_cast<void*>(&filled));
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
  const Index count =
      engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes.size(), notes.data());
  return std::none_of(notes.begin(), notes.begin() + std::min<Index>(count, notes.size()), [](auto note) {
    return note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC || note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION || note == CUDNN_NUMERICAL_NOTE_FFT ||
           note == CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13 ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && !get_allow_tf32());
  });
}

/// What was found for one convolution. It has no plan if no engine will do.
struct Engine {
  Engine() = default;
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  // A plan may own code that is still running.
  ~Engine() {
    if (plan) finish_quietly();
  }

  std::optional<Descriptor> plan;
  Index workspace_bytes = 0;
};

std::shared_ptr<const Engine> find_engine(const Descriptor& operation, Index most_workspace) {
  Cudnn& api = cudnn();
  if (api.handle == nullptr) {
    api.check(api.cudnnCreate(&api.handle));
    api.check(api.cudnnSetStream(api.handle, stream()));
  }
  auto engine = std::make_shared<Engine>();
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.link(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, std::vector{api.handle});
  if (!graph.try_finalize()) return engine;
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, std::vector{CUDNN_HEUR_MODE_A});
  if (!heuristics.try_finalize()) return engine;

  std::vector<Descriptor> configurations;
  std::vector<cudnnBackendDescriptor_t> filled(
      heuristics.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr));
  if (filled.empty()) return engine;
  for (auto& descriptor : filled) descriptor = configurations.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get();
  const Index count = heuristics.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(filled),
                                      static_cast<void*>(filled.data()));
  for (const Descriptor& configuration : std::span(configurations).first(std::min(count, std::ssize(filled)))) {
    if (!is_exact_enough(configuration)) continue;
    Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    plan.link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
        .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, std::vector{api.handle});
    if (!plan.keep(heuristics).try_finalize()) continue;
    plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &engine->workspace_bytes);
    if (engine->workspace_bytes > most_workspace) continue;
    engine->plan = plan;
    break;
  }
  return engine;
}

/// With few channels, or in groups, cuDNN's tensor-core kernels would pad or copy the tensors.
bool suits_cudnn(const Job& job, const SlidingShape& s) {
  const auto is_symmetric = [](const SlidingAxis& a) {
    const Index padded = a.input + 2 * a.padding;
    const Index extent = (a.kernel - 1) * a.dilation + 1;
    return padded >= extent && a.output == windows_along(padded, extent, a.stride);
  };
  const auto fills_vectors = [](Index channels) { return channels >= 16 && channels % 4 == 0; };
  return s.groups == 1 && fills_vectors(s.in_channels) && fills_vectors(s.out_channels) && is_symmetric(s.rows) &&
         is_symmetric(s.columns) &&
         std::max({job.input(0).elements(), job.input(1).elements(), job.output().elements()}) < INT32_MAX;
}

}  // namespace

KernelPointer prepare_with_cudnn(const Job& job, const SlidingShape& shape, Pass pass) {
  if (!cudnn().library.is_wanted() || !suits_cudnn(job, shape)) return nullptr;
  PlanKey key = job.anchor->ints;
  for (const Dims& more :
       {job.input(0).dims, job.input(1).dims, Dims{static_cast<Index>(pass), get_allow_tf32() ? 1 : 0}})
    key.insert(key.end(), more.begin(), more.end());
  static auto* const engines = new PlanCache<Engine>(512);
  const auto engine = engines->find_or_build(key, [&] {
    const Index tensors = job.input(0).bytes() + job.input(1).bytes() + job.output().bytes();
    return find_engine(describe_operation(job, shape, pass), (Index{256} << 20) + 2 * tensors);
  });
  if (!engine->plan) return nullptr;
  KernelPointer kernel = simple_kernel(
      [engine, plan = engine->plan->get(), node = job.anchor](Buffers buffers, void* workspace) {
        const Descriptor addresses =
            Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
                .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
                     std::vector{buffers[node->inputs[0]], buffers[node->inputs[1]], buffers[node->outputs[0]]})
                .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, Dims(identities.begin(), identities.end()))
                .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR,
                     std::vector{aligned_for_library(workspace)})
                .finalize();
        cudnn().check(cudnn().cudnnBackendExecute(cudnn().handle, plan, addresses.get()));
      },
      engine->workspace_bytes + library_alignment);
  kernel->algorithm = "cuDNN";
  return kernel;
}

std::string describe_cudnn() {
  const size_t version = cudnn().library.is_open() ? cudnn().cudnnGetVersion() : 0;
  return cudnn().library.describe(text(version / 10000, ".", version / 100 % 100));
}

}  // namespace hubel::cuda
#else
namespace hubel::cuda {

KernelPointer prepare_with_cudnn(const Job& /*job*/, const SlidingShape& /*shape*/, Pass /*pass*/) {
  Library("cuDNN", nullptr).is_wanted();
  return nullptr;
}
std::string describe_cudnn() { return Library("cuDNN", nullptr).describe(""); }

}  // namespace hubel::cuda
#endif
