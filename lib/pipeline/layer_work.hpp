#pragma once

#include <optional>
#include <string_view>

#include "pipeline/micro_batch_tensors.hpp"
#include "pipeline/run_context.hpp"
#include "pipeline/run_totals.hpp"
#include "tensor/view.hpp"

namespace headrace {

// What a layer can read, in its forward and its backward alike. An empty name is the chain's.
class LayerWork : public Work {
 public:
  struct Place {
    const RunContext& run;
    RunTotals& totals;
    MicroBatchTensors& tensors;
    std::size_t position;  // Of the layer in its chunk.
  };

  explicit LayerWork(const Place& place)
      : Work(place.run.request, place.run.plan, place.totals.metrics(), place.totals.readback()),
        run_(place.run),
        device_(*place.run.compute.device),
        pool_(*place.run.compute.pool),
        store_(place.run.state.store),
        tensors_(place.tensors),
        routes_(place.tensors.routes.layers[place.position]),
        stashes_(place.tensors.stashes[place.position]) {}

  static constexpr const char* expected = "a forward or a backward";
  static bool includes(WorkKind kind) { return kind != WorkKind::update; }

  [[nodiscard]] bool is_boundary() const override {
    return plan().is_boundary(tensors_.micro_batch);
  }
  [[nodiscard]] std::string describe() const override;
  [[nodiscard]] bool is_shared_with(int replica) const override {
    return tensors_.micro_batch < plan().micro_batches_by_replica[replica];
  }

  [[nodiscard]] int layer() const { return routes_.layer; }
  [[nodiscard]] const MicroBatchTensors& tensors() const { return tensors_; }
  [[nodiscard]] bool is_last_layer() const;
  [[nodiscard]] std::uint64_t random_key(std::int64_t row) const;

  // These give null unless the tensor is there.
  [[nodiscard]] const MicroBatchTensors::Value* find_input(std::string_view name) const;
  [[nodiscard]] const Tensor* find_stash(std::string_view name) const;

  // These fail unless it is.
  Result<MicroBatchTensors::Value*> input(std::string_view name) const;
  Result<MicroBatchTensors::Value*> output(std::string_view name) const;
  Result<const Tensor*> stash(std::string_view name) const;

  Result<const Tensor*> allocate_stash(std::string_view name, const Layout& layout);

  Result<const Parameter*> parameter(std::string_view name) const;

  // What the engine keeps of this layer's outputs and stashes.
  [[nodiscard]] std::size_t held_bytes() const;

  // On a GPU, a wrong index fails the run later, and not this call.
  Status check_indices(const View& indices, IndexRange range, std::string_view complaint);

 protected:
  Result<const Port*> input_port(std::string_view name) const;
  Result<const Port*> output_port(std::string_view name) const;
  Result<Weights::Use> use_of(std::string_view name) const;

  // The host's tensor as the engine's: a copy, or with a ticket the memory itself.
  Result<Tensor> take_from_host(const View& view, std::optional<std::uint64_t> ticket) const;

  // For messages: `input "mask"`, or `the unnamed input`.
  static std::string title(std::string_view role, std::string_view name);

  const RunContext& run_;
  Device& device_;
  Allocator& pool_;
  ParameterStore& store_;
  MicroBatchTensors& tensors_;
  const LayerRoutes& routes_;

 private:
  Result<const Port*> find_port(std::span<const Port> ports, std::string_view role,
                                std::string_view name) const;

  MicroBatchTensors::Stashes& stashes_;
};

}  // namespace headrace
