// Matrix products, in float32 throughout as in PyTorch.

#include "cuda/libraries.h"
#include "cuda/tiles.cuh"

namespace hubel::cuda {
namespace {

class ProductKernel final : public Kernel {
 public:
  ProductKernel(const Job& job, const MatrixProduct& shape)
      : node_(*job.anchor),
        s_(shape),
        product_({s_.count, s_.rows, s_.columns, s_.depth}, {s_.rows * s_.columns, 1, s_.columns}, true, room_) {
    workspace_bytes = room_.bytes();
    algorithm = "tiled";
  }

  void run(Buffers buffers, void* workspace) const override {
    if (s_.flip_a) return s_.flip_b ? run<true, true>(buffers, workspace) : run<true, false>(buffers, workspace);
    s_.flip_b ? run<false, true>(buffers, workspace) : run<false, false>(buffers, workspace);
  }

 private:
  template <bool flip_a, bool flip_b>
  void run(Buffers buffers, void* workspace) const {
    const Matrix<!flip_a> a{buffer(buffers, node_.inputs[0]), s_.a_stride(), s_.rows * s_.depth};
    const Matrix<flip_b> b{buffer(buffers, node_.inputs[1]), s_.b_stride(), s_.columns * s_.depth};
    product_.run<false>(a, b, a.stride % 4 == 0 && b.stride % 4 == 0, buffer(buffers, node_.outputs[0]), workspace);
  }

  const Node& node_;
  MatrixProduct s_;
  Room room_;
  TiledProduct product_;
};

}  // namespace

KernelPointer prepare_product(const Job& job) {
  const Dims& dims = job.output().dims;
  const bool flip_a = job.anchor->ints[0] != 0;
  const MatrixProduct shape{
      dims.size() == 3 ? dims[0] : 1, dims.end()[-2], dims.back(), job.input(0).dims.end()[flip_a ? -2 : -1], flip_a,
      job.anchor->ints[1] != 0};
  KernelPointer kernel = prepare_with_cublas(job, shape);
  if (kernel == nullptr) kernel = std::make_unique<ProductKernel>(job, shape);
  kernel->flops = 2 * static_cast<double>(element_count(dims)) * static_cast<double>(shape.depth);
  return kernel;
}

}  // namespace hubel::cuda
