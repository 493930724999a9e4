#include "convert.h"

#include <nanobind/ndarray.h>

#include <algorithm>

namespace hubel::python {
namespace {

bool is_integer(nb::handle value) {
  return PyLong_Check(value.ptr()) || (PyIndex_Check(value.ptr()) != 0 && PySequence_Check(value.ptr()) == 0);
}

}  // namespace

BufferView::BufferView(nb::handle object)
    : valid_(PyObject_CheckBuffer(object.ptr()) != 0 &&
             PyObject_GetBuffer(object.ptr(), &view_, PyBUF_RECORDS_RO) == 0) {
  if (!valid_) PyErr_Clear();
}

BufferView::~BufferView() {
  if (valid_) PyBuffer_Release(&view_);
}

std::optional<DType> BufferView::dtype() const {
  const std::string_view format = valid_ && view_.format != nullptr ? view_.format : "";
  const bool is_int64 = (format == "l" || format == "q") && view_.itemsize == 8;
  if (format != "f" && format != "B" && !is_int64) return {};
  if (reinterpret_cast<std::uintptr_t>(view_.buf) % view_.itemsize != 0) return {};
  return is_int64 ? DType::Int64 : format == "f" ? DType::Float32 : DType::UInt8;
}

Tensor BufferView::to_tensor() const {
  const std::optional<DType> type = dtype();
  if (!type) return {};
  std::vector<std::int64_t> strides;
  for (int axis = 0; axis < view_.ndim && view_.strides != nullptr; ++axis) {
    if (view_.strides[axis] % view_.itemsize != 0) return {};
    strides.push_back(view_.strides[axis] / view_.itemsize);
  }
  return released([&] { return tensor(view_.buf, *type, shape(), strides).anywhere(); });
}

const float* BufferView::row_major_floats() const {
  return dtype() == DType::Float32 && PyBuffer_IsContiguous(&view_, 'C') != 0 ? static_cast<const float*>(view_.buf)
                                                                              : nullptr;
}

void refuse(const char* expected, nb::handle value) {
  throw Error(ErrorKind::Type, std::string("expected ") + expected + ", got " + nb::inst_name(value).c_str());
}

template <>
Tensor convert(nb::handle value) {
  if (nb::isinstance<Tensor>(value)) return nb::cast<Tensor>(value);
  if (value.is_none()) return {};
  if (nb::isinstance<Size>(value)) return Operand(nb::cast<Size>(value)).tensor;
  if (Tensor copy = BufferView(value).to_tensor(); copy.defined()) return copy;
  return BufferView(nb::module_::import_("hubel._arrays").attr("engine_array")(value)).to_tensor();
}

template <>
Tensors convert(nb::handle value) {
  if (nb::isinstance<Tensor>(value) || PyObject_CheckBuffer(value.ptr()) != 0) refuse("a list of tensors", value);
  Tensors tensors;
  for (const nb::handle item : value) tensors.push_back(convert<Tensor>(item));
  return tensors;
}

template <>
Operand convert(nb::handle value) {
  if (PyFloat_Check(value.ptr()) || PyLong_Check(value.ptr())) return nb::cast<double>(value);
  return convert<Tensor>(value);
}

template <>
Size convert(nb::handle value) {
  if (nb::isinstance<Size>(value)) return nb::cast<Size>(value);
  if (!is_integer(value)) refuse("an integer", value);
  const Py_ssize_t number = PyNumber_AsSsize_t(value.ptr(), PyExc_ValueError);
  if (number == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return number;
}

template <>
Shape convert(nb::handle value) {
  if (is_integer(value)) return {convert<Size>(value)};
  if (PySequence_Check(value.ptr()) == 0) refuse("an integer or a sequence of integers", value);
  Shape shape;
  for (const nb::handle item : value) shape.push_back(convert<Size>(item));
  return shape;
}

template <>
Axes convert(nb::handle value) {
  Axes axes;
  for (const Size axis : value.is_none() ? Shape() : convert<Shape>(value))
    axes.push_back(static_cast<int>(std::clamp<std::int64_t>(axis, -1000, 1000)));
  return axes;
}

template <>
Pair convert(nb::handle value) {
  const Shape sizes = convert<Shape>(value);
  if (sizes.empty() || sizes.size() > 2)
    throw Error(ErrorKind::Value,
                std::string("expected one number or (height, width), got ") + nb::repr(value).c_str());
  return {sizes.front(), sizes.back()};
}

Padding to_padding(const PaddingArgument& padding, Pair kernel_size, Pair stride, Pair dilation) {
  if (!nb::isinstance<nb::str>(padding.value)) return convert<Pair>(padding.value);
  const auto name = nb::cast<std::string>(padding.value);
  if (name == "valid") return 0;
  if (name != "same") throw Error(ErrorKind::Value, "padding must be numbers, 'same' or 'valid', got '" + name + "'");
  if (stride.height != 1 || stride.width != 1) throw Error(ErrorKind::Value, "padding='same' needs a stride of 1");
  return Padding::same(kernel_size, dilation);
}

Array to_numpy(const Tensor& x) {
  std::vector<std::size_t> shape;
  for (const Size size : x.shape()) shape.push_back(size.example());
  // The engine's memory is recycled, which spares a large array its page faults.
  auto memory = std::make_unique<std::shared_ptr<void>>(released([&] { return x.read(); }));
  void* const values = memory->get();
  const nb::capsule owner(memory.release(),
                          [](void* held) noexcept { delete static_cast<std::shared_ptr<void>*>(held); });
  const auto dtype = x.dtype() == DType::Float32 ? nb::dtype<float>()
                     : x.dtype() == DType::Int64 ? nb::dtype<std::int64_t>()
                                                 : nb::dtype<std::uint8_t>();
  return {nb::ndarray<nb::numpy>(values, shape.size(), shape.data(), owner, nullptr, dtype).cast()};
}

nb::object to_python(Size size) { return size.symbolic() ? nb::cast(size) : nb::int_(size.example()); }

std::string to_path(nb::handle path) {
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(path.ptr(), static_cast<void*>(&encoded)) == 0) throw nb::python_error();
  return nb::steal<nb::bytes>(encoded).c_str();
}

nb::dict to_dict(const NamedTensors& tensors) {
  nb::dict result;
  for (const auto& [name, tensor] : tensors) result[nb::str(name.c_str())] = tensor;
  return result;
}

NamedTensors to_named_tensors(nb::handle mapping) {
  NamedTensors tensors;
  for (const nb::handle item : mapping.attr("items")())
    tensors.emplace_back(nb::str(item[0]).c_str(), convert<Tensor>(item[1]));
  return tensors;
}

}  // namespace hubel::python
