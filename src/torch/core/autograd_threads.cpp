#include "torch/core/autograd_threads.h"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/engine.h>

#include <atomic>

namespace systolic {
namespace {

thread_local bool hiding;
std::atomic<bool> threads_deferred;

struct EngineAccess : torch::autograd::Engine {
  static void start_threads(torch::autograd::Engine &engine) { (engine.*&EngineAccess::start_device_threads)(); }
};

} // namespace

void start_autograd_without_device() {
  hiding = true;
  const auto restore = c10::make_scope_exit([] { hiding = false; });
  torch::autograd::Engine::get_default_engine().initialize_device_threads_pool();
}

bool is_hidden_from_autograd() {
  if (hiding) threads_deferred = true;
  return hiding;
}

void start_deferred_autograd_threads() {
  if (threads_deferred.exchange(false)) EngineAccess::start_threads(torch::autograd::Engine::get_default_engine());
}

} // namespace systolic
