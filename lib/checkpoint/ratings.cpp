#include "checkpoint/ratings.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <set>

#include "checkpoint/folder.hpp"

namespace headrace::checkpoint {
namespace {

// Enough that one lucky batch does not decide.
constexpr std::ptrdiff_t rated_steps = 10;
constexpr double worst_rating = std::numeric_limits<double>::infinity();

double mean_loss(const std::vector<double>& losses) {
  if (losses.empty()) {
    return worst_rating;
  }
  return std::accumulate(losses.begin(), losses.end(), 0.0) / static_cast<double>(losses.size());
}

LossRecord record_of(const Path& checkpoint) {
  Result<Manifest> manifest = read_manifest(checkpoint);
  return manifest.ok() ? std::move(manifest.value().losses) : LossRecord();
}

}  // namespace

void Ratings::note_loss(double loss) {
  std::vector<double>& recent = record_.recent;
  recent.push_back(loss);
  if (std::ssize(recent) > rated_steps) {
    recent.erase(recent.begin(), recent.end() - rated_steps);
  }
  if (const std::optional<std::string> name = std::exchange(untried_, std::nullopt)) {
    record_.ratings[*name] = mean_loss(recent);
  }
}

void Ratings::keep_only(std::span<const std::string> names) {
  const std::set<std::string_view> present(names.begin(), names.end());
  std::erase_if(record_.ratings,
                [&](const auto& rating) { return !present.contains(rating.first); });
}

std::optional<std::string> best_of(const Path& folder, std::span<const std::string> names) {
  std::map<std::string, double> ratings;
  std::optional<std::string> best;
  double best_rating = worst_rating;
  for (const std::string& name : names) {
    // No later checkpoint has rated the newest, nor one that a job has gone back from.
    if (!ratings.contains(name)) {
      LossRecord record = record_of(folder / name);
      ratings.merge(record.ratings);
      ratings[name] = mean_loss(record.recent);
    }
    // No step has tried the newest one's weights, so it loses a tie.
    if (ratings[name] < best_rating || (ratings[name] == best_rating && best == names.front())) {
      best = name;
      best_rating = ratings[name];
    }
  }
  return best;
}

}  // namespace headrace::checkpoint
