// The extension module, its errors and its process-wide settings.

#include "convert.h"

namespace hubel::python {
namespace {

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const std::string words = error.what();
    const nb::object message = nb::steal(PyUnicode_DecodeUTF8(words.data(), std::ssize(words), "backslashreplace"));
    switch (error.kind()) {
      case ErrorKind::Value: return PyErr_SetObject(PyExc_ValueError, message.ptr());
      case ErrorKind::Type: return PyErr_SetObject(PyExc_TypeError, message.ptr());
      case ErrorKind::Memory: return PyErr_SetObject(PyExc_MemoryError, message.ptr());
      case ErrorKind::Device: return PyErr_SetObject(PyExc_RuntimeError, message.ptr());
      case ErrorKind::File: return PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.system_code(), message).ptr());
    }
  }
}

}  // namespace

void bind_runtime(nb::module_& m) {
  nb::register_exception_translator(translate);
  m.def("version", version);
  m.def("set_num_threads", set_num_threads, "count"_a, "Set how many threads each operation uses.");
  m.def("get_num_threads", get_num_threads, "How many threads each operation uses.");
  m.def(
      "manual_seed", [](const nb::int_& seed) { manual_seed(PyLong_AsUnsignedLongLongMask(seed.ptr())); }, "seed"_a,
      "Restart all of Hubel's random numbers from a seed.");
  m.def(
      "get_rng_state", [] { return std::pair(get_rng_state().seed, get_rng_state().draws); },
      "The seed, and the draws since it was set.");
  m.def(
      "set_rng_state",
      [](std::pair<std::uint64_t, std::uint64_t> state) { set_rng_state({state.first, state.second}); }, "state"_a,
      "Go back to what `get_rng_state` gave.");
  m.def("set_rng_private", set_rng_private);
  m.def("prefer_gpu", prefer_gpu);
  m.def("instruction_sets", instruction_sets, "The kernel builds that this CPU can run, fastest first.");
  m.def("set_instruction_set", set_instruction_set, "name"_a, "Use one of `instruction_sets()`.");
  m.def("get_instruction_set", get_instruction_set, "The kernel build in use.");
  m.def("set_conv_algorithm", set_conv_algorithm, "name"_a, "Run convolutions by 'auto', 'direct' or 'winograd'.");
  m.def("get_conv_algorithm", get_conv_algorithm, "How convolutions run.");
  m.def("set_default_device", set_default_device, "device"_a,
        "Make this thread's new layers and tensors on 'cpu' or 'cuda'.");
  m.def("get_default_device", get_default_device, "Where this thread makes new layers and tensors.");
  m.def("write_file",
        [](nb::handle path, const nb::bytes& bytes) { write_file(to_path(path), {bytes.c_str(), bytes.size()}); });
  m.def("cuda_info", cuda_info);
  m.def("synchronize", synchronize, nb::call_guard<nb::gil_scoped_release>());
  m.def("set_allow_tf32", set_allow_tf32, "allowed"_a,
        "Let convolutions round their factors to TF32, or keep them in float32.");
  m.def("get_allow_tf32", get_allow_tf32, "Whether convolutions may round their factors to TF32.");
  m.def("set_cuda_libraries", set_cuda_libraries, "choice"_a, "Use cuDNN and cuBLAS: 'auto', 'off' or 'required'.");
  m.def("get_cuda_libraries", get_cuda_libraries, "Whether cuDNN and cuBLAS are used.");
  m.def("is_grad_enabled", is_grad_enabled, "Whether this thread records operations for `backward`.");
  m.def("set_grad_enabled", set_grad_enabled, "mode"_a);
  m.def("is_tracing", is_tracing, "Whether `Trainer` or `compile` is tracing a module on this thread.");
}

}  // namespace hubel::python

NB_MODULE(_core, m) {
  using namespace hubel::python;
  // Objects that a daemon thread still holds at exit are no fault of the program's.
  nb::set_leak_warnings(false);
  bind_runtime(m);
  bind_size(m);
  auto tensor_class = bind_tensor(m);
  bind_ops(m, tensor_class);
  bind_modules(m);
  bind_model(m);
  bind_optim(m);
  bind_data(m);
  bind_trainer(m);
}
