#include "hubel/model.h"

#include <mutex>

#include "core/archive.h"
#include "graph/recorder.h"
#include "hubel/runtime.h"
#include "model/traced_module.h"
#include "nn/access.h"
#include "plan/cache.h"
#include "plan/inference.h"

namespace hubel {

namespace {

void apply_settings(Blueprint& blueprint, const Preprocess& preprocess, const std::vector<std::string>& classes) {
  const Dims& scores = blueprint.outputs[0].shape;
  require(classes.empty() || (scores.size() >= 2 && std::max<Index>(scores[1], 2) == std::ssize(classes)), "compile",
          "got ", classes.size(), " class names for an output of shape ", scores);
  if (blueprint.inputs.size() == 1 && blueprint.inputs[0].shape.size() == 4)
    preprocess.check(blueprint.inputs[0].shape[1]);
  blueprint.preprocess = preprocess;
  blueprint.classes = classes;
}

/// Kernels may read past the end of their inputs, so borrowed memory goes through a copy. A plan makes that for a
/// few samples at a time, and drops it before a dense layer.
Tensor copied_as(const Tensor& rows, const Dims& dims) {
  const Tensor shaped = reshape(rows, to_shape(dims));
  return same_storage_order(dims_of(rows), dims) ? run(cast_op, {shaped}, {static_cast<int>(DType::Float32)}) : shaped;
}

Tensor only(const Tensors& outputs) {
  require(outputs.size() == 1, "Model", "this model has ", outputs.size(), " outputs; use call()");
  return outputs.front();
}

void rename(std::vector<Port>& ports, const std::vector<std::string>& names) {
  require(names.size() == ports.size(), "Model", "expected ", ports.size(), " names, got ", names.size());
  for (size_t i = 0; i < ports.size(); ++i) ports[i].name = names[i];
}

}  // namespace

struct Model::Impl {
  Impl(Blueprint drawn, Device where) : Impl(std::make_shared<const Blueprint>(std::move(drawn)), where) {}
  Impl(std::shared_ptr<const Blueprint> shared, Device where)
      : blueprint(std::move(shared)), device(where), root(TracedModule::build(blueprint)) {
    blueprint->preprocess.check();
    root->eval().to(device_name(device));
  }

  Tensors forward(const Tensors& inputs) const {
    const std::vector<Port>& ports = blueprint->inputs;
    if (inputs.size() != ports.size())
      fail<ErrorKind::Type>("Model", "expected ", ports.size(), " inputs, got ", inputs.size());
    for (size_t i = 0; i < ports.size(); ++i) {
      if (inputs[i].dtype() != ports[i].dtype) {
        fail<ErrorKind::Type>("Model", "expected ", to_string(ports[i].dtype), " values, got ",
                              to_string(inputs[i].dtype()),
                              inputs[i].dtype() == DType::UInt8 ? "; predict() takes 8-bit images" : "");
      }
      require(dims_of(inputs[i]).size() == ports[i].shape.size(), "Model", "expected ", ports[i].shape.size(),
              " axes, as in shape ", ports[i].shape, ", got ", dims_of(inputs[i]));
    }
    const NoGrad no_grad;
    return root->call(inputs);
  }

  /// Given `borrowed_as`, the one input is a caller's memory, with a row for each sample of that shape.
  std::shared_ptr<const Inference> plan_for(const Tensors& inputs, const Dims& borrowed_as = {}) const {
    PlanKey key;
    start_key(key, inputs);
    if (!borrowed_as.empty()) key.push_back(std::numeric_limits<std::int64_t>::min());
    key.insert(key.end(), borrowed_as.begin(), borrowed_as.end());
    const std::lock_guard lock(mutex);
    return plans.find_or_build(key, [&] {
      const DeviceScope scope(device);
      Recorder recorder(Recorder::Mode::Concrete);
      Tensors placeholders;
      for (const Tensor& x : inputs) placeholders.push_back(recorder.add_input(type_of(x)));
      if (!borrowed_as.empty()) placeholders[0] = copied_as(placeholders[0], borrowed_as);
      return Inference::make(recorder.finish(forward(placeholders)));
    });
  }

