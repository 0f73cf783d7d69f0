#include "state/store.hpp"

#include "checkpoint/checksum.hpp"
#include "tensor/host_memory.hpp"

namespace headrace {

ParameterStore::ParameterStore(const Assignment& assignment, Weights weights,
                               const DeviceContext& compute)
    : assignment_(assignment),
      device_(*compute.device),
      weights_(std::move(weights)),
      sharding_(parameters(), assignment.replicas(), assignment.settings()),
      gradients_(parameters(), device_, *compute.pool) {}

void ParameterStore::set_frozen(FrozenSet frozen) {
  weights_.set_frozen(std::move(frozen));
  gradients_.release();
  is_prepared_ = false;
}

Status ParameterStore::bind(std::string_view name, Tensor memory) {
  if (is_in_use_) {
    return fail(Code::order, "parameters can be bound only before the first run, save or load");
  }
  TRY(weights_.bind(name, std::move(memory)));
  device_.release_idle_memory();
  return {};
}

Task<> ParameterStore::spread_written(Connections& connections) {
  is_in_use_ = true;
  if (std::exchange(is_written_, false)) {
    checksums_.clear();
    co_await weights_.copy_from_first_holders(connections, assignment_.replicas());
    masters_are_stale_ = optimizer_state_.has_value();
  }
  co_return {};
}

Status ParameterStore::refresh_masters() {
  return std::exchange(masters_are_stale_, false) ? optimizer_state_->reload_masters() : Status();
}

void ParameterStore::note_restored() {
  is_written_ = false;
  masters_are_stale_ = false;
  is_in_use_ = true;
}

Result<Tensor> ParameterStore::checksum(int parameter) {
  // Until the first run, the host may write to weights without saying so.
  if (const auto known = checksums_.find(parameter); known != checksums_.end() && !is_written_) {
    return known->second;
  }
  HostMemory memory;
  Tensor sum = TRY(Tensor::allocate(memory, Layout::vector(DType::i64, 1)));
  const Buffer values = TRY(device_.download(parameters()[parameter].values.buffer));
  sum.buffer.as<std::uint64_t>()[0] = checksum_of(values.as<const std::byte>());
  checksums_.insert_or_assign(parameter, sum);
  return sum;
}

Result<std::vector<Slice>> ParameterStore::counted_masters(std::string_view name) {
  const Parameter* parameter = TRY(weights_.find(name));
  const Layout whole = parameter->values.layout.with_dtype(DType::f32);
  std::vector<Slice> slices;
  for (const Segment& segment : sharding_.counted()) {
    if (&parameters()[segment.parameter] != parameter) {
      continue;
    }
    std::optional<Tensor> masters =
        optimizer_state_ ? optimizer_state_->find_weights(segment) : std::nullopt;
    if (!masters) {
      masters = TRY(Tensor::allocate(device_, Layout::vector(DType::f32, segment.length)));
      device_.convert(*masters, parameter->values.slice(segment.offset, segment.length));
    }
    slices.push_back({parameter->name, whole, segment.offset, *std::move(masters)});
  }
  return slices;
}

Status ParameterStore::prepare_training() {
  TRY(gradients_.prepare());
  TRY(refresh_masters());
  if (!is_prepared_) {
    std::vector<bool> trained;
    for (const Parameter& parameter : parameters()) {
      trained.push_back(!parameter.frozen);
    }
    TRY(prepare_optimizer(trained));
    is_prepared_ = true;
  }
  return {};
}

Status ParameterStore::prepare_optimizer(const std::vector<bool>& wanted) {
  is_in_use_ = true;
  sharding_.deal(wanted);
  if (!optimizer_state_) {
    optimizer_state_.emplace(assignment_.settings().optimizer, parameters(), device_);
  }
  return optimizer_state_->extend(sharding_.updated());
}

Task<ExactSum> ParameterStore::sum_squares() {
  for (const Segment& segment : sharding_.counted()) {
    if (parameters()[segment.parameter].frozen) {
      continue;
    }
    for (const Segment& piece : gradients_.readable_pieces(segment)) {
      const Buffer values = CO_TRY(gradients_.read(piece));
      device_.add_squares(values);
    }
  }
  co_return co_await device_.take_squares();
}

Task<> ParameterStore::share_updated(Connections& connections) {
  if (!sharding_.shards_optimizer_state()) {
    co_return {};
  }
  const Group replicas =
      connections.group(assignment_.replicas(), Route{Purpose::parameters}.between_devices());
  const auto weights_of = [this](const Segment& segment) {
    return parameters()[segment.parameter].values.slice(segment.offset, segment.length);
  };
  for (const Bucket& bucket : sharding_.buckets()) {
    co_await connections.collectives().all_gather(replicas, bucket.tensors(weights_of));
  }
  co_return connections.collectives().join();
}

void ParameterStore::clear_gradients() {
  if (sharding_.shards_gradients()) {
    gradients_.release();
  }
  gradients_.clear();
}

}  // namespace headrace
