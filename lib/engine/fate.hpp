#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "transport/transport.hpp"

namespace headrace {

// Whether a rank's job has failed. Any thread may ask, even after the rank has left the job.
class Fate : public std::enable_shared_from_this<Fate> {
 public:
  // The transport must last until leave().
  static std::shared_ptr<Fate> of(const Transport& transport);

  // Those of all this process's ranks that are in a job which has not failed.
  static std::vector<std::shared_ptr<const Fate>> all_healthy();

  explicit Fate(const Transport& transport) : transport_(&transport) {}

  void leave() noexcept;

  [[nodiscard]] bool is_healthy() const;
  [[nodiscard]] std::optional<Error> failure() const;

 private:
  mutable std::mutex mutex_;
  const Transport* transport_;
  std::optional<Error> last_failure_;
};

}  // namespace headrace
