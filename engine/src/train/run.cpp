// One call of `fit`: its epochs, its checkpoints, and the weights that it ends with.

#include <chrono>
#include <cmath>

#include "core/archive.h"
#include "train/average.h"
#include "train/training.h"

namespace hubel {
namespace {

using Clock = std::chrono::steady_clock;
double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

void check_options(const FitOptions& o, const optim::LRScheduler* schedule) {
  require(o.epochs >= 0 && o.epochs <= 1'000'000, "Trainer", "epochs must be from 0 to 1000000, got ", o.epochs);
  require(o.accumulate >= 1 && o.accumulate <= 1 << 16, "Trainer", "accumulate must be from 1 to 65536, got ",
          o.accumulate);
  require(o.average >= 0 && o.average < 1, "Trainer", "average is a decay from 0 to below 1, such as 0.99; got ",
          o.average);
  require(o.patience.value_or(1) >= 1, "Trainer", "patience must be at least 1, got ", o.patience.value_or(1));
  require(o.watch == "auto" || o.watch == "loss" || o.watch == "accuracy" || o.watch == "mean_iou", "Trainer",
          "watch must be 'auto', 'loss', 'accuracy' or 'mean_iou', got '", o.watch, "'");
  require(o.validation || !(o.keep_best || o.patience), "Trainer", "keep_best and patience need validation data");
  require(schedule == nullptr || !schedule->maximises() || o.validation, "Trainer",
          "a schedule with mode 'max' watches the validation accuracy, so fit needs validation data");
}

/// Larger is better.
std::pair<double, double> merit(const Epoch& epoch, const std::string& watch) {
  const Evaluation result = epoch.validation.value_or(Evaluation{epoch.loss, {}});
  const std::optional<double> share = watch == "mean_iou" ? result.mean_iou : result.accuracy;
  require(share || watch == "auto" || watch == "loss", "Trainer", "cannot watch '", watch,
          "', since the targets are not class labels");
  return {watch == "loss" ? 0 : share.value_or(0), std::isnan(result.loss) ? -HUGE_VAL : -result.loss};
}

void add_optimizer_settings(RunSettings& settings, const optim::Optimizer& optimizer, bool scheduled) {
  for (size_t i = 0; i < optimizer.param_groups().size(); ++i) {
    const optim::ParamGroup& group = optimizer.param_groups()[i];
    const auto add = [&](const char* name, const auto& value) {
      settings.emplace_back(text(name, " of group ", i), text(value));
    };
    add("weight decay", group.weight_decay);
    add("number of trained tensors", std::ranges::count_if(group.params, &Tensor::requires_grad));
    add("dampening", group.dampening);
    add("Nesterov momentum", group.nesterov ? "on" : "off");
    add("second beta", group.betas.second);
    add("eps", group.eps);
    add("ns_steps", group.ns_steps);
    if (scheduled) continue;
    add("learning rate", group.lr);
    add("momentum", optimizer.is_adaptive() ? group.betas.first : group.momentum);
  }
}

class Run {
 public:
  Run(Training& training, const Data& data, const FitOptions& options)
      : t_(training),
        options_(options),
        data_(t_.feed(data, options.batch_size, true)),
        steps_(ceil_div(data_.batches(), options.accumulate)) {
    if (options.validation) validation_.emplace(t_.feed(*options.validation, options.batch_size, false));
    if (options.average > 0) average_.emplace(t_.network, options.average);
    at_.data_key = RandomKey::draw().bits();
    if (!options.checkpoint.empty() || t_.ranks.size() > 1) resume();
    if (steps_ > 0) t_.stepper.require_steps((options.epochs - std::ssize(at_.epochs)) * steps_ - at_.batch);
  }

  std::vector<Epoch> finish() {
    if (!t_.network.training()) t_.network.train();
    if (options_.on_start) options_.on_start(at_.epochs, at_.batch);
    for (size_t epoch = 0; has_more() && epoch < at_.epochs.size(); ++epoch) {
      data_.replay_pass();
      if (validation_) validation_->replay_pass();
    }
    try {
      while (has_more() && train_epoch() && end_epoch()) {
      }
    } catch (const Error&) {
      // The weights may be on their way to diverging, so the last checkpoint stays.
      t_.stepper.settle();
      throw;
    } catch (...) {
      save();
      throw;
    }
    if (!best_.empty() || average_)
      t_.network.load_state_dict(average_ && best_.empty() ? average_->values() : best_, false);
    return at_.epochs;
  }

