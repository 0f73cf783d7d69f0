#include "mesh/nccl/nccl_collectives.hpp"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/signals_blocked.hpp"
#include "mesh/nccl/communicators.hpp"

namespace headrace::nccl {
namespace {

enum class Operation : std::uint8_t { all_reduce, reduce, broadcast };

Result<Bytes> make_id(const Library& library) {
  const SignalsBlocked signals_blocked;
  ncclUniqueId id{};
  TRY(library.check(library.unique_id(&id), "listen for the other ranks"));
  return Bytes(std::begin(id.internal), std::end(id.internal));
}

class NcclCollectives final : public Collectives {
 public:
  NcclCollectives(std::shared_ptr<cuda::Context> context, bool transport_joins_gpus)
      : context_(std::move(context)), transport_joins_gpus_(transport_joins_gpus) {}

  [[nodiscard]] Rules rules() const override {
    return {.one_order = true, .after_transfers = transport_joins_gpus_};
  }

  // Shards differ in size and lie apart, so each piece is an operation, and NCCL runs them as one.
  Task<> reduce_scatter(const Group& group, Shards shards) override {
    return run(Operation::reduce, group, std::move(shards));
  }
  Task<> all_gather(const Group& group, Shards shards) override {
    return run(Operation::broadcast, group, std::move(shards));
  }
  Task<> all_reduce(const Group& group, Shards shards) override {
    return run(Operation::all_reduce, group, std::move(shards));
  }

  Status join() override {
    const cuda::DeviceScope scope(context_->device);
    return cuda::wait_for(context_->compute.get(), context_->reduction.get());
  }

  [[nodiscard]] std::int64_t nccl_operations() const override { return operations_; }

 private:
  Task<> run(Operation operation, const Group& group, Shards shards) {
    if (group.members().size() == 1 || std::ranges::all_of(shards, &Shards::value_type::empty)) {
      co_return {};
    }
    if (operation != Operation::broadcast) {
      CO_TRY(check_summable(shards));
    }
    if (!indices_.contains(group.members().ranks)) {
      co_await connect(group);
    }
    CO_TRY(launch(indices_.at(group.members().ranks), operation, shards));
    ++operations_;
    co_return co_await until_ready();
  }

  Task<> connect(const Group& group) {
    if (!communicators_) {
      library_ = CO_TRY(Library::load());
      communicators_ =
          std::make_shared<Communicators>(*library_, context_->device, context_->wakeup);
    }
    Message message;
    if (group.members().own == 0) {
      message.header = CO_TRY(make_id(*library_));
    }
    const Bytes id = co_await group.broadcast(0, std::move(message));
    const Communicators::Index index = CO_TRY(open(id, group.members()));
    indices_.emplace(group.members().ranks, index);
    co_return co_await until_ready();
  }

  Result<Communicators::Index> open(const Bytes& bytes, const Members& members) const {
    ncclUniqueId id{};
    if (bytes.size() != sizeof id) {
      return fail(Code::peer, "rank {} sent {} bytes as NCCL's id", members.ranks[0], bytes.size());
    }
    std::memcpy(&id, bytes.data(), sizeof id);
    const cuda::DeviceScope scope(context_->device);
    return communicators_->open(id, members.size(), members.own);
  }

  Status launch(Communicators::Index index, Operation operation, const Shards& shards) const {
    const cuda::DeviceScope scope(context_->device);
    TRY(cuda::wait_for(context_->reduction.get(), context_->compute.get()));
    return communicators_->launch(index, [&](ncclComm_t handle) {
      for (int owner = 0; owner < std::ssize(shards); ++owner) {
        for (const Tensor& piece : shards[owner]) {
          const ncclResult_t queued = queue(operation, piece.buffer, owner, handle);
          if (queued != ncclSuccess && queued != ncclInProgress) {
            return queued;
          }
        }
      }
      return ncclSuccess;
    });
  }

  ncclResult_t queue(Operation operation, const Buffer& piece, int owner, ncclComm_t handle) const {
    cudaStream_t stream = context_->reduction.get();
    void* data = piece.data();
    const std::size_t floats = piece.size() / sizeof(float);
    switch (operation) {
      case Operation::all_reduce:
        return library_->all_reduce(data, data, floats, ncclFloat32, ncclSum, handle, stream);
      case Operation::reduce:
        return library_->reduce(data, data, floats, ncclFloat32, ncclSum, owner, handle, stream);
      case Operation::broadcast: break;
    }
    return library_->broadcast(data, data, piece.size(), ncclUint8, owner, handle, stream);
  }

  // Until then its kernels may not be on the stream, and nothing can be ordered after them.
  Task<> until_ready() {
    const bool are_ready = CO_TRY(communicators_->are_ready());
    if (!are_ready) {
      cuda::Watcher& watcher = context_->watcher;
      Task<> polling =
          watcher.until_polled(std::bind_front(&Communicators::are_ready, communicators_));
      co_await watcher.delegate("NCCL to reach the other ranks", std::move(polling));
    }
    co_return {};
  }

  std::shared_ptr<cuda::Context> context_;
  bool transport_joins_gpus_;
  const Library* library_ = nullptr;
  std::shared_ptr<Communicators> communicators_;              // Shared with the watcher's jobs.
  std::map<std::vector<int>, Communicators::Index> indices_;  // By their ranks.
  std::int64_t operations_ = 0;
};

}  // namespace

std::unique_ptr<Collectives> make_collectives(std::shared_ptr<cuda::Context> context,
                                              bool transport_joins_gpus) {
  return std::make_unique<NcclCollectives>(std::move(context), transport_joins_gpus);
}

}  // namespace headrace::nccl
