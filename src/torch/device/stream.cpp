// There is one device with one queue. A stream is only a name for that queue, so work on any two is already in order.
#include "torch/device/device.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <atomic>

#include "torch/core/autograd_threads.h"
#include "torch/core/pending_call.h"
#include "torch/core/tensor.h"

namespace systolic {
namespace {

std::atomic<c10::StreamId> streams_made;
thread_local c10::StreamId current_stream;

c10::Stream stream(c10::StreamId id) { return c10::Stream(c10::Stream::UNSAFE, our_device(), id); }

const sy_marker *marker(const void *event) { return static_cast<const sy_marker *>(event); }

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kTpu; }
  c10::Device getDevice() const override { return our_device(); }
  void setDevice(c10::Device device) const override { check_device(device); }
  void uncheckedSetDevice(c10::Device) const noexcept override {}
  c10::Device exchangeDevice(c10::Device device) const override {
    check_device(device);
    return our_device();
  }
  // Autograd keeps a queue for each index below this.
  c10::DeviceIndex deviceCount() const noexcept override {
    return static_cast<c10::DeviceIndex>(is_hidden_from_autograd() ? 0 : our_device().index() + 1);
  }
  c10::DeviceCapability getDeviceCapability(c10::Device device) const override {
    check_device(device);
    c10::DeviceCapability capability;
    for (size_t type = 0; type < c10::NumScalarTypes; type++) {
      if (!find_dtype(static_cast<c10::ScalarType>(type)))
        capability.capability_data.capability_bits &= ~(1ULL << type);
    }
    return capability;
  }

  c10::Stream getStream(c10::Device) const override { return stream(current_stream); }
  c10::Stream getDefaultStream(c10::Device) const override { return stream(0); }
  c10::Stream getNewStream(c10::Device device, int) const override {
    check_device(device);
    return stream(++streams_made);
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool) const override { return getNewStream(device, 0); }
  c10::Stream exchangeStream(c10::Stream next) const override {
    return stream(std::exchange(current_stream, next.id()));
  }
  bool queryStream(const c10::Stream &) const override {
    flush();
    return !is_open() || sy_device_idle(session().device);
  }
  void synchronizeStream(const c10::Stream &) const override { synchronizeDevice(our_device().index()); }
  void synchronizeDevice(c10::DeviceIndex index) const override {
    check_device(c10::Device(kTpu, index));
    launch_collectives();
    synchronize();
  }

  void record(void **event, const c10::Stream &, c10::DeviceIndex index, c10::EventFlag) const override {
    flush();
    sy_marker *reached = nullptr;
    check(sy_marker_create(session().device, &reached));
    destroyEvent(std::exchange(*event, reached), index);
  }
  void destroyEvent(void *event, c10::DeviceIndex) const noexcept override {
    sy_marker_release(static_cast<sy_marker *>(event));
  }
  void block(void *, const c10::Stream &) const override {}
  bool queryEvent(void *event) const override { return sy_marker_passed(marker(event)); }
  void synchronizeEvent(void *event) const override { check(sy_marker_synchronize(marker(event))); }
  double elapsedTime(void *start, void *end, c10::DeviceIndex) const override {
    return static_cast<double>(sy_marker_time(marker(end)) - sy_marker_time(marker(start))) / 1e6;
  }
};

} // namespace

void register_guard() {
  static auto *const guard = new Guard; // PyTorch uses it until the process ends
  c10::impl::registerDeviceGuard(kTpu, guard);
}

} // namespace systolic