 private:
  RunSettings describe() const {
    const optim::LRScheduler* const schedule = t_.options.schedule;
    RunSettings settings = options_.settings;
    settings.insert(settings.end(),
                    {{"training data", data_.identity()},
                     {"network", t_.network.to_string()},
                     {"loss", t_.loss->to_string()},
                     {"batch size", text(options_.batch_size)},
                     {"accumulation", text(options_.accumulate)},
                     {"shuffling", options_.balanced  ? "balanced"
                                   : options_.shuffle ? "on"
                                                      : "off"},
                     {"preprocessing", t_.options.preprocess.to_string()},
                     {"augmentation", t_.options.augment.to_string()},
                     {"gradient clipping", t_.options.clip_grad_norm ? text(*t_.options.clip_grad_norm) : "off"},
                     {"weight averaging", average_ ? text(options_.average) : "off"},
                     {"keeping of the best", options_.keep_best ? text("by '", options_.watch, "'") : "off"},
                     {"schedule", schedule != nullptr ? schedule->to_string() : "none"}});
    add_optimizer_settings(settings, t_.optimizer, schedule != nullptr);
    if (t_.known_loss != nullptr) {
      Tensors weights;
      for (const auto& [path, x] : t_.loss->named_buffers()) weights.push_back(x);
      settings.emplace_back("checksum of the loss's weights", text(checksum_of(weights)));
    }
    // Validation data that only reports may change.
    const bool steers = options_.keep_best || options_.patience || (schedule != nullptr && !schedule->per_batch());
    if (steers || t_.ranks.size() > 1)
      settings.emplace_back("validation data", validation_ ? validation_->identity() : "none");
    return settings;
  }

  Checkpoint capture() const {
    Checkpoint checkpoint = t_.capture();
    checkpoint.settings = settings_;
    checkpoint.position = at_;
    checkpoint.best = best_;
    if (average_) checkpoint.average = average_->values();
    return checkpoint;
  }

  bool writes() const { return !options_.checkpoint.empty() && t_.ranks.rank() == 0; }

  void resume() {
    settings_ = describe();
    std::optional<Checkpoint> saved = writes() ? load_checkpoint(options_.checkpoint, settings_) : std::nullopt;
    if (saved) t_.restore(*saved);
    Checkpoint start = saved ? std::move(*saved) : capture();
    start.settings = settings_;
    start.settings.emplace_back("number of epochs", text(options_.epochs));
    t_.follow_first_rank(start);
    at_ = std::move(start.position);
    best_ = std::move(start.best);
    if (average_) average_->load(start.average);
  }

  void save() {
    t_.stepper.settle();
    if (writes()) save_checkpoint(options_.checkpoint, capture());
    saved_at_ = Clock::now();
  }

  double mean_loss() const { return at_.weight > 0 ? at_.loss / at_.weight : 0; }
  Index started() const { return at_.batch + t_.stepper.unsettled(); }

  Index epochs_since_best() const {
    const auto best =
        std::ranges::max_element(at_.epochs, {}, [&](const Epoch& e) { return merit(e, options_.watch); });
    return at_.epochs.end() - best - 1;
  }

  bool has_more() const {
    return std::ssize(at_.epochs) < options_.epochs && (!options_.patience || epochs_since_best() < *options_.patience);
  }

  std::vector<Portion> next_portions() {
    std::vector<Portion> portions;
    while (std::ssize(portions) < options_.accumulate) {
      std::optional<Portion> portion = data_.next();
      if (!portion) break;
      portions.push_back(std::move(*portion));
    }
    if (steps_ == 0) t_.ranks.require_same(portions.size(), "the ranks' data gave different numbers of batches");
    return portions;
  }

