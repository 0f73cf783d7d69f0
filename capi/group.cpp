#include <headrace/group.h>

#include "capi/collective.hpp"

using namespace headrace;
using namespace headrace::capi;

static_assert(static_cast<int>(Reduction::sum) == HEADRACE_REDUCE_SUM);
static_assert(static_cast<int>(Reduction::mean) == HEADRACE_REDUCE_MEAN);
static_assert(static_cast<int>(Reduction::min) == HEADRACE_REDUCE_MIN);
static_assert(static_cast<int>(Reduction::max) == HEADRACE_REDUCE_MAX);

namespace {

// A collective as C gives it, unchecked.
struct CollectiveArguments {
  CollectiveRequest::Kind kind;
  const DLTensor* input;
  const DLTensor* output;
  int32_t reduction = HEADRACE_REDUCE_SUM;
  int32_t root = 0;
};

Result<CollectiveRequest> request_of(const CollectiveArguments& arguments, DLDevice device) {
  if (arguments.reduction < HEADRACE_REDUCE_SUM || arguments.reduction > HEADRACE_REDUCE_MAX) {
    return fail(Code::argument, "{} is none of the HEADRACE_REDUCE_ values", arguments.reduction);
  }
  return CollectiveRequest{.kind = arguments.kind,
                           .input = TRY(View::of_cpu_or(arguments.input, device)),
                           .output = TRY(View::of_cpu_or(arguments.output, device)),
                           .reduction = static_cast<Reduction>(arguments.reduction),
                           .root = arguments.root};
}

headrace_error* run_collective(headrace_group* group, const CollectiveArguments& arguments,
                               std::source_location caller = std::source_location::current()) {
  if (!is_valid(group)) {
    return guarded([&] { return check_handle(group); }, caller);
  }
  if (group->engine != nullptr) {
    Engine& engine = *group->engine->engine;
    const auto run = [&] {
      return engine.run_collective(group->axis, request_of(arguments, engine.device()));
    };
    return change_collectively(group->engine, run, caller);
  }
  World& world = *group->world->world;
  const auto run = [&] { return world.run_collective(request_of(arguments, View::cpu)); };
  return change(group->world, [&] { return collectively(world.transport(), run); }, caller);
}

Status lend_group(headrace_engine& engine, const char* name, headrace_group** group) {
  TRY(check_not_null(group, "group"));
  const Mesh::Axis* axis = nullptr;
  if (name != nullptr) {
    axis = TRY(engine.engine->assignment().mesh().axis(name));
  }
  headrace_group& own = engine.groups[axis];
  own.engine = &engine;
  own.axis = axis;
  *group = &own;
  return {};
}

// `of_world` and `of_members` read one number, of a world's transport or of an engine's group.
template <typename OfWorld, typename OfMembers>
int32_t group_fact(const headrace_group* group, OfWorld of_world, OfMembers of_members) {
  return value_or(-1, [&]() -> Result<int> {
    TRY(check_handle(group));
    if (group->engine == nullptr) {
      return std::invoke(of_world, group->world->world->transport());
    }
    return group->engine->access.read([&]() -> Result<int> {
      return std::invoke(of_members, group->engine->engine->members_along(group->axis));
    });
  });
}

}  // namespace

headrace_error* headrace_world_group(headrace_world* world, headrace_group** group) {
  return guarded([&]() -> Status {
    TRY(check_handle(world));
    TRY(check_not_null(group, "group"));
    *group = &world->group;
    return {};
  });
}

headrace_error* headrace_engine_group(headrace_engine* engine, const char* axis,
                                      headrace_group** group) {
  return change(engine, [&] { return lend_group(*engine, axis, group); });
}

headrace_error* headrace_work_group(headrace_work* work, headrace_group** group) {
  return guarded([&]() -> Status {
    TRY(check_handle(work));
    return work->owner->access.run([&] { return lend_group(*work->owner, "replica", group); });
  });
}

int32_t headrace_group_size(const headrace_group* group) {
  return group_fact(group, &Transport::size, &Members::size);
}

int32_t headrace_group_index(const headrace_group* group) {
  return group_fact(group, &Transport::rank, &Members::own);
}

headrace_error* headrace_group_all_reduce(headrace_group* group, const DLTensor* tensor,
                                          int32_t reduction) {
  return run_collective(group, {CollectiveRequest::Kind::all_reduce, tensor, tensor, reduction});
}

headrace_error* headrace_group_broadcast(headrace_group* group, const DLTensor* tensor,
                                         int32_t root) {
  return run_collective(group, {.kind = CollectiveRequest::Kind::broadcast,
                                .input = tensor,
                                .output = tensor,
                                .root = root});
}

headrace_error* headrace_group_all_gather(headrace_group* group, const DLTensor* input,
                                          const DLTensor* output) {
  return run_collective(group, {CollectiveRequest::Kind::all_gather, input, output});
}

headrace_error* headrace_group_reduce_scatter(headrace_group* group, const DLTensor* input,
                                              const DLTensor* output, int32_t reduction) {
  return run_collective(group, {CollectiveRequest::Kind::reduce_scatter, input, output, reduction});
}

headrace_error* headrace_group_all_to_all(headrace_group* group, const DLTensor* input,
                                          const DLTensor* output) {
  return run_collective(group, {CollectiveRequest::Kind::all_to_all, input, output});
}