  std::shared_ptr<const Blueprint> blueprint;
  Device device;
  nn::ModulePtr root;
  mutable std::mutex mutex;
  mutable PlanCache<Inference> plans;
};

Tensors Model::call(const Tensors& inputs) const {
  if (is_tracing()) return impl_->forward(inputs);
  return impl_->plan_for(inputs)->run(inputs);
}

Tensors Model::call(const float* values, const Shape& shape) const {
  const Dims dims(shape.begin(), shape.end());
  const bool is_filled = values != nullptr && dims.size() >= 2 && std::ranges::min(dims) > 0;
  if (!is_filled || is_tracing() || impl_->device != Device::Cpu) return call({tensor(values, shape).anywhere()});
  const Tensor rows = placeholder({DType::Float32, {dims[0], element_count(dims) / dims[0]}}, Device::Cpu);
  rows.impl().storage = std::make_shared<Buffer>(Buffer::borrow(values));
  return impl_->plan_for({rows}, dims)->run({rows});
}

Tensor Model::operator()(const Tensor& x) const { return only(call({x})); }
Tensor Model::operator()(const float* values, const Shape& shape) const { return only(call(values, shape)); }

Profile Model::profile(const Tensors& inputs, int repeats) const {
  const auto plan = impl_->plan_for(inputs);
  return time_rows(plan->describe(), repeats, [&](std::vector<double>* times) { plan->run(inputs, times); });
}

std::string Model::summary() const {
  Tensors example;
  for (const Port& port : inputs()) example.push_back(placeholder({port.dtype, port.shape}, impl_->device));
  return to_module()->summary(example);
}

void Model::save(const std::string& path) const { write_file(path, to_bytes()); }
std::string Model::to_bytes() const { return encode(*impl_->blueprint); }
std::string Model::device() const { return device_name(impl_->device); }

Model Model::to(const std::string& device) const {
  const Device target = open_device(device);
  return target == impl_->device ? *this : Model(std::make_shared<const Impl>(impl_->blueprint, target));
}

Model Model::with_settings(const Preprocess& preprocess, const std::vector<std::string>& classes) const {
  Blueprint blueprint = *impl_->blueprint;
  apply_settings(blueprint, preprocess, classes);
  return Model(std::make_shared<const Impl>(std::move(blueprint), impl_->device));
}

Model Model::renamed(const std::vector<std::string>& inputs, const std::vector<std::string>& outputs) const {
  Blueprint blueprint = *impl_->blueprint;
  rename(blueprint.inputs, inputs);
  rename(blueprint.outputs, outputs);
  return Model(std::make_shared<const Impl>(std::move(blueprint), impl_->device));
}

nn::ModulePtr Model::to_module() const {
  nn::ModulePtr module = TracedModule::build(impl_->blueprint);
  module->to(device());
  return module;
}

nn::ModulePtr Model::bare_module(std::int64_t number) const {
  require(number >= 0 && number < std::ssize(impl_->blueprint->modules), "Model", "has no module ", number);
  return std::make_shared<TracedModule>(impl_->blueprint, static_cast<int>(number));
}

std::int64_t Model::number_of(const nn::Module& module) {
  const auto* const traced = dynamic_cast<const TracedModule*>(&module);
  return traced != nullptr ? traced->number() : -1;
}

const std::vector<Port>& Model::inputs() const { return impl_->blueprint->inputs; }
const std::vector<Port>& Model::outputs() const { return impl_->blueprint->outputs; }
const Preprocess& Model::preprocess() const { return impl_->blueprint->preprocess; }
const std::vector<std::string>& Model::classes() const { return impl_->blueprint->classes; }

Model compile(nn::Module& module, const Tensors& example, const Preprocess& preprocess,
              const std::vector<std::string>& classes) {
  require(!is_tracing(), "compile", "cannot run inside a module that is being traced");
  const DeviceScope scope(nn::device_for(module));
  // 8-bit images stand for what the preprocessing makes of them.
  Tensors inputs = example;
  if (inputs.size() == 1 && inputs[0].ndim() == 4) {
    Dims dims = dims_of(inputs[0]);
    preprocess.check(dims[1]);
    if (preprocess.height > 0) dims = {dims[0], dims[1], preprocess.height, preprocess.width};
    if (inputs[0].dtype() == DType::UInt8) inputs[0] = placeholder({DType::Float32, dims});
  }
  Blueprint blueprint = draw_blueprint(module, inputs);
  apply_settings(blueprint, preprocess, classes);
  return Model(std::make_shared<const Model::Impl>(std::move(blueprint), default_device()));
}

Model load(const std::string& path) {
  return Model(
      std::make_shared<const Model::Impl>(decode(read_archive(path, FileKind::Model), path), default_device()));
}
Model load_bytes(std::string_view bytes) {
  return Model(std::make_shared<const Model::Impl>(decode(bytes, "model"), default_device()));
}

}  // namespace hubel
