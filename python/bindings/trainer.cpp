// The engine's side of hubel.Trainer.

#include "convert.h"

namespace hubel::python {
namespace {

using std::int64_t;
using State = HUBEL_TYPED("tuple[Any, ...]");
using Samples = std::pair<Tensor, Tensor>;

void bind_results(nb::module_& m) {
  nb::class_<Evaluation>(m, "Evaluation", "A network's results on a data set.")
      .def_ro("loss", &Evaluation::loss)
      .def_ro("accuracy", &Evaluation::accuracy, "From 0 to 1, or None if the targets are not class labels.")
      .def_ro("mean_iou", &Evaluation::mean_iou, "Intersection over union, averaged over the classes that occur.")
      .def_prop_ro(
          "confusion",
          [](const Evaluation& e) -> HUBEL_TYPED("NDArray[Any] | None") {
            return {e.confusion.defined() ? to_numpy(e.confusion).value : nb::none()};
          },
          "From `evaluate`: counts in shape (label, prediction).")
      .def("__getstate__",
           [](const Evaluation& e) -> State {
             return {nb::make_tuple(e.loss, e.accuracy, e.mean_iou,
                                    e.confusion.defined() ? nb::cast(e.confusion) : nb::none())};
           })
      .def("__setstate__",
           [](Evaluation* self, const State& s) {
             using Share = std::optional<double>;
             new (self) Evaluation{nb::cast<double>(s.value[0]), nb::cast<Share>(s.value[1]),
                                   nb::cast<Share>(s.value[2]), convert<Tensor>(s.value[3])};
           })
      .def("__repr__", [](const Evaluation& e) {
        return nb::str("Evaluation(loss={:.5g}, accuracy={})").format(e.loss, e.accuracy);
      });
  nb::class_<Epoch>(m, "Epoch", "One finished epoch of `Trainer.fit`.")
      .def_ro("number", &Epoch::number, "Counted from 1.")
      .def_ro("loss", &Epoch::loss, "The mean training loss.")
      .def_ro("lr", &Epoch::lr, "The first group's learning rate at the last step.")
      .def_ro("seconds", &Epoch::seconds, "The time in training steps.")
      .def_ro("validation", &Epoch::validation)
      .def("__getstate__",
           [](const Epoch& e) -> State {
             return {nb::make_tuple(e.number, e.loss, e.lr, e.seconds, std::optional(e.validation))};
           })
      .def("__setstate__",
           [](Epoch* self, const State& s) {
             new (self) Epoch{nb::cast<int64_t>(s.value[0]), nb::cast<double>(s.value[1]), nb::cast<double>(s.value[2]),
                              nb::cast<double>(s.value[3]), nb::cast<std::optional<Evaluation>>(s.value[4])};
           })
      .def("__repr__", [](const Epoch& e) {
        return nb::str("Epoch(number={}, loss={:.5g}, lr={:.3g}, seconds={:.3g}, validation={})")
            .format(e.number, e.loss, e.lr, e.seconds, e.validation);
      });
}

}  // namespace

void bind_trainer(nb::module_& m) {
  bind_results(m);
  using Span = std::pair<double, double>;
  nb::class_<Augment>(
      m, "Augment",
      "Random changes to training images; masks move with them.\n\n"
      "`padding` shifts by up to that many pixels, and `flip` mirrors. `scale` and `ratio` are the ranges of a\n"
      "resized crop's area and shape. `rotation` is in degrees, and `zoom` and `colour` are shares, each either way.\n"
      "What comes into view is zeros, or with `repeat_edge` the image's edge.")
      .def(nb::init<int64_t, bool, Span, Span, double, double, double, bool>(), "padding"_a = 0, "flip"_a = false,
           "scale"_a = Span(1, 1), "ratio"_a = Span(1, 1), "rotation"_a = 0.0, "zoom"_a = 0.0, "colour"_a = 0.0,
           "repeat_edge"_a = false)
      .def_ro("padding", &Augment::padding)
      .def_ro("flip", &Augment::flip)
      .def("__reduce__",
           [](const Augment& a) -> HUBEL_TYPED("tuple[Any, ...]") {
             return {nb::make_tuple(nb::type<Augment>(), nb::make_tuple(a.padding, a.flip, a.scale, a.ratio, a.rotation,
                                                                        a.zoom, a.colour, a.repeat_edge))};
           })
      .def("__repr__", &Augment::to_string);

  nb::class_<Trainer>(m, "Trainer")
      .def(
          "__init__",
          [](Trainer* self, nn::Module& network, optim::Optimizer& optimizer, std::shared_ptr<nn::Module> loss,
             const Preprocess& preprocess, const Augment& augment, optim::LRScheduler* schedule,
             std::optional<double> clip_grad_norm) {
            new (self) Trainer(network, optimizer, std::move(loss), {preprocess, augment, schedule, clip_grad_norm});
          },
          "network"_a, "optimizer"_a, "loss"_a, "preprocess"_a, "augment"_a, "schedule"_a.none(),
          "clip_grad_norm"_a.none(), nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>(), nb::keep_alive<1, 7>())
      .def("step",
           [](Trainer& trainer, Loose<Tensor> inputs, Loose<Tensor> targets) {
             return released([&trainer, x = inputs.get(), y = targets.get()] { return trainer.step(x, y); });
           })
      .def(
          "fit",
          [](Trainer& trainer, const Samples& train, const std::optional<Samples>& validation, int64_t epochs,
             int64_t batch_size, bool shuffle, bool balanced, nb::handle checkpoint,
             const std::function<void(int64_t, int64_t, int64_t, double)>& on_step,
             const std::function<bool(Epoch)>& on_epoch) {
            FitOptions options{epochs, batch_size, {}, shuffle, to_path(checkpoint), balanced};
            if (validation) options.validation = {validation->first, validation->second};
            // Python also handles Ctrl-C inside this call.
            options.on_step = [&](const Progress& p) {
              on_step(p.epoch, p.batch, p.batches, p.loss);
              return true;
            };
            options.on_epoch = on_epoch;
            return released([&] { return trainer.fit({train.first, train.second}, options); });
          },
          "train"_a, "validation"_a.none(), "epochs"_a, "batch_size"_a, "shuffle"_a, "balanced"_a, "checkpoint"_a,
          "on_step"_a, "on_epoch"_a)
      .def("evaluate",
           [](Trainer& trainer, const Samples& data, int64_t batch_size) {
             return released([&] { return trainer.evaluate({data.first, data.second}, batch_size); });
           })
      .def("profile",
           [](Trainer& trainer, Loose<Tensor> inputs, Loose<Tensor> targets, int repeats) {
             return released(
                 [&trainer, repeats, x = inputs.get(), y = targets.get()] { return trainer.profile(x, y, repeats); });
           })
      .def_static("batches_per_epoch", &Trainer::batches_per_epoch);
}

}  // namespace hubel::python
