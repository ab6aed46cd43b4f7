// The allocators and hooks that make "tpu" a device and PyTorch's accelerator.
#include "torch/device/device.h"

#include <ATen/core/CachingHostAllocator.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <pthread.h>

#include <map>
#include <mutex>

#include "torch/core/generator.h"
#include "torch/core/tensor.h"
#include "torch/core/threads.h"
#include "torch/ops/decompose.h"
#include "torch/ops/storage.h"

namespace systolic {
namespace {

sy_memory memory_figures(c10::DeviceIndex index) {
  check_device(c10::Device(kTpu, index));
  flush(); // deferred ops still hold the memory of dropped tensors, and have not allocated their results
  sy_memory memory{};
  sy_device_memory(session().device, &memory);
  return memory;
}

struct CellAllocator final : c10::DeviceAllocator {
  c10::DataPtr allocate(size_t bytes) override {
    session(); // so that a plugin which cannot be opened is reported where the device is first named
    sy_cell *cell = nullptr;
    check(sy_cell_create(static_cast<int64_t>(bytes), &cell));
    return own_cell(cell);
  }

  void copy_data(void *, const void *, size_t) const override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "memory on the tpu cannot be copied by address");
  }

  bool initialized() override { return is_open(); }
  void emptyCache(c10::MempoolId_t) override {
    flush();
    check(sy_device_wait(session().device));
    trim_decompositions();
    sy_context_trim(session().context);
    sy_client_trim(session().client);
  }
  void recordStream(const c10::DataPtr &, c10::Stream) override {}

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    const sy_memory memory = memory_figures(index);
    constexpr auto all = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocated_bytes[all] = {.current = memory.allocated, .peak = memory.peak_allocated};
    stats.active_bytes = stats.requested_bytes = stats.allocated_bytes;
    stats.reserved_bytes[all] = {.current = memory.reserved, .peak = memory.peak_reserved};
    return stats;
  }

  void resetAccumulatedStats(c10::DeviceIndex) override {}
  void resetPeakStats(c10::DeviceIndex) override { sy_device_reset_peaks(session().device); }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) override {
    const sy_memory memory = memory_figures(index);
    TORCH_CHECK_NOT_IMPLEMENTED(memory.limit > 0, "this plugin does not say how much memory the device has");
    return {std::max<int64_t>(memory.limit - memory.allocated, 0), memory.limit};
  }
};

// PJRT stages transfers itself, so pinned memory is ordinary memory that is only marked as pinned.
class PinnedAllocator final : public at::HostAllocator {
 public:
  static PinnedAllocator &instance() {
    static auto *const pinned = new PinnedAllocator;
    return *pinned;
  }

  c10::DataPtr allocate(size_t bytes) override {
    bytes = std::max<size_t>(bytes, 1);
    c10::DataPtr block(c10::alloc_cpu(bytes), c10::kCPU);
    const std::scoped_lock guard(mutex_);
    blocks_.emplace(static_cast<const char *>(block.get()), bytes);
    return {block.get(), block.get(), release, c10::kCPU};
  }

  void copy_data(void *to, const void *from, size_t bytes) const override { default_copy_data(to, from, bytes); }

  // Nothing is cached, and no copy outlasts its call.
  bool record_event(void *, void *, c10::Stream) override { return true; }
  void empty_cache() override {}
  at::HostStats get_stats() override { return {}; }
  void reset_accumulated_stats() override {}
  void reset_peak_stats() override {}

  bool holds(const void *data) {
    const auto *address = static_cast<const char *>(data);
    const std::scoped_lock guard(mutex_);
    auto after = blocks_.upper_bound(address);
    return after != blocks_.begin() && address < std::prev(after)->first + std::prev(after)->second;
  }

 private:
  // A DataLoader forks its workers while another loader's thread may be pinning.
  PinnedAllocator() {
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  static void release(void *data) {
    const std::scoped_lock guard(instance().mutex_);
    instance().blocks_.erase(static_cast<const char *>(data));
    c10::free_cpu(data);
  }

  std::mutex mutex_;
  std::map<const char *, size_t> blocks_;
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return is_open(); }
  c10::DeviceIndex deviceCount() const override { return 1; }
  c10::DeviceIndex getCurrentDevice() const override { return our_device().index(); }
  at::Device getDeviceFromPtr(void *) const override { return our_device(); }

  const at::Generator &getDefaultGenerator(c10::DeviceIndex) const override { return default_generator(); }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    check_device(c10::Device(kTpu, index));
    return new_generator();
  }

  bool isPinnedPtr(const void *data) const override { return PinnedAllocator::instance().holds(data); }
  c10::Allocator *getPinnedMemoryAllocator() const override { return &PinnedAllocator::instance(); }
  void resizePrivateUse1Bytes(const c10::Storage &storage, size_t bytes) const override {
    resize_storage(storage, bytes);
  }
};

} // namespace

void register_device() {
  static auto *const cells = new CellAllocator;
  c10::SetAllocator(kTpu, cells);
  at::setHostAllocator(kTpu, &PinnedAllocator::instance());
  static auto *const hooks = new Hooks; // PyTorch uses it until the process ends
  at::RegisterPrivateUse1HooksInterface(hooks);
  register_guard();
  register_interrupts();
  register_profiler();
}

} // namespace systolic
