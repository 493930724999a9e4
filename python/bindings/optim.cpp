// The engine's side of hubel.optim.

#include "convert.h"

namespace hubel::python {
namespace {

using namespace optim;
using std::int64_t;
using Words = const std::string&;

template <class Schedule, class... Arguments>
void add_schedule(nb::module_& m, const char* name) {
  nb::class_<Schedule, LRScheduler>(m, name).def(nb::init<Optimizer&, Arguments...>(), nb::keep_alive<1, 2>());
}

}  // namespace

void bind_optim(nb::module_& m) {
  nb::class_<ParamGroup>(m, "ParamGroup")
      .def(nb::init<>())
      .def_rw("lr", &ParamGroup::lr)
      .def_rw("weight_decay", &ParamGroup::weight_decay)
      .def_rw("momentum", &ParamGroup::momentum)
      .def_rw("dampening", &ParamGroup::dampening)
      .def_rw("nesterov", &ParamGroup::nesterov)
      .def_rw("betas", &ParamGroup::betas)
      .def_rw("eps", &ParamGroup::eps)
      .def_rw("ns_steps", &ParamGroup::ns_steps);

  // Groups travel as copies, since adding one moves the others.
  nb::class_<Optimizer>(m, "Optimizer")
      .def("__init__",
           [](Optimizer* self, Words kind, ParamGroup group, const Tensors& params) {
             group.params = params;
             new (self) Optimizer(kind == "SGD"    ? Optimizer::Kind::SGD
                                  : kind == "Adam" ? Optimizer::Kind::Adam
                                  : kind == "Muon" ? Optimizer::Kind::Muon
                                                   : Optimizer::Kind::AdamW,
                                  std::move(group));
           })
      .def("add_group", [](Optimizer& optimizer, const Tensors& params) { optimizer.add_param_group(params); })
      .def("get_group", [](Optimizer& optimizer, size_t index) { return optimizer.param_group(index); })
      .def("set_group",
           [](Optimizer& optimizer, size_t index, ParamGroup group) {
             group.params = optimizer.param_group(index).params;
             optimizer.param_group(index) = std::move(group);
           })
      .def("check", &Optimizer::check)
      .def("step", &Optimizer::step, nb::call_guard<nb::gil_scoped_release>())
      .def("zero_grad", &Optimizer::zero_grad)
      .def("state_dict",
           [](const Optimizer& optimizer) -> HUBEL_TYPED("dict[str, Tensor]") {
             return {to_dict(optimizer.state_dict())};
           })
      .def("load_state_dict",
           [](Optimizer& optimizer, nb::handle state) { optimizer.load_state_dict(to_named_tensors(state)); });
  m.def("clip_grad_norm_", function(clip_grad_norm_), "parameters"_a, "max_norm"_a);
  m.def("clip_grad_value_", function(clip_grad_value_), "parameters"_a, "clip_value"_a);

  nb::class_<LRScheduler::State>(m, "ScheduleState")
      .def_rw("steps", &LRScheduler::State::steps)
      .def_rw("best", &LRScheduler::State::best)
      .def_rw("bad_epochs", &LRScheduler::State::bad_epochs)
      .def_rw("cooldown", &LRScheduler::State::cooldown);
  nb::class_<LRScheduler>(m, "LRScheduler")
      .def("step", &LRScheduler::step, "metric"_a.none())
      .def_rw("state", &LRScheduler::state)
      .def("__repr__", &LRScheduler::to_string);
  add_schedule<StepLR, int64_t, double>(m, "StepLR");
  add_schedule<MultiStepLR, std::vector<int64_t>, double>(m, "MultiStepLR");
  add_schedule<CosineAnnealingLR, int64_t, double>(m, "CosineAnnealingLR");
  add_schedule<OneCycleLR, std::vector<double>, int64_t, double, Words, bool, double, double, double, double>(
      m, "OneCycleLR");
  add_schedule<ReduceLROnPlateau, Words, double, int64_t, double, int64_t, double>(m, "ReduceLROnPlateau");
}

}  // namespace hubel::python
