#include "torch/distributed/carrier.h"

#include <ATen/ops/from_blob.h>
#include <c10/util/ScopeExit.h>

namespace systolic {
namespace {

constexpr const char *kClosed = "the group was aborted here";
constexpr std::chrono::milliseconds kForEver = std::chrono::years(100); // Gloo adds it to a time in nanoseconds

template <typename Function>
sy_error *guarded(const Function &function) noexcept {
  try {
    function();
    return nullptr;
  } catch (const std::exception &error) {
    std::string_view text = error.what();
    if (text.starts_with('[')) text.remove_prefix(text.find("] ") + 2); // Gloo's place in its source
    text = text.substr(0, text.find(". "));
    return sy_errorf(SY_UNAVAILABLE, "%.*s", static_cast<int>(text.size()), text.data());
  }
}

} // namespace

sy_carrier Carrier::table() {
  return {
      this,
      gloo_->getRank(),
      gloo_->getSize(),
      [](void *self, int channel, const sy_parcel *parcel, void **transfer) {
        return guarded([&] { *transfer = static_cast<Carrier *>(self)->start(channel, *parcel); });
      },
      [](void *self, void *transfer, int64_t milliseconds) {
        const auto timeout = std::min(std::chrono::milliseconds(milliseconds), kForEver);
        return guarded([&] { static_cast<Carrier *>(self)->finish(*static_cast<Transfer *>(transfer), timeout); });
      },
      [](void *self, int peer) { static_cast<Carrier *>(self)->lose(peer); },
      [](void *self) { static_cast<Carrier *>(self)->close(); },
  };
}

// Gloo reads and writes the parcel's own memory.
Carrier::Transfer *Carrier::start(int channel, const sy_parcel &parcel) {
  std::vector<at::Tensor> bytes = {at::from_blob(parcel.data, {parcel.bytes}, at::kByte)};
  const std::scoped_lock guard(mutex_);
  if (!gloo_) throw std::runtime_error(kClosed);
  auto work = parcel.outgoing ? gloo_->send(bytes, parcel.peer, channel) : gloo_->recv(bytes, parcel.peer, channel);
  const auto place = transfers_.insert(transfers_.end(), {std::move(work), parcel.peer, {}});
  place->place = place;
  return &*place;
}

// An abort ends a wait even if the transfer is complete, as is usual when a peer has exited. A second wait tells.
void Carrier::finish(Transfer &transfer, std::chrono::milliseconds timeout) {
  const auto forget = c10::make_scope_exit([&] {
    const std::scoped_lock guard(mutex_);
    transfers_.erase(transfer.place);
  });
  if (transfer.work->wait(timeout)) return;
  if (is_closed() || !transfer.work->wait(std::chrono::milliseconds(1))) throw std::runtime_error(kClosed);
}

// Gloo does not fail a transfer that the end of its connection cuts short.
void Carrier::lose(int peer) {
  const std::scoped_lock guard(mutex_);
  for (const Transfer &transfer : transfers_) {
    if (transfer.peer == peer) transfer.work->abort();
  }
}

void Carrier::close() {
  const std::scoped_lock guard(mutex_);
  for (const Transfer &transfer : transfers_) transfer.work->abort();
  gloo_.reset();
}

bool Carrier::is_closed() {
  const std::scoped_lock guard(mutex_);
  return !gloo_;
}

} // namespace systolic
