#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>

#include "convert.h"

namespace hubel::python {
namespace {

using Pixels = nb::ndarray<nb::ro, std::uint8_t, nb::ndim<3>, nb::c_contig, nb::device::cpu>;

/// Calls `use(views)` on (H, W, C) arrays, without the GIL.
template <class Use>
auto with_views(const HUBEL_TYPED("Sequence[NDArray[Any]]") & images, const Use& use) {
  const auto arrays = nb::cast<std::vector<Pixels>>(images.value);
  std::vector<ImageView> views;
  views.reserve(arrays.size());
  for (const Pixels& array : arrays)
    views.push_back({array.data(), array.shape_ptr()[0], array.shape_ptr()[1], array.shape_ptr()[2]});
  return released([&] { return use(views); });
}

void bind_preprocess(nb::module_& m) {
  const auto make = [](Preprocess* self, const Numbers& mean, const Numbers& deviation, Loose<Pair> size,
                       std::int64_t shorter_side, const std::string& interpolation, bool per_image) {
    const Pair sides = size.value.is_none() ? Pair(0) : size.get();
    const Preprocess steps{to_list(mean), to_list(deviation), sides.height, sides.width,
                           shorter_side,  interpolation,      per_image};
    steps.check();
    new (self) Preprocess(steps);
  };
  const auto size = [](const Preprocess& p) {
    return p.height > 0 ? std::optional(std::pair(p.height, p.width)) : std::nullopt;
  };
  nb::class_<Preprocess>(
      m, "Preprocess",
      "How 8-bit images become a network's input: resized to `size`, then (pixel / 255 - mean) / std.\n\n"
      "With `shorter_side`, an image is scaled to that and its centre is cut out; otherwise it is stretched.")
      .def("__init__", make, "mean"_a = 0.0, "std"_a = 1.0, "size"_a = nb::none(), "shorter_side"_a = 0,
           "interpolation"_a = "bilinear", "per_image"_a = false)
      .def_ro("per_image", &Preprocess::per_image, "Whether each image is standardised by its own mean and deviation.")
      .def_ro("mean", &Preprocess::mean)
      .def_ro("std", &Preprocess::std)
      .def_prop_ro("size", size)
      .def_ro("shorter_side", &Preprocess::shorter_side)
      .def_ro("interpolation", &Preprocess::interpolation)
      .def(
          "__call__",
          [](const Preprocess& steps, nb::handle images, std::int64_t channels) {
            const nb::list arrays(nb::module_::import_("hubel.images").attr("as_arrays")(images, channels));
            return with_views({arrays}, [&](const std::vector<ImageView>& views) { return steps(views, channels); });
          },
          "images"_a, "channels"_a = 3, "Images, as `Model.predict` takes them, as one (N, channels, H, W) tensor.")
      .def(
          "fit",
          [](const Preprocess& steps, const Array& pixels, std::int64_t channels) {
            return to_numpy(with_views({nb::make_tuple(pixels.value)}, [&](const std::vector<ImageView>& views) {
              return steps.fit(views[0], channels);
            }));
          },
          "pixels"_a, "channels"_a, "Contiguous 8-bit (H, W, C) pixels, scaled and cropped but not normalised.")
      .def("__reduce__",
           [size](const Preprocess& p) -> HUBEL_TYPED("tuple[Any, ...]") {
             return {nb::make_tuple(nb::type<Preprocess>(), nb::make_tuple(p.mean, p.std, size(p), p.shorter_side,
                                                                           p.interpolation, p.per_image))};
           })
      .def("__repr__", &Preprocess::to_string);
}

void bind_results(nb::module_& m) {
  using MaybeArray = HUBEL_TYPED("NDArray[Any] | None");
  nb::class_<Prediction>(m, "Prediction", "What a model sees in one image: a class, or a mask.")
      .def_ro("label", &Prediction::label, "The likeliest class, or -1 for a mask.")
      .def_ro("name", &Prediction::name, "That class's name.")
      .def_prop_ro(
          "probabilities",
          [](const Prediction& p) { return to_numpy(tensor(p.probabilities, {p.probabilities.size()})); },
          "Each class's probability.")
      .def_prop_ro(
          "mask",
          [](const Prediction& p) { return MaybeArray{p.mask.defined() ? to_numpy(p.mask).value : nb::none()}; },
          "From a segmenter: each pixel's class, in the image's own height and width.")
      .def("__repr__", [](const Prediction& p) {
        if (p.mask.defined())
          return nb::str("Prediction(mask of {} x {})").format(p.mask.size(0).example(), p.mask.size(1).example());
        return nb::str("Prediction(label={}, name={!r}, probability={:.3f})")
            .format(p.label, p.name, p.probabilities[p.label]);
      });
  nb::class_<Port>(m, "Port", "One of a model's inputs or outputs, with the shape that it had for the example.")
      .def_ro("name", &Port::name)
      .def_prop_ro("dtype", [](const Port& port) { return to_string(port.dtype); })
      .def_prop_ro("shape",
                   [](const Port& port) -> HUBEL_TYPED("tuple[int, ...]") { return {nb::tuple(nb::cast(port.shape))}; })
      .def("__repr__", [](const Port& port) {
        return nb::str("{}: {} {}").format(port.name, to_string(port.dtype), nb::tuple(nb::cast(port.shape)));
      });
  nb::class_<ProfileRow>(m, "ProfileRow", "One kernel of a plan, with its median time.")
      .def_ro("module", &ProfileRow::module)
      .def_ro("operations", &ProfileRow::operations)
      .def_ro("shape", &ProfileRow::shape)
      .def_ro("milliseconds", &ProfileRow::milliseconds)
      .def_ro("flops", &ProfileRow::flops)
      .def_ro("bytes", &ProfileRow::bytes)
      .def_ro("saving", &ProfileRow::saving)
      .def_ro("tasks", &ProfileRow::tasks);
  nb::class_<Profile>(m, "Profile", "Where a plan's time goes. It prints as a table.")
      .def_ro("rows", &Profile::rows)
      .def_ro("arena_bytes", &Profile::arena_bytes)
      .def_prop_ro("milliseconds", &Profile::milliseconds)
      .def("__repr__", &Profile::to_string);
}

void bind_listing(nb::module_& m) {
  using Value = Listing::Value;
  using Step = Listing::Step;
  nb::class_<Value>(m, "ListedValue")
      .def_prop_ro("dtype", [](const Value& value) { return to_string(value.dtype); })
      .def_ro("shape", &Value::shape)
      .def_prop_ro("contents",
                   [](const Value& v) { return v.contents.defined() ? std::optional(v.contents) : std::nullopt; })
      .def_ro("name", &Value::name);
  nb::class_<Step>(m, "ListedStep")
      .def_ro("operation", &Step::operation)
      .def_ro("inputs", &Step::inputs)
      .def_ro("outputs", &Step::outputs)
      .def_ro("ints", &Step::ints)
      .def_ro("symbols", &Step::symbols)
      .def_ro("reals", &Step::reals);
  nb::class_<Listing>(m, "Listing")
      .def_ro("values", &Listing::values)
      .def_ro("steps", &Listing::steps)
      .def_ro("symbols", &Listing::symbols)
      .def_ro("inputs", &Listing::inputs)
      .def_ro("outputs", &Listing::outputs);
}

}  // namespace

void bind_model(nb::module_& m) {
  using Handle = std::shared_ptr<nn::Module>;
  bind_preprocess(m);
  bind_results(m);
  bind_listing(m);
  nb::class_<Model>(m, "Model")
      .def("call",
           [](const Model& model, Loose<Tensors> inputs) {
             if (nb::isinstance<nb::tuple>(inputs.value) && nb::len(inputs.value) == 1) {
               const BufferView view(inputs.value[0]);
               if (const float* const values = view.row_major_floats())
                 return released([&, shape = view.shape()] { return model.call(values, shape); });
             }
             return released([&model, tensors = inputs.get()] { return model.call(tensors); });
           })
      .def("predict",
           [](const Model& model, const HUBEL_TYPED("Sequence[NDArray[Any]]") & images) {
             return with_views(images, [&](const std::vector<ImageView>& views) { return model.predict(views); });
           })
      .def("predict_prepared",
           [](const Model& model, const Tensor& batch) {
             return released([&] { return model.predict_prepared(batch); });
           })
      .def("save",
           [](const Model& model, nb::handle path) { released([&model, name = to_path(path)] { model.save(name); }); })
      .def("to_bytes",
           [](const Model& model) {
             const std::string bytes = released([&] { return model.to_bytes(); });
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("listing", &Model::listing)
      .def("with_settings", &Model::with_settings)
      .def("renamed", &Model::renamed)
      .def("to", &Model::to)
      .def_prop_ro("device", &Model::device)
      .def("to_module", [](const Model& model) { return Handle(model.to_module()); })
      .def("bare_module", [](const Model& model, std::int64_t number) { return Handle(model.bare_module(number)); })
      .def_static("number_of", &Model::number_of)
      .def_prop_ro("inputs", &Model::inputs, nb::rv_policy::copy)
      .def_prop_ro("outputs", &Model::outputs, nb::rv_policy::copy)
      .def_prop_ro("preprocess", &Model::preprocess, nb::rv_policy::copy)
      .def_prop_ro("classes", &Model::classes)
      .def("summary", &Model::summary)
      .def("profile", [](const Model& model, Loose<Tensors> inputs, int repeats) {
        return released([&model, repeats, tensors = inputs.get()] { return model.profile(tensors, repeats); });
      });
  m.def("compile",
        [](nn::Module& module, Loose<Tensors> example, const Preprocess& preprocess,
           const std::vector<std::string>& classes) { return compile(module, example.get(), preprocess, classes); });
  m.def("load", [](nb::handle path) { return released([name = to_path(path)] { return load(name); }); });
  m.def("load_bytes", [](const nb::bytes& bytes) { return load_bytes({bytes.c_str(), bytes.size()}); });
}

}  // namespace hubel::python
