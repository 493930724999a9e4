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

void save_checkpoint(const std::string& folder, Checkpoint checkpoint) {
  Archive archive(FileKind::Checkpoint);
  archive(checkpoint);
  system::write_file_atomically(file_in(folder), archive.finish());
}

std::optional<Checkpoint> load_checkpoint(const std::string& folder,
                                          const std::vector<std::pair<std::string, std::string>>& settings) {
  // Made now, so that a bad path fails before the first epoch and not after it.
  std::error_code problem;
  std::filesystem::create_directories(folder, problem);
  if (problem)
    throw Error(ErrorKind::File, text("cannot make the checkpoint folder '", folder, "': ", problem.message()),
                problem.value());
  const std::string path = file_in(folder).string();
  if (!std::filesystem::exists(path, problem)) return {};

  const std::string file = read_archive(path, FileKind::Checkpoint);
  Archive archive(file, FileKind::Checkpoint, path);
  Checkpoint checkpoint;
  archive(checkpoint);
  archive.finish();
  archive.check(checkpoint.position.batch >= 0 && checkpoint.steps >= 0 && checkpoint.schedule.steps >= 0,
                "a count is negative");
  // A setting that an older checkpoint does not have cannot differ.
  for (const auto& [name, saved] : checkpoint.settings) {
    const auto now = std::ranges::find(settings, name, &std::pair<std::string, std::string>::first);
    if (now == settings.end() || now->second == saved) continue;
    fail(path, "this checkpoint is of another run: its ", name, " was ", first_difference(saved, now->second),
         ", and is now ", first_difference(now->second, saved), ". Use another folder, or delete this one");
  }
  return checkpoint;
}

}  // namespace hubel
