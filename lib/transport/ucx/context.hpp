#pragma once

#include <ucp/api/ucp.h>

#include <memory>
#include <string>

#include "base/result.hpp"
#include "transport/transport.hpp"

namespace headrace::ucx {

struct CloseContext {
  void operator()(ucp_context_h context) const { ucp_cleanup(context); }
};
using Context = std::unique_ptr<ucp_context, CloseContext>;

// Starts UCX with our settings, except where the user's UCX_* variables say otherwise.
Result<Context> open_context(bool on_one_machine);

// Whether UCX has a network, such as InfiniBand, that reaches only registered memory.
[[nodiscard]] bool has_rdma(const Context& context);

// By UCX's name for it, such as "posix".
[[nodiscard]] bool has_transport(const Context& context, const std::string& name);

// How far UCX moves a GPU's memory without copying it through the CPU's, which it would do in small
// pieces and wait for each. The GPU must be selected.
[[nodiscard]] GpuDirect gpu_direct_of(const Context& context);

// UCX's version and transports, and the path that they give activations, on one line.
Result<std::string> describe();

// `doing` completes "UCX cannot ...".
Status check(ucs_status_t status, std::string_view doing);

}  // namespace headrace::ucx
