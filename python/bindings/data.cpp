// Data, augmentation, and the Python objects that serve as streams and collectives.

#include <nanobind/ndarray.h>

#include "convert.h"

namespace hubel::python {
namespace {

using std::int64_t;

/// Calls a Python object's methods, from a thread that need not hold the GIL. Its owner keeps it alive.
template <class Interface>
class Delegate : public Interface {
 public:
  explicit Delegate(nb::handle object) : object_(object) {}

 protected:
  template <class Body>
  auto with_object(const Body& body) const {
    const nb::gil_scoped_acquire acquire;
    return body(object_);
  }

 private:
  nb::handle object_;
};

class PythonStream final : public Delegate<Stream> {
 public:
  using Delegate::Delegate;

  std::optional<int64_t> size() override {
    return with_object([](nb::handle self) { return nb::cast<std::optional<int64_t>>(self.attr("size")); });
  }
  void begin(const std::vector<int64_t>& samples, const std::vector<int64_t>& ends) override {
    const auto array = [](const std::vector<int64_t>& values) {
      return nb::ndarray<nb::numpy, const int64_t>(values.data(), {values.size()}).cast(nb::rv_policy::copy);
    };
    with_object([&](nb::handle self) { self.attr("begin")(array(samples), array(ends)); });
  }
  std::optional<Dataset> next() override {
    return with_object([](nb::handle self) -> std::optional<Dataset> {
      const nb::object batch = self.attr("next")();
      if (batch.is_none()) return {};
      return Dataset{convert<Tensor>(batch[0]), convert<Tensor>(batch[1]), nb::cast<bool>(self.attr("fitted"))};
    });
  }
  std::string identity() override {
    return with_object([](nb::handle self) { return nb::cast<std::string>(self.attr("identity")()); });
  }
  Tensor labels() override {
    return with_object([](nb::handle self) { return convert<Tensor>(self.attr("labels")); });
  }
};

class PythonCollective final : public Delegate<Collective> {
 public:
  using Delegate::Delegate;

  int rank() override {
    return with_object([](nb::handle self) { return nb::cast<int>(self.attr("rank")); });
  }
  int size() override {
    return with_object([](nb::handle self) { return nb::cast<int>(self.attr("size")); });
  }
  void start_sum(float* values, int64_t count) override {
    with_object([&](nb::handle self) { self.attr("start_sum")(address(values), count); });
  }
  void wait() override {
    with_object([](nb::handle self) { self.attr("wait")(); });
  }
  std::string broadcast(std::string bytes, int root) override {
    return with_object([&](nb::handle self) {
      const nb::bytearray got(self.attr("broadcast")(nb::bytearray(bytes.data(), bytes.size()), root));
      return std::string(got.c_str(), got.size());
    });
  }
  void queue_gpu_sum(float* values, int64_t count, void* stream) override {
    with_object([&](nb::handle self) { self.attr("queue_gpu_sum")(address(values), count, address(stream)); });
  }

 private:
  static std::uintptr_t address(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }
};

}  // namespace

void bind_data(nb::module_& m) {
  using Span = std::pair<double, double>;
  nb::class_<Augment>(
      m, "Augment",
      "Random changes to training images; masks move with them.\n\n"
      "`padding` shifts by up to that many pixels, and `flip` mirrors. `scale` and `ratio` are the ranges of a\n"
      "resized crop's area and shape. `rotation` is in degrees, and `zoom` and `colour` are shares, each either way.\n"
      "What comes into view is zeros, or with `repeat_edge` the image's edge. `cutout` blanks a square of that side,\n"
      "`mixup` blends pairs by a share from Beta(mixup, mixup), and `alternate` flips each image in every second "
      "epoch.")
      .def(nb::init<std::int64_t, bool, Span, Span, double, double, double, bool, std::int64_t, double, bool>(),
           "padding"_a = 0, "flip"_a = false, "scale"_a = Span(1, 1), "ratio"_a = Span(1, 1), "rotation"_a = 0.0,
           "zoom"_a = 0.0, "colour"_a = 0.0, "repeat_edge"_a = false, "cutout"_a = 0, "mixup"_a = 0.0,
           "alternate"_a = false)
      .def_ro("padding", &Augment::padding)
      .def_ro("flip", &Augment::flip)
      .def_ro("scale", &Augment::scale)
      .def_ro("ratio", &Augment::ratio)
      .def_ro("rotation", &Augment::rotation)
      .def_ro("zoom", &Augment::zoom)
      .def_ro("colour", &Augment::colour)
      .def_ro("repeat_edge", &Augment::repeat_edge)
      .def_ro("cutout", &Augment::cutout)
      .def_ro("mixup", &Augment::mixup)
      .def_ro("alternate", &Augment::alternate)
      .def("__reduce__",
           [](const Augment& a) -> HUBEL_TYPED("tuple[Any, ...]") {
             return {nb::make_tuple(nb::type<Augment>(),
                                    nb::make_tuple(a.padding, a.flip, a.scale, a.ratio, a.rotation, a.zoom, a.colour,
                                                   a.repeat_edge, a.cutout, a.mixup, a.alternate))};
           })
      .def("__repr__", &Augment::to_string);

  const nb::class_<Stream> stream(m, "Stream");
  nb::class_<PythonStream, Stream>(m, "PythonStream").def(nb::init<nb::handle>(), nb::keep_alive<1, 2>());
  const nb::class_<Collective> collective(m, "Collective");
  nb::class_<PythonCollective, Collective>(m, "PythonCollective").def(nb::init<nb::handle>(), nb::keep_alive<1, 2>());
  nb::class_<Data>(m, "Data")
      .def(nb::init<Stream&>(), nb::keep_alive<1, 2>())
      .def("__init__", [](Data* self, Loose<Tensor> inputs, Loose<Tensor> targets, bool fitted) {
        new (self) Data(Dataset{inputs.get(), targets.get(), fitted});
      });
}

}  // namespace hubel::python
