#include "core/archive.h"
#include "nn/access.h"
#include "train/training.h"

namespace hubel {

Training::Training(nn::Module& trained, optim::Optimizer& stepping, nn::ModulePtr measure, TrainerOptions given)
    : network(trained),
      optimizer(stepping),
      loss(std::move(measure)),
      known_loss(dynamic_cast<const nn::Loss*>(loss.get())),
      options(std::move(given)),
      ranks(options.collective),
      batches(options.preprocess, options.augment, known_loss != nullptr ? known_loss->ignored_label() : std::nullopt),
      stepper(network, optimizer, *loss, options, ranks) {
  require(options.schedule == nullptr || &options.schedule->optimizer() == &optimizer, "Trainer",
          "the schedule belongs to another optimiser");
}

std::unique_lock<std::recursive_mutex> Training::claim() {
  std::unique_lock lock(mutex, std::try_to_lock);
  require(lock.owns_lock(), "Trainer", "another thread is using this trainer");
  // A callback of `fit` may be calling.
  stepper.settle();
  return lock;
}

Feed Training::feed(const Data& data, Index batch_size, bool trains) const {
  if (data.stream == nullptr) sample_count(data);
  return {data.stream != nullptr ? data : Data(batches.place(data, stepper.device(), trains)), batch_size, ranks,
          trains && options.augment.mixup > 0};
}

void Training::add(const Stepper::Tally& tally, double& total, double& weight) const {
  total += stepper.sums() ? tally.loss : tally.loss * tally.weight;
  weight = stepper.sums() ? 1 : weight + tally.weight;
}

Evaluation Training::evaluate(Feed& data) {
  const nn::TemporaryMode evaluating(network, false);
  const RandomRollback rollback;
  Stepper::Tally own;
  Scores scores;
  data.begin(sample_order(data.samples()));
  while (const std::optional<Portion> portion = data.next()) {
    if (!portion->counts) continue;
    const Tensors batch = batches.make(portion->data, portion->rows, stepper.device());
    add(stepper.measure({batch, 0, 1, portion->numbers}, scores), own.loss, own.weight);
  }
  const auto transfer_all = [](Archive& archive, Stepper::Tally& tally, Scores& s) {
    archive(tally.loss, tally.weight, s.labelled, s.found, s.correct, s.confusion);
    return archive.finish();
  };
  Stepper::Tally all;
  Scores all_scores;
  for (Index rank = 0; rank < ranks.size(); ++rank) {
    Stepper::Tally tally = own;
    Scores counts = scores;
    if (ranks.size() > 1) {
      Archive sent(FileKind::Checkpoint);
      const std::string bytes = ranks.broadcast(rank == ranks.rank() ? transfer_all(sent, own, scores) : "", rank);
      Archive received(bytes, FileKind::Checkpoint, "another rank's scores");
      transfer_all(received, tally, counts);
    }
    all = {all.loss + tally.loss, stepper.sums() ? 1 : all.weight + tally.weight};
    all_scores.add(counts);
  }
  return all_scores.evaluation(all.weight > 0 ? all.loss / all.weight : 0);
}

Checkpoint Training::capture() const {
  return {{},
          {},
          stepper.steps,
          get_rng_state(),
          options.schedule != nullptr ? options.schedule->state : optim::LRScheduler::State(),
          network.state_dict(),
          loss->state_dict(),
          optimizer.state_dict()};
}

void Training::restore(const Checkpoint& checkpoint) {
  const NamedTensors weights = network.state_dict();
  network.load_state_dict(checkpoint.network);
  try {
    loss->load_state_dict(checkpoint.loss);
    optimizer.load_state_dict(checkpoint.optimizer);
  } catch (const Error&) {
    network.load_state_dict(weights);
    throw;
  }
  if (options.schedule != nullptr) options.schedule->state = checkpoint.schedule;
  set_rng_state(checkpoint.random);
  stepper.steps = checkpoint.steps;
}

void Training::follow_first_rank(Checkpoint& checkpoint) {
  ranks_agree = true;
  if (ranks.size() == 1) return;
  const std::string bytes = ranks.broadcast(ranks.rank() == 0 ? to_bytes(checkpoint) : "");
  if (ranks.rank() == 0) return;
  Checkpoint first = checkpoint_from(bytes, "rank 0's state");
  const std::string change = difference(first.settings, checkpoint.settings, " is ", ", but this one's is ");
  require(change.empty(), text("rank ", ranks.rank()), "all ranks must run the same training: rank 0's ", change);
  restore(first);
  checkpoint = std::move(first);
}

void Training::join_ranks() {
  if (ranks_agree || ranks.size() == 1) return;
  Checkpoint present = capture();
  follow_first_rank(present);
}

struct Trainer::Impl : Training {
  using Training::Training;
};

Trainer::Trainer(nn::Module& network, optim::Optimizer& optimizer, nn::ModulePtr loss, TrainerOptions options) {
  if (loss == nullptr) fail<ErrorKind::Type>("Trainer", "expected a loss, got none");
  impl_ = std::make_unique<Impl>(network, optimizer, std::move(loss), std::move(options));
}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

Tensor Trainer::step(const Tensor& inputs, const Tensor& targets) {
  Training& t = *impl_;
  const auto lock = t.claim();
  t.join_ranks();
  RandomRollback rollback;
  const Portion own = Feed::portion_of({inputs, targets}, t.ranks, t.options.augment.mixup > 0);
  std::optional<Draws> draws;
  if (t.network.training() && t.batches.augments()) draws = Draws{RandomKey::draw(), own.places.begin};
  double loss = 0;
  t.stepper.start({{t.batches.make(own.data, own.rows, t.stepper.device(), draws), own.places.begin,
                    own.share_of(own.batch_samples)}},
                  rollback.state(), [&](const Stepper::Tally& tally) { loss = tally.loss; });
  rollback.keep();
  t.stepper.settle();
  return scalar(loss);
}

std::vector<Epoch> Trainer::fit(const Data& train, const FitOptions& options) {
  const auto lock = impl_->claim();
  return run_epochs(*impl_, train, options);
}

Evaluation Trainer::evaluate(const Data& data, Index batch_size) {
  const auto lock = impl_->claim();
  impl_->join_ranks();
  Feed feed = impl_->feed(data, batch_size, false);
  return impl_->evaluate(feed);
}

Profile Trainer::profile(const Tensor& inputs, const Tensor& targets, int repeats) {
  const auto lock = impl_->claim();
  const RandomRollback rollback;
  const Dims all = sample_order(sample_count({inputs, targets}, 0));
  return impl_->stepper.profile(impl_->batches.make({inputs, targets}, all, impl_->stepper.device()), repeats);
}

Index Trainer::batches_per_epoch(Index samples, Index batch_size) {
  require(batch_size >= 1, "Trainer", "batch_size must be at least 1, got ", batch_size);
  // Batch norm cannot train on a single sample.
  return std::max<Index>(samples / batch_size + (samples % batch_size > 1 ? 1 : 0), 1);
}

}  // namespace hubel
