#include "transport/ucx/context.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <span>
#include <sstream>

#include "base/signals_blocked.hpp"
#include "transport/paths.hpp"

namespace headrace::ucx {
namespace {

struct Setting {
  const char* name;
  const char* value;
};

constexpr std::array common_settings{
    // Our endpoints report errors, and without this UCX would silently give them TCP instead.
    Setting{"MM_ERROR_HANDLING", "y"},
    // The smallest messages then fit in the shared queue itself, and need no buffer beside it.
    Setting{"MM_FIFO_ELEM_SIZE", "512"},
    // A large message crosses shared memory in pieces, each with a handshake between two cores.
    Setting{"MM_SEG_SIZE", "32k"},
    // Fewer of those larger pieces, so that a rank's shared memory keeps its size.
    Setting{"MM_FIFO_SIZE", "32"},
    Setting{"MM_RX_BUFS_GROW", "128"},
    // Or UCX would keep small messages that come early in 128 buffers as large as TCP's pieces.
    Setting{"RX_MPOOL_SIZES", "64,1k,64k"},
    // Anything larger than an envelope waits for its receive and lands there, not in UCX's memory.
    Setting{"RNDV_THRESH", "33k"},
    // The control connections notice a lost rank far sooner.
    Setting{"KEEPALIVE_INTERVAL", "inf"},
    // Otherwise UCX sets aside an interface whose last endpoint closes. If a signal is still in its
    // socket then, the worker can be armed and yet sleep through the next message.
    Setting{"ADAPTIVE_PROGRESS", "n"},
    // UCX 1.22 crashes if other ranks take /dev/shm below this, by default 16 MB, as it starts.
    Setting{"POSIX_SHM_MIN_SIZE", "0"},
};

// System V's shared memory reaches the same ranks as POSIX's, as fast, and takes no room in
// /dev/shm, of which a container has little.
constexpr std::array several_machines_settings{Setting{"TLS", "^posix"}};

constexpr std::array one_machine_settings{
    // Other users could reach a port, even on loopback, and UCX does not ask who is calling.
    Setting{"TLS", "^posix,tcp"},
    // For a user whose own UCX_TLS brings TCP back.
    Setting{"NET_DEVICES", "lo"},
    // A second rail could only be slower than the first.
    Setting{"MAX_RNDV_RAILS", "1"},
};

Status configure(ucp_config_t* config, std::span<const Setting> settings) {
  for (const auto& [name, value] : settings) {
    if (secure_getenv(fmt::format("UCX_{}", name).c_str()) == nullptr) {
      TRY(check(ucp_config_modify(config, name, value), fmt::format("set {}={}", name, value)));
    }
  }
  return {};
}

// A large message crosses TCP in pieces, each with its own system calls. UCX 1.13 cuts them by the
// size for receiving, and 1.22 by the size for sending, which may not be the larger.
Status configure_tcp_pieces(ucp_config_t* config) {
  const char* chosen = secure_getenv("UCX_TCP_RX_SEG_SIZE");
  const char* size = chosen == nullptr ? "512k" : chosen;
  TRY(configure(config,
                std::array{Setting{"TCP_TX_SEG_SIZE", size}, Setting{"TCP_RX_SEG_SIZE", size}}));
  // UCX 1.13 ignores those names, and wants the prefix left out. A later one may refuse that.
  ucp_config_modify(config, "RX_SEG_SIZE", size);
  return {};
}

// UCP has no queries for much of what it can print.
template <typename Print>
std::string printed_by(Print print) {
  char* text = nullptr;
  std::size_t size = 0;
  if (std::FILE* stream = open_memstream(&text, &size)) {
    print(stream);
    std::fclose(stream);
  }
  const std::unique_ptr<char, decltype(&std::free)> owner(text, std::free);
  return std::string(std::string_view(text, size));
}

// They are in lines that end "TRANSPORT/DEVICE".
std::set<std::string> transports_of(const Context& context) {
  const std::string info =
      printed_by([&](std::FILE* stream) { ucp_context_print_info(context.get(), stream); });

  std::set<std::string> names;
  for (std::size_t line = info.find(" resource "); line != std::string::npos;
       line = info.find(" resource ", line + 1)) {
    const std::size_t slash = info.find('/', line);
    const std::size_t start = info.rfind(' ', slash) + 1;
    names.emplace(info.substr(start, slash - start));
  }
  return names;
}

bool knows_cuda_memory(const Context& context) {
  ucp_context_attr_t attributes{};
  attributes.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES;
  return ucp_context_query(context.get(), &attributes) == UCS_OK &&
         (attributes.memory_types >> UCS_MEMORY_TYPE_CUDA & 1U) != 0;
}

bool has_cuda_ipc(const Context& context) {
  return knows_cuda_memory(context) && transports_of(context).contains("cuda_ipc");
}

// That takes support from the kernel as well, so this has UCX register a page of the GPU's. It
// lists the memory domains that took it, of which any but CUDA's own is a network adapter.
bool has_gpudirect_rdma(const Context& context) {
  if (!knows_cuda_memory(context) || !has_rdma(context)) {
    return false;
  }
  const std::string info = printed_by(
      [&](std::FILE* stream) { ucp_mem_print_info("4096,cuda", context.get(), stream); });
  constexpr std::string_view label = "registered on:";
  const std::size_t found = info.find(label);
  if (found == std::string::npos) {
    return false;
  }
  const std::size_t start = found + label.size();
  std::istringstream domains(info.substr(start, info.find('\n', start) - start));
  for (std::string domain; domains >> domain;) {
    if (!domain.starts_with("cuda") && !domain.starts_with("gdr_copy")) {
      return true;
    }
  }
  return false;
}

}  // namespace

Status check(ucs_status_t status, std::string_view doing) {
  if (status == UCS_OK) {
    return {};
  }
  return fail(Code::unavailable, "UCX cannot {}: {} (UCX_LOG_LEVEL=warn may say more)", doing,
              ucs_status_string(status));
}

Result<Context> open_context(bool on_one_machine) {
  const SignalsBlocked signals_blocked;
  ucp_config_t* config = nullptr;
  TRY(check(ucp_config_read(nullptr, nullptr, &config), "read its UCX_* variables"));
  const std::unique_ptr<ucp_config_t, decltype(&ucp_config_release)> owner(config,
                                                                           ucp_config_release);
  TRY(configure(config, common_settings));
  TRY(configure_tcp_pieces(config));
  if (on_one_machine) {
    TRY(configure(config, one_machine_settings));
  } else {
    TRY(configure(config, several_machines_settings));
  }

  ucp_params_t parameters{};
  parameters.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
  parameters.features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP;
  // Memory is unregistered by whichever thread frees it, while another may drive the worker.
  parameters.mt_workers_shared = 1;
  ucp_context_h context = nullptr;
  TRY(check(ucp_init(&parameters, config, &context), "start"));
  return Context(context);
}

bool has_rdma(const Context& context) {
  constexpr std::array families{"rc_", "dc_", "ud_", "srd", "ugni_"};
  for (const std::string& transport : transports_of(context)) {
    if (std::ranges::any_of(families,
                            [&](const char* name) { return transport.starts_with(name); })) {
      return true;
    }
  }
  return false;
}

bool has_transport(const Context& context, const std::string& name) {
  return transports_of(context).contains(name);
}

GpuDirect gpu_direct_of(const Context& context) {
  if (has_gpudirect_rdma(context)) {
    return GpuDirect::transfers;
  }
  return has_cuda_ipc(context) ? GpuDirect::within_machine : GpuDirect::none;
}

Result<std::string> describe() {
  const Context context = TRY(open_context(false));
  const std::string path = describe_path_within_machine(has_cuda_ipc(context));
  return fmt::format("{} ({}); between GPUs, activations go {}", ucp_get_version_string(),
                     fmt::join(transports_of(context), ", "), path);
}

}  // namespace headrace::ucx