  /// Gives the number of samples.
  Index start_step(const std::vector<Portion>& portions, RandomKey key) {
    Index samples = 0;
    for (const Portion& portion : portions) samples += portion.batch_samples;
    std::vector<Stepper::Part> parts;
    for (Index first = 0; const Portion& portion : portions) {
      Draws draws{key, first + portion.places.begin};
      for (size_t i = 0; t_.options.augment.alternate && i < portion.numbers.size(); ++i)
        draws.mirrored.push_back((RandomKey(~at_.data_key)[portion.numbers[i]].below(2) + at_.epochs.size()) % 2 == 1);
      parts.push_back({t_.batches.make(portion.data, portion.rows, t_.stepper.device(), draws), draws.first,
                       portion.share_of(samples), portion.numbers});
      first += portion.batch_samples;
    }
    at_.lr = t_.optimizer.param_groups()[0].lr;
    RandomRollback rollback;
    t_.stepper.start(std::move(parts), rollback.state(), [this](const Stepper::Tally& tally) {
      t_.add(tally, at_.loss, at_.weight);
      ++at_.batch;
    });
    rollback.keep();
    return samples;
  }

  /// These give whether to go on.
  bool train_epoch() {
    // The data has keys of its own, so that networks which draw differently still see the same batches.
    const RandomKey key = RandomKey(at_.data_key)[at_.epochs.size()];
    data_.begin(options_.balanced
                    ? balanced_order(data_.labels(), key[0])
                    : sample_order(data_.samples(), options_.shuffle ? std::optional(key[0]) : std::nullopt),
                std::min(at_.batch, max_elements / options_.accumulate) * options_.accumulate);
    for (;;) {
      const auto start = Clock::now();
      const std::vector<Portion> portions = next_portions();
      if (portions.empty()) break;
      const Index samples = start_step(portions, key[started() + 1]);
      t_.stepper.settle(started() == 1 || started() == steps_ || average_);
      if (average_) average_->update(t_.stepper.steps);
      at_.seconds += seconds_since(start);
      const bool goes_on = report_step(samples);
      if (!goes_on || (writes() && seconds_since(saved_at_) >= options_.checkpoint_seconds)) save();
      if (!goes_on) return false;
    }
    t_.stepper.settle();
    return true;
  }

  bool report_step(Index samples) {
    const Progress progress{std::ssize(at_.epochs) + 1, started(), steps_, mean_loss(), samples};
    bool stops = false;
    try {
      stops = options_.on_step && !options_.on_step(progress);
    } catch (const Error&) {
      save();
      throw;
    }
    return !t_.ranks.any(stops);
  }

  /// Also keeps the weights that it measured, if they are the best.
  void validate(Epoch& epoch, Feed& data) {
    const NamedTensors trained = t_.network.state_dict();
    const std::shared_ptr<void> restore(nullptr, [&](void*) {
      if (average_) t_.network.load_state_dict(trained);
    });
    if (average_) t_.network.load_state_dict(average_->values(), false);
    epoch.validation.emplace(t_.evaluate(data)).confusion = {};
    const auto own = merit(epoch, options_.watch);
    const auto is_worse = [&](const Epoch& earlier) { return merit(earlier, options_.watch) < own; };
    if (options_.keep_best && std::ranges::all_of(at_.epochs, is_worse)) best_ = t_.network.state_dict();
  }

  bool end_epoch() {
    Epoch epoch{std::ssize(at_.epochs) + 1, mean_loss(), at_.lr, at_.seconds, {}};
    if (validation_) validate(epoch, *validation_);
    if (optim::LRScheduler* const schedule = t_.options.schedule; schedule != nullptr && !schedule->per_batch()) {
      const Evaluation watched = epoch.validation.value_or(Evaluation{epoch.loss, {}});
      schedule->step(schedule->maximises() ? watched.accuracy : watched.loss);
    }
    at_ = {std::move(at_.epochs), at_.data_key};
    at_.epochs.push_back(epoch);
    save();
    return !t_.ranks.any(options_.on_epoch && !options_.on_epoch(epoch));
  }

  Training& t_;
  const FitOptions& options_;
  Feed data_;
  std::optional<Feed> validation_;
  /// In each epoch, or 0 if that is not known.
  Index steps_;
  RunSettings settings_;
  RunPosition at_;
  std::optional<WeightAverage> average_;
  NamedTensors best_;
  Clock::time_point saved_at_ = Clock::now();
};

}  // namespace

std::vector<Epoch> run_epochs(Training& training, const Data& data, const FitOptions& options) {
  check_options(options, training.options.schedule);
  return Run(training, data, options).finish();
}

}  // namespace hubel
