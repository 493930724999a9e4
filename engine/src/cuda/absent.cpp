// What stands in for the CUDA back end in a build without it.

#include "graph/backend.h"

namespace hubel {
namespace {

[[noreturn]] void refuse() {
  throw Error(ErrorKind::Device,
              "cuda: this build of Hubel has no CUDA back end; install it with HUBEL_CUDA=1 pip install \".[cuda]\", "
              "or configure CMake with -DHUBEL_CUDA=ON");
}

}  // namespace

void open_cuda(int /*index*/, int /*preferred*/) { refuse(); }
DeviceMemory& cuda_memory() { refuse(); }
std::string describe_cuda() { refuse(); }
const Backend& cuda_backend() { refuse(); }

}  // namespace hubel
