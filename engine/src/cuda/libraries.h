#pragma once

// cuDNN and cuBLAS, which are opened at run time if they are installed. Fixed rules on the shapes
// say where they take over, so a run and its resumption choose alike.

#include "cuda/kernels.h"

namespace hubel::cuda {

/// `count` products of row-major matrices, either of which may be stored transposed.
struct MatrixProduct {
  Index count, rows, columns, depth;
  bool flip_a, flip_b;
  Index a_stride() const { return flip_a ? rows : depth; }
  Index b_stride() const { return flip_b ? depth : columns; }
};

/// These give null where Hubel's own kernel is to run.
KernelPointer prepare_with_cudnn(const Job& job, const SlidingShape& shape, Pass pass);
KernelPointer prepare_with_cublas(const Job& job, const MatrixProduct& shape);
/// One line each.
std::string describe_cudnn();
std::string describe_cublas();

class Library {
 public:
  /// `file` is null if this build has no code for it.
  Library(const char* name, const char* file);

  /// Whether to use it. Throws if it is required and missing.
  bool is_wanted() const;
  bool is_open() const { return handle_ != nullptr; }
  /// Which kernels are in use, given the open library's version.
  std::string describe(const std::string& version) const;
  [[noreturn]] void refuse(const char* status, bool out_of_memory) const;
  /// Null if the library is missing.
  void* symbol(const char* name) const;

 private:
  const char* name_;
  void* handle_ = nullptr;
  std::string problem_;
};

/// Declares a member that points to a function of `library`.
#define HUBEL_IMPORT(function) \
  const decltype(&::function) function = reinterpret_cast<decltype(&::function)>(library.symbol(#function))

/// Both libraries want their workspace on this boundary, and so get this many bytes more.
constexpr Index library_alignment = 256;
inline void* aligned_for_library(void* workspace) {
  return static_cast<std::byte*>(workspace) + -reinterpret_cast<std::uintptr_t>(workspace) % library_alignment;
}

}  // namespace hubel::cuda
