// Matrix products by cuBLAS.

#include "cuda/libraries.h"

#ifdef HUBEL_WITH_CUBLAS
#include <cublas_v2.h>

namespace hubel::cuda {
namespace {

struct Cublas {
  Library library{"cuBLAS", "libcublas.so.13"};
  HUBEL_IMPORT(cublasCreate_v2);
  HUBEL_IMPORT(cublasGetProperty);
  HUBEL_IMPORT(cublasGetStatusString);
  HUBEL_IMPORT(cublasSetStream_v2);
  HUBEL_IMPORT(cublasSetWorkspace_v2);
  HUBEL_IMPORT(cublasSgemmStridedBatched);
  cublasHandle_t handle = nullptr;

  void check(cublasStatus_t status) const {
    if (status != CUBLAS_STATUS_SUCCESS)
      library.refuse(cublasGetStatusString(status), status == CUBLAS_STATUS_ALLOC_FAILED);
  }
};

Cublas& cublas() {
  static auto* const instance = new Cublas;
  return *instance;
}

/// The size that NVIDIA recommends for Hopper. Each product has its own, since several may run at once.
constexpr Index cublas_workspace = 32 << 20;

// cuBLAS is column-major, so it is asked for the transposed product. Its default mode keeps float32.
void multiply(const MatrixProduct& s, const float* a, const float* b, float* c, void* workspace) {
  const Cublas& api = cublas();
  const float one = 1;
  const float zero = 0;
  const auto whole = [](Index number) { return static_cast<int>(number); };
  api.check(api.cublasSetWorkspace_v2(api.handle, aligned_for_library(workspace), cublas_workspace));
  api.check(api.cublasSgemmStridedBatched(
      api.handle, s.flip_b ? CUBLAS_OP_T : CUBLAS_OP_N, s.flip_a ? CUBLAS_OP_T : CUBLAS_OP_N, whole(s.columns),
      whole(s.rows), whole(s.depth), &one, b, whole(s.b_stride()), s.columns * s.depth, a, whole(s.a_stride()),
      s.rows * s.depth, &zero, c, whole(s.columns), s.rows * s.columns, whole(s.count)));
}

}  // namespace

KernelPointer prepare_with_cublas(const Job& job, const MatrixProduct& shape) {
  Cublas& api = cublas();
  // A small product is over in about the time of its launch, whoever runs it.
  const bool large = static_cast<double>(job.output().elements()) * static_cast<double>(shape.depth) >= 1 << 22;
  const bool fits = std::max({job.input(0).elements(), job.input(1).elements(), job.output().elements()}) < INT32_MAX;
  if (!api.library.is_wanted() || !large || !fits) return nullptr;
  if (api.handle == nullptr) {
    api.check(api.cublasCreate_v2(&api.handle));
    api.check(api.cublasSetStream_v2(api.handle, stream()));
  }
  KernelPointer kernel = simple_kernel(
      [shape, node = job.anchor](Buffers buffers, void* workspace) {
        multiply(shape, buffer(buffers, node->inputs[0]), buffer(buffers, node->inputs[1]),
                 buffer(buffers, node->outputs[0]), workspace);
      },
      cublas_workspace + library_alignment);
  kernel->algorithm = "cuBLAS";
  return kernel;
}

std::string describe_cublas() {
  const Cublas& api = cublas();
  int major = 0;
  int minor = 0;
  if (api.library.is_open()) {
    api.check(api.cublasGetProperty(MAJOR_VERSION, &major));
    api.check(api.cublasGetProperty(MINOR_VERSION, &minor));
  }
  return api.library.describe(text(major, ".", minor));
}

}  // namespace hubel::cuda
#else
namespace hubel::cuda {

KernelPointer prepare_with_cublas(const Job& /*job*/, const MatrixProduct& /*shape*/) {
  Library("cuBLAS", nullptr).is_wanted();
  return nullptr;
}
std::string describe_cublas() { return Library("cuBLAS", nullptr).describe(""); }

}  // namespace hubel::cuda
#endif
