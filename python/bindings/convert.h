#pragma once

// Python arguments to engine values. nanobind's own casters cannot say why they refuse a value, so
// these arguments arrive as they are and are converted inside the call.

#include <hubel/hubel.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <tuple>

namespace hubel::python {

namespace nb = nanobind;
using namespace nb::literals;

template <class T>
T convert(nb::handle value);
template <>
Tensor convert(nb::handle value);
template <>
Tensors convert(nb::handle value);
template <>
Operand convert(nb::handle value);
template <>
Size convert(nb::handle value);
template <>
Shape convert(nb::handle value);
template <>
Axes convert(nb::handle value);
template <>
Pair convert(nb::handle value);

/// The name in the stubs of each type that `convert` makes.
template <class T>
constexpr auto loose_name() {
  using nb::detail::const_name;
  if constexpr (std::is_same_v<T, Tensor> || std::is_same_v<T, Operand>) return const_name("TensorLike");
  if constexpr (std::is_same_v<T, Tensors>) return const_name("Sequence[TensorLike]");
  if constexpr (std::is_same_v<T, Size>) return const_name("SupportsIndex");
  if constexpr (std::is_same_v<T, Shape> || std::is_same_v<T, Axes> || std::is_same_v<T, Pair>) {
    return const_name("IntOrInts");
  }
}

/// Any Python value, on its way to becoming a T.
template <class T>
struct Loose {
  nb::handle value;
  T get() const { return convert<T>(value); }
};

template <class T>
concept Converted = !std::is_void_v<decltype(loose_name<T>())>;

/// What a binding takes for an engine argument of type T.
template <class T>
struct Argument {
  using Taken = T;
  static T get(T value) { return value; }
};
template <Converted T>
struct Argument<T> {
  using Taken = Loose<T>;
  static T get(Loose<T> loose) { return loose.get(); }
};
template <Converted T>
struct Argument<std::optional<T>> {
  using Taken = Loose<T>;
  static std::optional<T> get(Loose<T> loose) {
    return loose.value.is_none() ? std::nullopt : std::optional(loose.get());
  }
};
template <class T>
using ArgumentFor = Argument<std::remove_cvref_t<T>>;

/// Holds the memory of an object such as a NumPy array, if it has any.
class BufferView {
 public:
  explicit BufferView(nb::handle object);
  BufferView(const BufferView&) = delete;
  BufferView& operator=(const BufferView&) = delete;
  ~BufferView();

  /// A copy, if the memory holds aligned values of one of the engine's types.
  Tensor to_tensor() const;
  /// Null unless it holds just that.
  const float* row_major_floats() const;
  Shape shape() const { return {view_.shape, view_.shape + view_.ndim}; }

 private:
  std::optional<DType> dtype() const;

  Py_buffer view_{};
  bool valid_;
};

/// Runs `work` while other Python threads go on.
template <class Work>
auto released(const Work& work) {
  const nb::gil_scoped_release release;
  return work();
}

/// An engine function as a Python one, and as a method of its first argument.
template <class Result, class... Arguments>
auto function(Result (*run)(Arguments...)) {
  return [run](typename ArgumentFor<Arguments>::Taken... arguments) {
    const std::tuple<std::remove_cvref_t<Arguments>...> converted{ArgumentFor<Arguments>::get(std::move(arguments))...};
    return released([&] { return std::apply(run, converted); });
  };
}

/// A value whose type in the stubs is spelled out.
template <nb::detail::descr name>
struct Typed {
  nb::object value;
};
#define HUBEL_TYPED(name) ::hubel::python::Typed<::nanobind::detail::const_name(name)>
using Array = HUBEL_TYPED("NDArray[Any]");

using Numbers = std::variant<double, std::vector<double>>;
inline std::vector<double> to_list(const Numbers& numbers) {
  return numbers.index() == 0 ? std::vector{std::get<0>(numbers)} : std::get<1>(numbers);
}

using PaddingArgument = HUBEL_TYPED("IntOrInts | str");
Padding to_padding(const PaddingArgument& padding, Pair kernel_size, Pair stride, Pair dilation);

using DeviceName = std::optional<std::string>;

/// Sets the default device for as long as it lives, if it is given one.
class DefaultDevice {
 public:
  explicit DefaultDevice(const DeviceName& name) { set_default_device(name.value_or(previous_)); }
  DefaultDevice(const DefaultDevice&) = delete;
  DefaultDevice& operator=(const DefaultDevice&) = delete;
  ~DefaultDevice() { set_default_device(previous_); }

 private:
  std::string previous_ = get_default_device();
};

Array to_numpy(const Tensor& x);
/// A Python int, unless the size is symbolic.
nb::object to_python(Size size);
std::string to_path(nb::handle path);
nb::dict to_dict(const NamedTensors& tensors);
NamedTensors to_named_tensors(nb::handle mapping);
[[noreturn]] void refuse(const char* expected, nb::handle value);

void bind_runtime(nb::module_& m);
void bind_size(nb::module_& m);
nb::class_<Tensor> bind_tensor(nb::module_& m);
void bind_ops(nb::module_& m, nb::class_<Tensor>& tensor_class);
void bind_modules(nb::module_& m);
void bind_model(nb::module_& m);
void bind_optim(nb::module_& m);
void bind_data(nb::module_& m);
void bind_trainer(nb::module_& m);

}  // namespace hubel::python

namespace nanobind::detail {

template <class T>
struct type_caster<hubel::python::Loose<T>> {
  NB_TYPE_CASTER(hubel::python::Loose<T>, hubel::python::loose_name<T>())
  template <class Flags>
  bool from_python(handle source, Flags /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    value.value = source;
    return true;
  }
};

template <descr name>
struct type_caster<hubel::python::Typed<name>> {
  NB_TYPE_CASTER(hubel::python::Typed<name>, name)
  template <class Flags>
  bool from_python(handle source, Flags /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    value.value = borrow(source);
    return true;
  }
  static handle from_cpp(const Value& typed, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return typed.value.inc_ref();
  }
};

}  // namespace nanobind::detail
