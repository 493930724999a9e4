#include "cuda/libraries.h"

#include "core/settings.h"
#include "core/system.h"

namespace hubel::cuda {

Library::Library(const char* name, const char* file) : name_(name) {
  if (file == nullptr) {
    problem_ = "its headers were missing when Hubel was built; build with HUBEL_CUDA=1 pip install \".[cuda]\"";
    return;
  }
  handle_ = system::open_library(file, problem_);
  if (handle_ == nullptr) problem_ += "; pip install \".[cuda]\", or add its folder to LD_LIBRARY_PATH";
}

bool Library::is_wanted() const {
  if (cuda_libraries() == CudaLibraries::Required && !is_open())
    throw Error(ErrorKind::Device, text("cuda: ", name_, " is required, but ", problem_));
  return is_open() && cuda_libraries() != CudaLibraries::Off;
}

std::string Library::describe(const std::string& version) const {
  if (!is_open()) return text(name_, ": not in use, so Hubel's own kernels run (", problem_, ")");
  return text(name_, ": ", version, cuda_libraries() == CudaLibraries::Off ? ", switched off" : ", in use");
}

void Library::refuse(const char* status, bool out_of_memory) const {
  throw Error(out_of_memory ? ErrorKind::Memory : ErrorKind::Device,
              text(name_, ": ", status, "; Hubel's own kernels run with the libraries 'off'"));
}

void* Library::symbol(const char* name) const {
  void* const address = is_open() ? system::find_symbol(handle_, name) : nullptr;
  if (is_open() && address == nullptr)
    throw Error(ErrorKind::Device, text("cuda: this ", name_, " has no ", name, "; upgrade it"));
  return address;
}

}  // namespace hubel::cuda
