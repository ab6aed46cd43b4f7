#include "torch/distributed/ranks.h"

#include "torch/core/pending_call.h"
#include "torch/core/session.h"

namespace systolic {

Ranks::Ranks(c10::intrusive_ptr<c10d::Backend> gloo, std::chrono::milliseconds timeout,
             const std::vector<int64_t> &device_ids)
    : carrier_(std::make_unique<Carrier>(std::move(gloo))) {
  sy_device *device = session().device;
  const sy_carrier carrier = carrier_->table();
  TORCH_CHECK_VALUE(device_ids.empty() || std::ssize(device_ids) == carrier.size, "expected a device for each rank");
  check(sy_comm_create(device, &carrier, timeout.count(), &comm_));
  sy_error *error = nullptr;
  if (sy_device_needs_transport(device)) {
    const sy_transport transport = sy_comm_transport(comm_);
    error = sy_group_link(device, &transport, device_ids.empty() ? nullptr : device_ids.data(), &group_);
  } else {
    error = sy_group_create(device, carrier.rank, carrier.size, device_ids.data(), &group_);
  }
  if (!error) return;
  sy_comm_abort(comm_);
  sy_comm_close(comm_);
  sy_comm_destroy(comm_);
  raise(error);
}

Ranks::~Ranks() {
  if (is_forked()) {
    std::ignore = carrier_.release(); // its threads are not in this process, so they cannot be stopped
    return;
  }
  sy_comm_close(comm_);
  sy_group_destroy(group_);
  sy_comm_destroy(comm_);
}

void Ranks::shutdown() {
  if (is_forked()) return;
  check(sy_comm_shutdown(comm_));
  deliver_ended();
}

void Ranks::abort() {
  if (!is_forked()) sy_comm_abort(comm_);
}

} // namespace systolic
