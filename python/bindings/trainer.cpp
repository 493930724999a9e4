// The engine's side of hubel.Trainer.

#include "convert.h"

namespace hubel::python {
namespace {

using std::int64_t;
using State = HUBEL_TYPED("tuple[Any, ...]");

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
  nb::class_<Progress>(m, "Progress", "Where `Trainer.fit` stands after a step.")
      .def_ro("epoch", &Progress::epoch, "Counted from 1.")
      .def_ro("batch", &Progress::batch, "The steps done in this epoch.")
      .def_ro("batches", &Progress::batches, "The steps in an epoch, or 0 for an iterable of batches.")
      .def_ro("loss", &Progress::loss, "The mean over this epoch so far.")
      .def_ro("samples", &Progress::samples, "How many this step took.");
  nb::class_<Scores>(m, "Scores")
      .def(nb::init())
      .def(
          "add",
          [](Scores& scores, Loose<Tensor> predicted, Loose<Tensor> labels, int64_t classes,
             std::optional<int64_t> ignored) { scores.add(predicted.get(), labels.get(), classes, ignored); },
          "predicted"_a, "labels"_a, "classes"_a, "ignored"_a.none())
      .def_ro("labelled", &Scores::labelled)
      .def_ro("found", &Scores::found)
      .def_ro("correct", &Scores::correct)
      .def("evaluation", &Scores::evaluation);
}

}  // namespace

void bind_trainer(nb::module_& m) {
  bind_results(m);
  nb::class_<FitOptions>(m, "FitOptions")
      .def(nb::init())
      .def_rw("epochs", &FitOptions::epochs)
      .def_rw("batch_size", &FitOptions::batch_size)
      .def_rw("shuffle", &FitOptions::shuffle)
      .def_rw("balanced", &FitOptions::balanced)
      .def_rw("accumulate", &FitOptions::accumulate)
      .def_rw("average", &FitOptions::average)
      .def_rw("keep_best", &FitOptions::keep_best)
      .def_rw("patience", &FitOptions::patience)
      .def_rw("watch", &FitOptions::watch)
      .def_rw("checkpoint_seconds", &FitOptions::checkpoint_seconds)
      .def_rw("settings", &FitOptions::settings);
  nb::class_<Trainer>(m, "Trainer")
      .def(
          "__init__",
          [](Trainer* self, nn::Module& network, optim::Optimizer& optimizer, std::shared_ptr<nn::Module> loss,
             const Preprocess& preprocess, const Augment& augment, optim::LRScheduler* schedule,
             std::optional<double> clip_grad_norm, Collective* collective) {
            new (self) Trainer(network, optimizer, std::move(loss),
                               {preprocess, augment, schedule, clip_grad_norm, collective});
          },
          "network"_a, "optimizer"_a, "loss"_a, "preprocess"_a, "augment"_a, "schedule"_a.none(),
          "clip_grad_norm"_a.none(), "collective"_a.none(), nb::keep_alive<1, 9>(), nb::keep_alive<1, 2>(),
          nb::keep_alive<1, 3>(), nb::keep_alive<1, 7>())
      .def("step",
           [](Trainer& trainer, Loose<Tensor> inputs, Loose<Tensor> targets) {
             return released([&trainer, x = inputs.get(), y = targets.get()] { return trainer.step(x, y); });
           })
      .def(
          "fit",
          [](Trainer& trainer, const Data& train, const Data* validation, FitOptions options, nb::handle checkpoint,
             const std::function<void(std::vector<Epoch>, int64_t)>& on_start,
             const std::function<bool(Progress)>& on_step, const std::function<bool(Epoch)>& on_epoch) {
            options.checkpoint = to_path(checkpoint);
            if (validation != nullptr) options.validation = *validation;
            options.on_start = on_start;
            // Python also handles Ctrl-C inside this call.
            options.on_step = on_step;
            options.on_epoch = on_epoch;
            return released([&] { return trainer.fit(train, options); });
          },
          "train"_a, "validation"_a.none(), "options"_a, "checkpoint"_a, "on_start"_a, "on_step"_a, "on_epoch"_a)
      .def("evaluate", [](Trainer& trainer, const Data& data,
                          int64_t batch_size) { return released([&] { return trainer.evaluate(data, batch_size); }); })
      .def("profile",
           [](Trainer& trainer, Loose<Tensor> inputs, Loose<Tensor> targets, int repeats) {
             return released(
                 [&trainer, repeats, x = inputs.get(), y = targets.get()] { return trainer.profile(x, y, repeats); });
           })
      .def_static("batches_per_epoch", &Trainer::batches_per_epoch);
}

}  // namespace hubel::python
