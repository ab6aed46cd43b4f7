// Hands the runtime's trace to Kineto, which files each kernel under the op that launched it.
#include "torch/device/device.h"

#include <libkineto.h>
#include <output_base.h>
#include <time_since_epoch.h>

#include "torch/core/release.h"
#include "torch/core/session.h"

#if SY_TORCH_AT_LEAST(2, 12)
#include <torch/csrc/profiler/standalone/privateuse1_profiler.h>
#endif

extern "C" {
#include "base/clock.h"
#include "runtime/trace/trace.h"
}

namespace systolic {
namespace {

using libkineto::ActivityType;

// The profiler's numbers for the ops and annotations that this thread is inside of.
thread_local std::vector<uint64_t> open_ops;

uint64_t innermost_op() { return open_ops.empty() ? 0 : open_ops.back(); }

class Trace final : public libkineto::IActivityProfilerSession {
 public:
  explicit Trace(std::set<ActivityType> wanted) : wanted_(std::move(wanted)) {}

  void start() override { sy_trace_start(innermost_op); }
  void stop() override {
    to_epoch_ = libkineto::timeSinceEpoch(std::chrono::system_clock::now()) - sy_now();
    sy_trace_stop([](void *self, const sy_trace_span *span) { static_cast<Trace *>(self)->add(*span); }, this);
  }

  void pushCorrelationId(uint64_t id) override { open_ops.push_back(id); }
  void popCorrelationId() override {
    if (!open_ops.empty()) open_ops.pop_back();
  }
  void pushUserCorrelationId(uint64_t id) override { pushCorrelationId(id); }
  void popUserCorrelationId() override { popCorrelationId(); }

  void processTrace(libkineto::ActivityLogger &logger) override {
    for (const auto &activity : buffer_->activities) activity->log(logger);
  }
  void processTrace(libkineto::ActivityLogger &logger, libkineto::getLinkedActivityCallback find_op, int64_t,
                    int64_t) override {
    for (size_t i = 0; i < ops_.size(); i++) buffer_->activities[i]->linked = ops_[i] ? find_op(ops_[i]) : nullptr;
    processTrace(logger);
  }

  std::vector<std::string> errors() override { return {}; }
  std::unique_ptr<libkineto::DeviceInfo> getDeviceInfo() override {
    return std::make_unique<libkineto::DeviceInfo>(
        libkineto::DeviceInfo{device_, libkineto::kExceedMaxPid + device_, "Systolic", our_device().str()});
  }
  std::vector<libkineto::ResourceInfo> getResourceInfos() override {
    return {{kKernels, kKernels, device_, "kernels"}, {kCopies, kCopies, device_, "copies"}};
  }
  std::unique_ptr<libkineto::CpuTraceBuffer> getTraceBuffer() override { return std::move(buffer_); }

 private:
  static constexpr int32_t kKernels = 0, kCopies = 1; // the device's rows in a timeline

  void add(const sy_trace_span &span) {
    const bool launch = span.kind == SY_TRACE_LAUNCH, copy = span.kind == SY_TRACE_COPY;
    const ActivityType on_device = copy ? ActivityType::GPU_MEMCPY : ActivityType::CONCURRENT_KERNEL;
    const ActivityType type = launch ? ActivityType::PRIVATEUSE1_RUNTIME : on_device;
    if (launch || copy) id_++;
    if (!wanted_.contains(type)) return;
    const std::string name = span.name;
    buffer_->emplace_activity(buffer_->span, type, launch ? "tpu launch" : "tpu " + name);
    ops_.push_back(static_cast<int32_t>(span.tag));
    libkineto::GenericTraceActivity &activity = *buffer_->activities.back();
    activity.startTime = span.start + to_epoch_;
    activity.endTime = span.end + to_epoch_;
    activity.id = id_;
    activity.device = launch ? libkineto::processId() : device_;
    activity.resource = launch ? span.thread : copy ? kCopies : kKernels;
    if (copy) {
      activity.addMetadataQuoted("bytes", std::to_string(span.bytes));
    } else {
      activity.flow.id = static_cast<uint32_t>(id_);
      activity.flow.type = libkineto::kLinkAsyncCpuGpu;
      activity.flow.start = launch;
    }
  }

  std::set<ActivityType> wanted_;
  int32_t device_ = static_cast<uint8_t>(our_device().index());
  int32_t id_ = 1 << 30; // PyTorch mixes these up with its ops' numbers where the two meet
  int64_t to_epoch_ = 0;
  std::unique_ptr<libkineto::CpuTraceBuffer> buffer_ = std::make_unique<libkineto::CpuTraceBuffer>();
  std::vector<int32_t> ops_; // for each activity
};

class Profiler final : public libkineto::IActivityProfiler {
 public:
  const std::string &name() const override { return name_; }
  const std::set<ActivityType> &availableActivities() const override { return types_; }

  std::unique_ptr<libkineto::IActivityProfilerSession> configure(const std::set<ActivityType> &wanted,
                                                                 const libkineto::Config &) override {
    const bool on_device =
        wanted.contains(ActivityType::CONCURRENT_KERNEL) || wanted.contains(ActivityType::GPU_MEMCPY);
    return on_device ? std::make_unique<Trace>(wanted) : nullptr;
  }
  std::unique_ptr<libkineto::IActivityProfilerSession> configure(int64_t, int64_t, const std::set<ActivityType> &wanted,
                                                                 const libkineto::Config &config) override {
    return configure(wanted, config);
  }

 private:
  std::string name_ = "systolic";
  std::set<ActivityType> types_ = {ActivityType::PRIVATEUSE1_RUNTIME, ActivityType::CONCURRENT_KERNEL,
                                   ActivityType::GPU_MEMCPY};
};

} // namespace

void register_profiler() {
  const auto factory = [] { return std::make_unique<Profiler>(); };
#if SY_TORCH_AT_LEAST(2, 12)
  torch::profiler::impl::PrivateUse1ProfilerRegistry::instance().registerFactory(factory);
#else
  libkineto::api().registerProfilerFactory(factory);
#endif
}

} // namespace systolic
