#include "mesh/host/host_collective.hpp"

#include <algorithm>
#include <functional>

namespace headrace {
namespace {

using CollectiveKind = CollectiveRequest::Kind;

// Of one member's copy at a time, so that a reduction's scratch memory does not grow with it.
constexpr std::size_t reduced_piece_bytes = std::size_t{4} << 20U;

// Whether `whole` is `members` of `part`, stacked or joined along the first axis.
bool has_parts(const Layout& whole, const Layout& part, int members) {
  const auto outer = whole.shape();
  const auto inner = part.shape();
  if (whole.dtype() != part.dtype() || outer.empty()) {
    return false;
  }
  const bool is_stacked = outer[0] == members && std::ranges::equal(outer.subspan(1), inner);
  const bool is_joined = !inner.empty() && outer[0] % members == 0 &&
                         outer[0] / members == inner[0] &&
                         std::ranges::equal(outer.subspan(1), inner.subspan(1));
  return is_stacked || is_joined;
}

Status check_request(const CollectiveRequest& request, int members) {
  const Layout& input = request.input.layout();
  const Layout& output = request.output.layout();
  if (request.root < 0 || request.root >= members) {
    return fail(Code::argument, "there is no member {} among {}", request.root, members);
  }
  if (request.kind == CollectiveKind::all_gather && !has_parts(output, input, members)) {
    return fail(Code::argument, "the output is {}, which is not {} of the input, {}",
                to_string(output), members, to_string(input));
  }
  if (request.kind == CollectiveKind::reduce_scatter && !has_parts(input, output, members)) {
    return fail(Code::argument, "the input is {}, which is not {} of the output, {}",
                to_string(input), members, to_string(output));
  }
  if (request.kind == CollectiveKind::all_to_all &&
      (input != output || input.shape().empty() || input.shape()[0] % members != 0)) {
    return fail(
        Code::argument,
        "the input is {} and the output {}; they must be alike, with a first dimension that "
        "is a multiple of {}",
        to_string(input), to_string(output), members);
  }
  return {};
}

bool overlap(const Buffer& first, const Buffer& second) {
  return std::less()(first.data(), second.data() + second.size()) &&
         std::less()(second.data(), first.data() + first.size());
}

// Its elements in the CPU's memory, where writing `output` cannot change them.
Result<Buffer> read_input(const View& input, const Buffer& output, const DeviceContext* compute) {
  if (!input.is_on_cpu()) {
    const Tensor whole = TRY(compute->device->borrow_or_copy(input, *compute->pool));
    return compute->device->download(whole.buffer);
  }
  if (const Result<Tensor> own = input.borrow(); own.ok() && !overlap(own.value().buffer, output)) {
    return own.value().buffer;
  }
  HostMemory memory;
  return TRY(input.copy(memory)).buffer;
}

// Whole elements, as evenly as they go.
std::vector<Buffer> split_evenly(const Buffer& whole, DType dtype, std::size_t count) {
  const std::size_t element = size_of(dtype);
  const std::size_t elements = whole.size() / element;
  std::vector<Buffer> parts;
  for (std::size_t index = 0, start = 0; index < count; ++index) {
    const std::size_t length = elements / count + (index < elements % count ? 1 : 0);
    parts.push_back(whole.slice(start * element, length * element));
    start += length;
  }
  return parts;
}

// Sends each other member its part of `outgoing`, and fills its part of `incoming` from it.
Task<> swap_parts(const Group& group, const std::vector<Buffer>& outgoing,
                  const std::vector<Buffer>& incoming) {
  std::vector<Delivery> transfers;
  for (const int member : group.others()) {
    if (incoming[member].size() > 0) {
      transfers.push_back(group.receive_into(member, {incoming[member]}));
    }
    if (outgoing[member].size() > 0) {
      transfers.push_back(group.send(member, {outgoing[member]}));
    }
  }
  return await_all(std::move(transfers));
}

Buffer piece_at(const Buffer& whole, std::size_t start) {
  start = std::min(start, whole.size());
  return whole.slice(start, std::min(reduced_piece_bytes, whole.size() - start));
}

}  // namespace

std::string CollectiveRequest::operation() const {
  switch (kind) {
    case Kind::all_reduce: return fmt::format("an all-reduce ({})", name_of(reduction));
    case Kind::broadcast: return fmt::format("a broadcast from member {}", root);
    case Kind::all_gather: return "an all-gather";
    case Kind::reduce_scatter: return fmt::format("a reduce-scatter ({})", name_of(reduction));
    case Kind::all_to_all: break;
  }
  return "an all-to-all";
}

Result<HostCollective> HostCollective::prepare(const CollectiveRequest& request, int members,
                                               const DeviceContext* compute) {
  TRY(check_request(request, members));
  HostCollective made(request, compute == nullptr ? nullptr : compute->device.get());
  if (request.kind == CollectiveKind::all_reduce ||
      request.kind == CollectiveKind::reduce_scatter) {
    made.reduce_ = TRY(find_reduction(request.reduction, request.input.layout().dtype()));
  }
  const bool is_in_place =
      request.kind == CollectiveKind::all_reduce || request.kind == CollectiveKind::broadcast;
  made.output_ = TRY(request.output.borrow()).buffer;
  if (!request.output.is_on_cpu()) {
    made.output_on_device_ = made.output_;
    made.output_ = TRY(is_in_place ? made.device_->download(made.output_)
                                   : HostMemory().allocate(made.output_.size()));
  }
  made.input_ = made.output_;
  if (!is_in_place) {
    made.input_ = TRY(read_input(request.input, made.output_, compute));
  }
  return made;
}

Task<> HostCollective::run(const Group& group) const {
  const int own = group.members().own;
  const std::size_t members = group.members().ranks.size();
  const DType dtype = request_.input.layout().dtype();
  Parts inputs = split_evenly(input_, dtype, members);
  const Parts outputs = split_evenly(output_, dtype, members);
  if (request_.kind == CollectiveKind::broadcast) {
    Message message;
    message.payloads.push_back(output_);
    co_await group.broadcast(request_.root, std::move(message));
  } else if (request_.kind == CollectiveKind::reduce_scatter) {
    co_await reduce_scatter(group, inputs, output_);
  } else if (request_.kind == CollectiveKind::all_reduce) {
    co_await reduce_scatter(group, inputs, outputs[own]);
    inputs.assign(members, outputs[own]);
    co_await swap_parts(group, inputs, outputs);
  } else {
    if (request_.kind == CollectiveKind::all_gather) {
      inputs.assign(members, input_);
    }
    std::ranges::copy(inputs[own].as<std::byte>(), outputs[own].data());
    co_await swap_parts(group, inputs, outputs);
  }
  co_return output_on_device_ ? device_->copy_now(*output_on_device_, output_) : Status();
}

Task<> HostCollective::reduce_scatter(const Group& group, Parts inputs, Buffer output) const {
  const int own = group.members().own;
  const std::size_t room = piece_at(output, 0).size();
  const Buffer scratch = CO_TRY(HostMemory().allocate(room * inputs.size()));
  Parts outgoing(inputs.size());
  Parts terms(inputs.size());
  // The first part is the longest.
  for (std::size_t start = 0; start < inputs.front().size(); start += reduced_piece_bytes) {
    const Buffer target = piece_at(output, start);
    for (std::size_t member = 0; member < inputs.size(); ++member) {
      outgoing[member] = piece_at(inputs[member], start);
      terms[member] = scratch.slice(member * room, target.size());
    }
    terms[own] = outgoing[own];
    co_await swap_parts(group, outgoing, terms);
    reduce_(target, terms);
  }
  co_return {};
}

}  // namespace headrace
