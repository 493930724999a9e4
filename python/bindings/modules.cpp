// The engine's side of hubel.nn: each Python module holds one of these.

#include "convert.h"

namespace hubel::python {
namespace {

using Handle = std::shared_ptr<nn::Module>;
using std::int64_t;
using Words = const std::string&;
using Stride = std::optional<Pair>;

template <class Layer, class... Arguments>
Handle make(const Arguments&... arguments) {
  return std::make_shared<Layer>(arguments...);
}

/// The Python classes hold the names and the defaults of the arguments, and pass all of them.
template <class... Arguments>
void add_maker(nb::dict& makers, const char* name, Handle (*maker)(Arguments...)) {
  [&]<size_t... i>(std::index_sequence<i...>) {
    makers[name] = nb::cpp_function(function(maker), (static_cast<void>(i), nb::arg().none())..., nb::name(name));
  }(std::index_sequence_for<Arguments...>());
}

template <class Layer, class... Arguments>
void add_layer(nb::dict& makers, const char* name) {
  add_maker(makers, name, make<Layer, Arguments...>);
}

Handle make_perceptron_pool(Pair window, Stride stride, int64_t units, Pair padding, bool bias, Words activation,
                            Words sharing, Words init, int64_t channels, Pair input_size) {
  return make<nn::PerceptronPool>(window, stride, units, padding, bias, activation, init,
                                  nn::Sharing{sharing, channels, input_size});
}

Handle make_c_layer(int64_t in_maps, int64_t out_maps, Pair kernel_size, int order, const Tensor& templates,
                    double rate, const Tensor& assignment, const nn::Connections& connections, Pair stride,
                    Pair padding, Words activation) {
  return make<nn::CLayer>(in_maps, out_maps, kernel_size, order, Fields{templates, rate, assignment}, connections,
                          stride, padding, activation);
}

Handle make_conv2d(int64_t in_channels, int64_t out_channels, Loose<Pair> kernel_size, Loose<Pair> stride,
                   const PaddingArgument& padding, Loose<Pair> dilation, int64_t groups, bool bias,
                   Words padding_mode) {
  return make<nn::Conv2d>(in_channels, out_channels, kernel_size.get(), stride.get(),
                          to_padding(padding, kernel_size.get(), stride.get(), dilation.get()), dilation.get(), groups,
                          bias, padding_mode);
}

nb::dict layer_makers() {
  nb::dict makers;
  makers["Conv2d"] = nb::cpp_function(make_conv2d, nb::name("Conv2d"));
  add_layer<nn::Module>(makers, "Module");
  add_layer<nn::Linear, int64_t, int64_t, bool>(makers, "Linear");
  add_layer<nn::BatchNorm1d, int64_t, double, double, bool, bool>(makers, "BatchNorm1d");
  add_layer<nn::BatchNorm2d, int64_t, double, double, bool, bool>(makers, "BatchNorm2d");
  add_layer<nn::MaxPool2d, Pair, Stride, Pair, Pair, bool>(makers, "MaxPool2d");
  add_layer<nn::AvgPool2d, Pair, Stride, Pair, bool, bool>(makers, "AvgPool2d");
  add_layer<nn::AdaptiveAvgPool2d, Pair>(makers, "AdaptiveAvgPool2d");
  add_layer<nn::Flatten, int, int>(makers, "Flatten");
  add_layer<nn::Dropout, double>(makers, "Dropout");
  add_layer<nn::Identity>(makers, "Identity");
  add_layer<nn::ReLU>(makers, "ReLU");
  add_layer<nn::LeakyReLU, double>(makers, "LeakyReLU");
  add_layer<nn::Sigmoid>(makers, "Sigmoid");
  add_layer<nn::Tanh>(makers, "Tanh");
  add_layer<nn::GELU, Words>(makers, "GELU");
  add_layer<nn::SiLU>(makers, "SiLU");
  add_layer<nn::Softmax, int>(makers, "Softmax");
  add_layer<nn::ConvTranspose2d, int64_t, int64_t, Pair, Pair, Pair, Pair, int64_t, bool, Pair>(makers,
                                                                                                "ConvTranspose2d");
  add_layer<nn::Upsample, Stride, std::vector<double>, Words, bool>(makers, "Upsample");
  add_layer<nn::PixelShuffle, int64_t>(makers, "PixelShuffle");
  add_maker(makers, "PerceptronPool", make_perceptron_pool);
  add_layer<nn::PerceptronUpscale, int64_t, int64_t, bool, Words>(makers, "PerceptronUpscale");
  add_maker(makers, "CLayer", make_c_layer);
  add_layer<nn::SLayer, int64_t, int64_t>(makers, "SLayer");
  add_layer<nn::ScaledTanh>(makers, "ScaledTanh");
  add_layer<nn::StochasticPool, Pair, Stride, Pair>(makers, "StochasticPool");
  add_layer<nn::MixedPool, Pair, Stride, Pair>(makers, "MixedPool");
  add_layer<nn::GatedPool, Pair, Stride, Pair>(makers, "GatedPool");
  add_layer<nn::DetailPreservingPool, Pair, Stride, Pair>(makers, "DetailPreservingPool");
  add_layer<nn::GuidedPool, int64_t, Pair, Stride, Pair>(makers, "GuidedPool");
  add_layer<nn::ISPGaussPool, int64_t, Pair, Stride, Pair>(makers, "ISPGaussPool");
  add_layer<nn::HalfGaussPool, int64_t, Pair, Stride, Pair>(makers, "HalfGaussPool");
  add_layer<nn::MLPPool, std::vector<int64_t>, Pair, Stride, Pair, bool, Words, Words, Words>(makers, "MLPPool");
  add_layer<nn::CrossEntropyLoss, Tensor, int64_t, Words, double>(makers, "CrossEntropyLoss");
  add_layer<nn::MSELoss, Words>(makers, "MSELoss");
  add_layer<nn::L1Loss, Words>(makers, "L1Loss");
  add_layer<nn::BCEWithLogitsLoss, Tensor, Words, Tensor>(makers, "BCEWithLogitsLoss");
  return makers;
}

template <class Parts>
std::vector<std::string> paths_of(const Parts& parts) {
  std::vector<std::string> paths;
  paths.reserve(parts.size());
  for (const auto& part : parts) paths.push_back(part.first);
  return paths;
}

}  // namespace

void bind_modules(nb::module_& m) {
  using nn::Module;
  const auto forward = [](Tensors (Module::*run)(const Tensors&)) {
    return [run](Module& module, Loose<Tensors> inputs) {
      return released([&module, run, tensors = inputs.get()] { return (module.*run)(tensors); });
    };
  };
  nb::class_<Module>(m, "Module")
      .def("call", forward(&Module::call))
      .def("forward", forward(&Module::forward_all))
      .def("run", &Module::run)
      .def("specialise", &Module::specialise, "type_name"_a, "forward"_a.none())
      .def("register_tensor", [](Module& module, Words name, const Tensor& value,
                                 bool is_parameter) { module.register_tensor(name, value, is_parameter); })
      .def("add_module", [](Module& module, Words name, Handle child) { module.add_module(name, std::move(child)); })
      .def("to", [](Module& module, Words device) { module.to(device); })
      .def("remove", &Module::remove)
      .def("parts",
           [](const Module& module) {
             std::vector<std::pair<std::string, std::variant<Tensor, Handle>>> parts;
             for (const auto& [name, tensor] : module.named_parameters(false)) parts.emplace_back(name, tensor);
             for (const auto& [name, tensor] : module.named_buffers(false)) parts.emplace_back(name, tensor);
             for (const auto& [name, child] : module.named_children()) parts.emplace_back(name, Handle(child));
             return parts;
           })
      .def("module_paths", [](const Module& module) { return paths_of(module.named_modules()); })
      .def("parameter_paths",
           [](const Module& module, bool recurse) { return paths_of(module.named_parameters(recurse)); })
      .def("buffer_paths", [](const Module& module, bool recurse) { return paths_of(module.named_buffers(recurse)); })
      .def("state_dict",
           [](const Module& module) -> HUBEL_TYPED("dict[str, Tensor]") { return {to_dict(module.state_dict())}; })
      .def("load_state_dict", [](Module& module, nb::handle state,
                                 bool strict) { return module.load_state_dict(to_named_tensors(state), strict); })
      .def_prop_ro("training", &Module::training)
      .def_prop_ro("frozen", &Module::frozen)
      .def("set_modes", &Module::set_modes)
      .def("freeze", [](Module& module, bool frozen) { module.freeze(frozen); })
      .def("zero_grad", &Module::zero_grad)
      .def("touch", &Module::touch)
      .def_prop_ro("type_name", &Module::type_name)
      .def_prop_ro("settings", &Module::settings)
      .def("set_setting", &Module::set_setting)
      .def("summary", [](Module& module, Loose<Tensors> example) { return module.summary(example.get()); })
      .def("__repr__", &Module::to_string);
  m.def("random_templates", function(nn::random_templates), "kernel_size"_a, "count"_a, "radius"_a);
  m.def("make_layer",
        [makers = layer_makers().release()](const nb::str& name, nb::handle arguments) -> HUBEL_TYPED("Module") {
          return {makers[name](*arguments)};
        });
}

}  // namespace hubel::python
