#include "transport/ucx/worker.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/signals_blocked.hpp"
#include "transport/system.hpp"
#include "transport/ucx/device_visit.hpp"
#include "transport/ucx/shared_memory.hpp"

namespace headrace::ucx {
namespace {

// Envelopes are tagged messages too: UCX 1.13 can abort the process if an endpoint is closed soon
// after its first active message.
constexpr ucp_tag_t envelope_tag = ~ucp_tag_t{0};
constexpr ucp_tag_t whole_tag = ~ucp_tag_t{0};

// About twice what a rank can send.
constexpr std::size_t max_envelope_bytes = std::size_t{64} << 10U;

// UCX copies a part of up to this size through memory of its own, which is registered already.
constexpr std::size_t max_copied_bytes = std::size_t{32} << 10U;

// Major and minor, as they end each rank's address.
using Version = std::array<std::uint8_t, 2>;

Version own_version() {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  ucp_get_version(&major, &minor, &release);
  return {static_cast<std::uint8_t>(major), static_cast<std::uint8_t>(minor)};
}

// Some versions work together, and some do not. Empty if the address is of this one.
std::string advice_on_versions(const Bytes& address) {
  const Version own = own_version();
  if (address.size() < own.size() || std::equal(own.rbegin(), own.rend(), address.rbegin())) {
    return "";
  }
  return fmt::format(
      "; that rank has UCX {}.{} and this one {}.{}, so set HEADRACE_UCX alike on all",
      address[address.size() - 2], address.back(), own[0], own[1]);
}

}  // namespace

Result<std::unique_ptr<Worker>> Worker::open(bool on_one_machine, int ranks,
                                             const control::Key& key) {
  ucp_tag_t disguise = 0;
  std::memcpy(&disguise, key.sign("tags").data(), sizeof(disguise));
  auto worker = std::make_unique<Worker>(TRY(open_context(on_one_machine)), disguise);
  const bool is_hopeless = on_one_machine && is_dev_shm_too_small(worker->context_, ranks);
  const Status started =
      is_hopeless ? fail(Code::unavailable, "/dev/shm is too small") : worker->start();
  if (!started.ok()) {
    return find_memory_shortage(worker->context_, on_one_machine, ranks).value_or(started.error());
  }
  return worker;
}

Worker::Worker(Context context, ucp_tag_t disguise)
    : context_(std::move(context)),
      disguise_(disguise),
      uses_rdma_(has_rdma(context_)),
      registry_(std::make_shared<Registry>(context_.get())) {}

Status Worker::start() {
  ucp_worker_params_t parameters{};
  parameters.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
  parameters.thread_mode = UCS_THREAD_MODE_SERIALIZED;
  const SignalsBlocked signals_blocked;
  TRY(check(ucp_worker_create(context_.get(), &parameters, &worker_), "make a worker"));
  return check(ucp_worker_get_efd(worker_, &descriptor_), "give a descriptor to sleep on");
}

Worker::~Worker() {
  const DeviceVisit visit(device_);
  if (worker_ != nullptr) {
    ucp_worker_destroy(worker_);
  }
  registry_->clear();
}

Result<Bytes> Worker::address() const {
  ucp_address_t* address = nullptr;
  std::size_t size = 0;
  TRY(check(ucp_worker_get_address(worker_, &address, &size), "give its address"));
  const auto* start = reinterpret_cast<const std::uint8_t*>(address);
  Bytes bytes(start, start + size);
  ucp_worker_release_address(worker_, address);
  // UCX reads an address from the front, and leaves these alone.
  const Version version = own_version();
  bytes.insert(bytes.end(), version.begin(), version.end());
  return bytes;
}

void Worker::set_peers(std::vector<Bytes> addresses) {
  for (Bytes& address : addresses) {
    peers_.push_back({.address = std::move(address)});
  }
  troubled_.reserve(peers_.size());
}

Status Worker::check_versions() const {
  for (std::size_t peer = 0; peer < peers_.size(); ++peer) {
    if (const std::string advice = advice_on_versions(peers_[peer].address); !advice.empty()) {
      return fail(Code::mismatch, "cannot share memory with rank {}{}", peer, advice);
    }
  }
  return {};
}

ucp_ep_h Worker::endpoint(int peer) {
  Peer& state = peers_[peer];
  if (state.endpoint == nullptr && state.status == UCS_OK) {
    ucp_ep_params_t parameters{};
    parameters.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                            UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    parameters.address = reinterpret_cast<const ucp_address_t*>(state.address.data());
    // In the other mode, UCX aborts the process on receiving from a sender that has died.
    parameters.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    parameters.err_handler = {.cb = on_endpoint_error, .arg = this};
    ucp_ep_h made = nullptr;
    const ucs_status_t status = ucp_ep_create(worker_, &parameters, &made);
    if (status == UCS_OK) {
      state.endpoint = made;
    } else {
      note_error(peer, status);
    }
  }
  return state.status == UCS_OK ? state.endpoint : nullptr;
}

// `call(parameters)` starts the request in UCX.
template <typename Call>
void Worker::submit(Request request, ucp_request_param_t parameters, Call call) {
  const auto place = running_.insert(running_.end(), request);
  place->place = place;
  ++peers_[request.peer].requests;

  parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
  parameters.user_data = &*place;
  if (request.is_receive) {
    parameters.cb.recv = on_received;
  } else {
    parameters.cb.send = on_sent;
  }
  const DeviceVisit visit(device_);
  ucs_status_ptr_t handle = call(parameters);
  if (UCS_PTR_IS_PTR(handle)) {
    place->handle = handle;
  } else {
    finish(*place, UCS_PTR_STATUS(handle));
  }
}

ucp_request_param_t Worker::parameters_for([[maybe_unused]] std::size_t size, PartMemory memory) {
  ucp_request_param_t parameters{};
  // Without its hooks on allocation, UCX would ask the CUDA driver about every address.
  parameters.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE;
  parameters.memory_type = memory.on_device ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST;

#if UCP_API_VERSION >= UCP_VERSION(1, 13)  // Ubuntu 22.04's 1.12 takes no handle with a request.
  // Shared memory and TCP gain nothing from it, and a CUDA-aware UCX would pin the CPU's memory.
  const bool needs_registering = size > max_copied_bytes && (memory.on_device || uses_rdma_);
  if (needs_registering && memory.allocation != nullptr) {
    parameters.memh = registry_->handle_of(*memory.allocation, parameters.memory_type, device_);
  }
  if (parameters.memh != nullptr) {
    parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
  }
#endif
  return parameters;
}

GpuDirect Worker::use_device(const DeviceAccess& access) {
  if (device_) {
    return device_->device == access.device ? gpu_direct_ : GpuDirect::none;
  }
  const std::optional<DeviceAccess> candidate = access;
  const DeviceVisit visit(candidate);
  gpu_direct_ = gpu_direct_of(context_);
  if (gpu_direct_ != GpuDirect::none) {
    device_ = access;
  }
  return gpu_direct_;
}

void Worker::send_envelope(int peer, std::span<const std::uint8_t> bytes, Ticket ticket) {
  send_part(peer, envelope_tag, std::as_bytes(bytes), ticket);
}

void Worker::send_part(int peer, std::uint64_t tag, std::span<const std::byte> bytes, Ticket ticket,
                       PartMemory memory) {
  submit({.worker = this, .peer = peer, .ticket = ticket}, parameters_for(bytes.size(), memory),
         [&](const ucp_request_param_t& parameters) {
           ucp_ep_h to = endpoint(peer);
           return to == nullptr ? UCS_STATUS_PTR(UCS_ERR_NOT_CONNECTED)
                                : ucp_tag_send_nbx(to, bytes.data(), bytes.size(), tag ^ disguise_,
                                                   &parameters);
         });
}

void Worker::receive_part(int peer, std::uint64_t tag, std::span<std::byte> bytes, Ticket ticket,
                          PartMemory memory) {
  submit({.worker = this, .peer = peer, .ticket = ticket, .is_receive = true},
         parameters_for(bytes.size(), memory), [&](const ucp_request_param_t& parameters) {
           // A receive that has matched can only be stopped by closing the endpoint it came by.
           return endpoint(peer) == nullptr
                      ? UCS_STATUS_PTR(UCS_ERR_NOT_CONNECTED)
                      : ucp_tag_recv_nbx(worker_, bytes.data(), bytes.size(), tag ^ disguise_,
                                         whole_tag, &parameters);
         });
}

bool Worker::progress() {
  const DeviceVisit visit(device_);
  return ucp_worker_progress(worker_) != 0;
}

bool Worker::arm() {
  const DeviceVisit visit(device_);
  return ucp_worker_arm(worker_) == UCS_OK;
}

void Worker::disconnect(int peer) {
  const DeviceVisit visit(device_);
  std::vector<const Request*> receives;
  for (const Request& request : running_) {
    if (request.peer == peer && request.is_receive) {
      receives.push_back(&request);
    }
  }
  for (const Request* receive : receives) {
    ucp_request_cancel(worker_, receive->handle);
  }

  if (ucp_ep_h open = std::exchange(peers_[peer].endpoint, nullptr)) {
    submit({this, peer, std::nullopt}, {}, [&](ucp_request_param_t& parameters) {
      parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
      parameters.flags = UCP_EP_CLOSE_FLAG_FORCE;
      return ucp_ep_close_nbx(open, &parameters);
    });
  }
}

Result<std::optional<Bytes>> Worker::take_envelope() {
  ucp_tag_recv_info_t found{};
  while (ucp_tag_message_h message =
             ucp_tag_probe_nb(worker_, envelope_tag ^ disguise_, whole_tag, 1, &found)) {
    if (found.length > max_envelope_bytes) {
      return fail(Code::peer, "received an envelope of {} bytes", found.length);
    }
    Incoming& incoming = incoming_.emplace_back(Incoming{.bytes = Bytes(found.length)});
    const ucp_request_param_t parameters = parameters_for(found.length, {});
    incoming.handle =
        ucp_tag_msg_recv_nbx(worker_, incoming.bytes.data(), found.length, message, &parameters);
  }

  for (auto incoming = incoming_.begin(); incoming != incoming_.end();) {
    const bool is_request = UCS_PTR_IS_PTR(incoming->handle);
    const ucs_status_t status =
        is_request ? ucp_request_check_status(incoming->handle) : UCS_PTR_STATUS(incoming->handle);
    if (status == UCS_INPROGRESS) {
      ++incoming;
      continue;
    }
    if (is_request) {
      ucp_request_free(incoming->handle);
    }
    Bytes bytes = std::move(incoming->bytes);
    incoming = incoming_.erase(incoming);
    // Otherwise its sender has gone, and the control connections will say why.
    if (status == UCS_OK) {
      return std::optional(std::move(bytes));
    }
  }
  return std::optional<Bytes>();
}

std::optional<Worker::Completion> Worker::take_completion() {
  while (!finished_.empty()) {
    const Request request = finished_.front();
    finished_.pop_front();
    if (request.handle != nullptr) {
      ucp_request_free(request.handle);
    }
    if (request.ticket) {
      return Completion{*request.ticket, request.succeeded};
    }
  }
  return std::nullopt;
}

std::optional<Worker::Trouble> Worker::take_trouble() {
  if (troubled_.empty()) {
    return std::nullopt;
  }
  const int peer = troubled_.back();
  troubled_.pop_back();
  Error error = check(peers_[peer].status, fmt::format("reach rank {}", peer)).error();
  error.message += advice_on_versions(peers_[peer].address);
  return Trouble{peer, std::move(error)};
}

void Worker::finish(Request& request, ucs_status_t status) noexcept {
  request.succeeded = status == UCS_OK || status == UCS_ERR_MESSAGE_TRUNCATED;
  if (!request.succeeded) {
    note_error(request.peer, status);
  }
  --peers_[request.peer].requests;
  finished_.splice(finished_.end(), running_, request.place);
}

void Worker::note_error(int peer, ucs_status_t status) noexcept {
  if (peers_[peer].status == UCS_OK) {
    peers_[peer].status = status;
    troubled_.push_back(peer);
  }
}

void Worker::on_sent(void* /*handle*/, ucs_status_t status, void* request) {
  auto& sent = *static_cast<Request*>(request);
  sent.worker->finish(sent, status);
}

void Worker::on_received(void* handle, ucs_status_t status, const ucp_tag_recv_info_t* /*info*/,
                         void* request) {
  on_sent(handle, status, request);
}

void Worker::on_endpoint_error(void* worker, ucp_ep_h endpoint, ucs_status_t status) {
  auto& self = *static_cast<Worker*>(worker);
  const auto peer = std::ranges::find(self.peers_, endpoint, &Peer::endpoint);
  if (peer != self.peers_.end()) {
    self.note_error(static_cast<int>(peer - self.peers_.begin()), status);
  }
}

}  // namespace headrace::ucx
