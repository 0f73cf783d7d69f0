#include "ucx_spy.hpp"

#pragma GCC visibility push(default)
#include <ucp/api/ucp.h>
#include <uct/api/uct.h>
#pragma GCC visibility pop

#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>

using headrace::testing::ucx_counts;

namespace {

// RTLD_NEXT would miss a UCX that was loaded with a module.
template <typename Function>
Function* real(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libucp.so.0", RTLD_LAZY | RTLD_NOLOAD), name));
}

std::string_view network() {
  const char* value = secure_getenv("HEADRACE_SPY_NETWORK");
  return value == nullptr ? "" : value;
}

void count_request(std::size_t size, const ucp_request_param_t& parameters) {
  if (size > std::size_t{64} << 10U) {
#if UCP_API_VERSION >= UCP_VERSION(1, 13)
    const bool has_handle = (parameters.op_attr_mask & UCP_OP_ATTR_FIELD_MEMH) != 0;
#else
    const bool has_handle = false;
#endif
    ++(has_handle ? ucx_counts().with_handle : ucx_counts().without_handle);
  }
}

[[gnu::destructor]] void print_counts() {
  std::fprintf(stderr, "spy: %d registered, %d unregistered, %d with a handle, %d without\n",
               ucx_counts().registered.load(), ucx_counts().unregistered.load(),
               ucx_counts().with_handle.load(), ucx_counts().without_handle.load());
}

}  // namespace

headrace::testing::UcxCounts& headrace::testing::ucx_counts() {
  static UcxCounts counts;
  return counts;
}

ucs_status_t ucp_mem_map(ucp_context_h context, const ucp_mem_map_params_t* params,
                         ucp_mem_h* memh_p) {
  ++ucx_counts().registered;
  return real<decltype(ucp_mem_map)>(__func__)(context, params, memh_p);
}

ucs_status_t ucp_mem_unmap(ucp_context_h context, ucp_mem_h memh) {
  ++ucx_counts().unregistered;
  return real<decltype(ucp_mem_unmap)>(__func__)(context, memh);
}

ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void* buffer, size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t* param) {
  count_request(count, *param);
  return real<decltype(ucp_tag_send_nbx)>(__func__)(ep, buffer, count, tag, param);
}

ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void* buffer, size_t count, ucp_tag_t tag,
                                  ucp_tag_t tag_mask, const ucp_request_param_t* param) {
  count_request(count, *param);
  return real<decltype(ucp_tag_recv_nbx)>(__func__)(worker, buffer, count, tag, tag_mask, param);
}

ucs_status_t uct_iface_query(uct_iface_h iface, uct_iface_attr_t* iface_attr) {
  const ucs_status_t status = real<decltype(uct_iface_query)>(__func__)(iface, iface_attr);
  ucx_counts().piece_bytes = std::max(iface_attr->cap.am.max_bcopy, iface_attr->cap.am.max_zcopy);
  return status;
}

void ucp_context_print_info(ucp_context_h context, FILE* stream) {
  real<decltype(ucp_context_print_info)>(__func__)(context, stream);
  if (!network().empty()) {
    std::fputs("#  resource 9 : md 9 dev 9 flags -- rc_mlx5/mlx5_0:1\n", stream);
  }
}

void ucp_mem_print_info(const char* mem_size, ucp_context_h context, FILE* stream) {
  if (network() == "gpudirect") {
    std::fputs("#  registered on: cuda_cpy cuda_ipc mlx5_0 \n", stream);
  } else {
    real<decltype(ucp_mem_print_info)>(__func__)(mem_size, context, stream);
  }
}
