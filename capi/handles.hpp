// The handles that more than one file of the C interface takes.
#pragma once

#include <headrace/checkpoint.h>
#include <headrace/engine.h>
#include <headrace/group.h>

#include <map>
#include <memory>

#include "capi/entry/guard.hpp"
#include "engine/engine.hpp"
#include "tensor/host_memory.hpp"

// Part of a world or of an engine.
struct headrace_group : headrace::capi::Handle<headrace_group> {
  static constexpr std::string_view type_name = "headrace_group";

  headrace_world* world = nullptr;
  headrace_engine* engine = nullptr;
  const headrace::Mesh::Axis* axis = nullptr;  // Null for all ranks.
};

struct headrace_world : headrace::capi::Handle<headrace_world> {
  static constexpr std::string_view type_name = "headrace_world";

  headrace_world() { group.world = this; }

  std::shared_ptr<headrace::World> world;
  headrace::capi::Exclusive access;
  headrace_group group;
};

struct headrace_graph : headrace::capi::Handle<headrace_graph> {
  static constexpr std::string_view type_name = "headrace_graph";

  headrace::Graph graph;
  headrace::capi::Exclusive access;
};

struct headrace_batch : headrace::capi::Handle<headrace_batch> {
  static constexpr std::string_view type_name = "headrace_batch";

  headrace::BufferPool pool{std::make_shared<headrace::HostMemory>()};
  headrace::MicroBatch contents;
  headrace::capi::Exclusive access;
};

struct headrace_queue : headrace::capi::Handle<headrace_queue> {
  static constexpr std::string_view type_name = "headrace_queue";

  std::shared_ptr<headrace::Queue> queue;
};

struct headrace_result : headrace::capi::Handle<headrace_result> {
  static constexpr std::string_view type_name = "headrace_result";

  std::shared_ptr<const headrace::RunResult> result;
};

struct headrace_hold : headrace::capi::Handle<headrace_hold> {
  static constexpr std::string_view type_name = "headrace_hold";

  headrace::Buffer memory;
};

// Stands for whichever item its engine has on offer.
struct headrace_work : headrace::capi::Handle<headrace_work> {
  static constexpr std::string_view type_name = "headrace_work";

  headrace_engine* owner = nullptr;
};

struct headrace_engine : headrace::capi::Handle<headrace_engine> {
  static constexpr std::string_view type_name = "headrace_engine";

  headrace_engine() { work.owner = this; }

  std::unique_ptr<headrace::Engine> engine;
  headrace::capi::Exclusive access;
  headrace_work work;
  std::map<const headrace::Mesh::Axis*, headrace_group> groups;  // Those that have been lent.
  // A job watches this, since the engine may be freed first.
  std::shared_ptr<headrace_engine*> self = std::make_shared<headrace_engine*>(this);
};

struct headrace_checkpoint : headrace::capi::Handle<headrace_checkpoint> {
  static constexpr std::string_view type_name = "headrace_checkpoint";

  headrace::LoadedCheckpoint loaded;
};
