// torchrun's store, lent to the core. Only ranks on CUDA, or on the TPUs of several hosts, ever connect to it.
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "base/variable.h"
#include "torch/core/session.h"

extern "C" {
#include "runtime/discovery/rendezvous.h"
}

namespace systolic {
namespace {

std::string launcher_says(const char *name) {
  const char *value = sy_variable(name);
  return value ? value : "";
}

// As init_process_group does it, so that whichever comes second shares the other's server.
c10d::Store *connect_store() {
  const std::string host = launcher_says("MASTER_ADDR");
  const long port = std::strtol(launcher_says("MASTER_PORT").c_str(), nullptr, 10);
  TORCH_CHECK(!host.empty() && port > 0 && port <= UINT16_MAX, "MASTER_ADDR and MASTER_PORT do not name one");
  c10d::TCPStoreOptions options;
  options.port = static_cast<uint16_t>(port);
  options.isServer = launcher_says("RANK") == "0" && launcher_says("TORCHELASTIC_USE_AGENT_STORE") != "True";
  options.waitWorkers = false;
  options.multiTenant = true;
  return new c10d::PrefixStore("systolic/" + launcher_says("TORCHELASTIC_RESTART_COUNT"),
                               c10::make_intrusive<c10d::TCPStore>(host, options));
}

template <typename Use>
sy_error *with_store(Use use) noexcept {
  const auto fail = [](const char *why) { return sy_errorf(SY_UNAVAILABLE, "the ranks' store: %s", why); };
  try {
    return use();
  } catch (const c10::Error &error) {
    return fail(error.what_without_backtrace());
  } catch (const std::exception &error) {
    return fail(error.what());
  }
}

c10d::Store &ranks_store() {
  static c10d::Store *const store = connect_store(); // never destroyed, since a plugin's threads may use it
  return *store;
}

sy_error *put_key(const char *key, size_t key_bytes, const char *value, size_t bytes) {
  return with_store([&]() -> sy_error * {
    ranks_store().set({key, key_bytes}, std::vector<uint8_t>(value, value + bytes));
    return nullptr;
  });
}

sy_error *find_key(const char *key, size_t key_bytes, char **value, size_t *bytes) {
  return with_store([&]() -> sy_error * {
    const std::string name(key, key_bytes);
    if (!ranks_store().check({name})) return sy_errorf(SY_NOT_FOUND, "no rank has given \"%s\"", name.c_str());
    const std::vector<uint8_t> found = ranks_store().get(name);
    *value = static_cast<char *>(std::calloc(1, found.size() + 1));
    if (!*value) return sy_out_of_memory();
    std::ranges::copy(found, *value);
    *bytes = found.size();
    return nullptr;
  });
}

} // namespace

void lend_key_store() {
  static const sy_key_store store = {put_key, find_key};
  sy_set_key_store(&store);
}

} // namespace systolic
