#include "train/checkpoint.h"

#include <algorithm>
#include <filesystem>

#include "core/archive.h"
#include "core/system.h"

namespace hubel {

// These are found by argument-dependent lookup, so they cannot be in an unnamed namespace.
// NOLINTBEGIN(misc-use-internal-linkage,misc-use-anonymous-namespace)
static void transfer(Archive& archive, Evaluation& e) { archive(e.loss, e.accuracy, e.mean_iou); }
static void transfer(Archive& archive, Epoch& e) { archive(e.number, e.loss, e.lr, e.seconds, e.validation); }
static void transfer(Archive& archive, RunPosition& p) {
  archive(p.epochs, p.data_key, p.batch, p.loss, p.weight, p.seconds, p.lr);
}
static void transfer(Archive& archive, Checkpoint& c) {
  archive(c.settings, c.position, c.steps, c.random.seed, c.random.draws, c.schedule.steps, c.schedule.best,
          c.schedule.bad_epochs, c.schedule.cooldown, c.network, c.loss, c.optimizer);
  if (archive.version() >= 2) archive(c.average, c.best);
}
// NOLINTEND(misc-use-internal-linkage,misc-use-anonymous-namespace)

namespace {

std::filesystem::path file_in(const std::string& folder) { return std::filesystem::path(folder) / "checkpoint.ckpt"; }

/// The line of `words` in which it first differs from `other`.
std::string first_difference(const std::string& words, const std::string& other) {
  const auto at = static_cast<size_t>(std::ranges::mismatch(words, other).in1 - words.begin());
  const size_t begin = at == 0 ? 0 : words.rfind('\n', at - 1) + 1;
  const std::string line = words.substr(begin, words.find('\n', at) - begin);
  return line.substr(std::min(line.find_first_not_of(' '), line.size()));
}

}  // namespace

std::string to_bytes(Checkpoint checkpoint) {
  Archive archive(FileKind::Checkpoint);
  archive(checkpoint);
  return archive.finish();
}

Checkpoint checkpoint_from(std::string_view bytes, const std::string& name) {
  Archive archive(bytes, FileKind::Checkpoint, name);
  Checkpoint checkpoint;
  archive(checkpoint);
  archive.finish();
  archive.check(checkpoint.position.batch >= 0 && checkpoint.steps >= 0 && checkpoint.schedule.steps >= 0,
                "a count is negative");
  return checkpoint;
}

std::string difference(const RunSettings& saved, const RunSettings& now, const char* verb, const char* contrast) {
  for (const auto& [name, before] : saved) {
    const auto found = std::ranges::find(now, name, &RunSettings::value_type::first);
    if (found == now.end() || found->second == before) continue;
    return text(name, verb, first_difference(before, found->second), contrast, first_difference(found->second, before));
  }
  return {};
}

void save_checkpoint(const std::string& folder, Checkpoint checkpoint) {
  system::write_file_atomically(file_in(folder), to_bytes(std::move(checkpoint)));
}

std::optional<Checkpoint> load_checkpoint(const std::string& folder, const RunSettings& settings) {
  // Made now, so that a bad path fails before the first epoch and not after it.
  std::error_code problem;
  std::filesystem::create_directories(folder, problem);
  if (problem)
    throw Error(ErrorKind::File, text("cannot make the checkpoint folder '", folder, "': ", problem.message()),
                problem.value());
  system::remove_abandoned_files(folder);
  const std::string path = file_in(folder).string();
  if (!std::filesystem::exists(path, problem)) return {};

  Checkpoint checkpoint = checkpoint_from(read_archive(path, FileKind::Checkpoint), path);
  const std::string change = difference(checkpoint.settings, settings, " was ", ", and is now ");
  require(change.empty(), path, "this checkpoint is of another run: its ", change,
          ". Use another folder, or delete this one");
  return checkpoint;
}

}  // namespace hubel
