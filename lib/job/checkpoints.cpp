#include "job/checkpoints.hpp"

#include "checkpoint/folder.hpp"

namespace headrace::job {
namespace {

bool leaves_engine_usable(const Engine& engine, const Error& error) {
  return (error.code == Code::file || error.code == Code::memory) && !engine.transport().failure();
}

// The logs in OUT are of its own checkpoints' steps, so no other checkpoint will do.
Result<std::string> find_own_checkpoint(const std::filesystem::path& folder,
                                        const std::string& from) {
  if (checkpoint::check_name(from).ok()) {
    if (const auto named = TRY(checkpoint::list(folder, from)); !named.empty()) {
      return named.front();
    }
  }
  for (const std::string& name : TRY(checkpoint::list(folder))) {
    std::error_code ignored;
    if (name == from || std::filesystem::equivalent(folder / name, from, ignored)) {
      return name;
    }
  }
  return fail(Code::file, "\"{}\" is neither the name nor the path of a checkpoint in {}", from,
              folder.string());
}

}  // namespace

// Messages keep the host's spelling for as long as that is right.
const std::filesystem::path& Checkpoints::folder() const {
  return resolve_path(folder_) == resolved_ ? folder_ : resolved_;
}

// One rank looks, so that all load the same.
Result<std::filesystem::path> Checkpoints::find(Engine& engine, const std::string& from) const {
  const Result<std::string> own =
      engine.transport().rank() == 0 ? find_own_checkpoint(folder(), from) : std::string();
  TRY(engine.world().agree(own.ok() ? Status() : own.error()));
  const Bytes name = TRY(engine.world().broadcast({own.value().begin(), own.value().end()}));
  return folder() / std::string(name.begin(), name.end());
}

Result<std::optional<Resumption>> Checkpoints::load(Engine& engine,
                                                    const std::optional<std::string>& from) {
  TRY(await_save(engine));
  // A new job finds no checkpoint, but looking tells the monitors whose curves they are to write.
  const LoadRequest request{.folder = from ? TRY(find(engine, *from)) : folder(),
                            .allows_none = !from};
  std::optional<LoadedCheckpoint> loaded = TRY(engine.load(request));
  if (!loaded) {
    return std::nullopt;
  }
  warnings_->lines += loaded->warnings;
  Resumption found{.checkpoint = *std::move(loaded), .goes_back = from.has_value()};
  found.record = TRY(JobRecord::take_from(found.checkpoint.blob)
                         .within("cannot resume from " + found.checkpoint.path));
  latest_step_ = engine.state().counter.history().steps;
  return found;
}

Status Checkpoints::save(Engine& engine, Bytes blob, const std::string& name) {
  // Left to the engine, an earlier save's failure would cost us this one too.
  TRY(await_save(engine));
  Status begun = engine.save({.folder = resolved_,
                              .name = name.empty() ? std::nullopt : std::optional(name),
                              .blob = std::move(blob)});
  if (!begun.ok() && !leaves_engine_usable(engine, begun.error())) {
    return begun;
  }
  latest_step_ = engine.state().counter.history().steps;
  begun_ = std::move(begun);
  return {};
}

Status Checkpoints::await_save(Engine& engine) {
  Status written = await_last_save(engine);
  if (written.ok() || !leaves_engine_usable(engine, written.error())) {
    return written;
  }
  warnings_->add(written.error().message);
  return {};
}

Status Checkpoints::await_last_save(Engine& engine) {
  const std::optional<Status> begun = std::exchange(begun_, std::nullopt);
  if (!begun) {
    return {};
  }
  Status written = begun->ok() ? engine.await_save() : *begun;
  if (written.ok() || !leaves_engine_usable(engine, written.error())) {
    return written;
  }
  const std::int64_t step = *std::exchange(latest_step_, std::nullopt);
  return written.error().within(fmt::format("step {} has no checkpoint", step));
}

}  // namespace headrace::job
