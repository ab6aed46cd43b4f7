#include "torch/core/session.h"

#include <pthread.h>

#include <atomic>
#include <charconv>
#include <cstdlib>
#include <limits>
#include <mutex>
#include <string_view>

#include "base/variable.h"
#include "torch/core/autograd_threads.h"
#include "torch/core/threads.h"

extern "C" {
#include "runtime/discovery/tpu_host.h"
}

namespace systolic {
namespace {

// Never destroyed: tensors may outlive every static destructor.
struct State {
  std::vector<std::string> folders;
  std::vector<const char *> folder_pointers;
  std::string host_library;
  sy_search search{};
  std::mutex opening;
  Session session{};
};

State &state() {
  static auto *const instance = new State;
  return *instance;
}

enum class Phase : uint8_t { Closed, Open, Forked };
std::atomic<Phase> phase{Phase::Closed};

void open() {
  State &s = state();
  const std::scoped_lock guard(s.opening);
  if (phase == Phase::Open) return;
  lend_key_store();
  check(sy_client_create(&s.search, &s.session.client));
  s.session.device =
      sy_client_device(s.session.client, our_device().index() % sy_client_device_count(s.session.client));
  if (sy_error *error = sy_context_create(s.session.device, &s.session.context)) {
    sy_client_destroy(s.session.client);
    raise(error);
  }
  pthread_atfork(nullptr, nullptr, [] { phase = Phase::Forked; });
  phase = Phase::Open;
  start_deferred_autograd_threads();
}

c10::DeviceIndex local_rank() {
  const char *variable = sy_variable("LOCAL_RANK");
  const std::string_view text = variable ? variable : "";
  int rank = 0;
  std::from_chars(text.begin(), text.end(), rank);
  return static_cast<c10::DeviceIndex>(rank > 0 && rank < std::numeric_limits<c10::DeviceIndex>::max() ? rank : 0);
}

} // namespace

void raise(sy_error *error, const char *op) {
  const std::string message = (op ? std::string(op) + ": " : "") + sy_error_message(error);
  const sy_code code = sy_error_code(error);
  sy_error_release(error);
  switch (code) {
  case SY_CANCELLED: raise_interrupt();
  case SY_OUT_OF_RANGE: C10_THROW_ERROR(IndexError, message);
  case SY_UNIMPLEMENTED: C10_THROW_ERROR(NotImplementedError, message);
  // Libraries know this error by CUDA's first sentence.
  case SY_EXHAUSTED: C10_THROW_ERROR(OutOfMemoryError, "TPU out of memory. " + message);
  default: C10_THROW_ERROR(Error, message);
  }
}

void configure(std::vector<std::string> folders, std::string host_library) {
  State &s = state();
  const std::scoped_lock guard(s.opening);
  s.folders = std::move(folders);
  s.host_library = std::move(host_library);
  s.folder_pointers.clear();
  for (const std::string &folder : s.folders) s.folder_pointers.push_back(folder.c_str());
  s.search = {static_cast<int>(s.folders.size()), s.folder_pointers.data(), s.host_library.c_str(), nullptr};
}

int tpu_chip_count() { return sy_count_tpu_chips(&state().search); }

std::string tpu_topology(int ranks) {
  const sy_tpu_host host = sy_tpu_host_find(&state().search);
  char topology[SY_TOPOLOGY_BYTES] = "";
  if (host.chip) check(sy_tpu_topology(&host, ranks, 1, topology));
  return topology;
}

const Session &session() {
  admit_thread();
  if (phase != Phase::Open) {
    TORCH_CHECK(!is_forked(),
                "the tpu device cannot be used in a process that was forked after its first use; "
                "start the process with the 'spawn' method");
    open();
  }
  return state().session;
}

bool is_open() { return phase == Phase::Open; }

bool is_forked() { return phase == Phase::Forked; }

void flush() {
  if (is_open()) check(sy_context_flush(session().context));
}

void synchronize() {
  flush();
  if (phase != Phase::Closed) check(sy_device_synchronize(session().device));
}

c10::Device our_device() {
  static const c10::Device device(kTpu, local_rank());
  return device;
}

void check_device(std::optional<c10::Device> device) {
  TORCH_CHECK(!device || (device->type() == kTpu && (device->index() <= 0 || *device == our_device())), *device,
              " is not a device of this process, which has one chip: ", our_device());
}

} // namespace systolic
