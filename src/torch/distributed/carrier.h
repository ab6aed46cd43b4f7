// Gloo's send and recv as the carrier of a communicator.
#pragma once

#include <list>
#include <mutex>
#include <torch/csrc/distributed/c10d/Backend.hpp>

extern "C" {
#include "runtime/ranks/carrier.h"
}

namespace systolic {

class Carrier {
 public:
  explicit Carrier(c10::intrusive_ptr<c10d::Backend> gloo) : gloo_(std::move(gloo)) {}

  sy_carrier table(); // borrows from this

 private:
  struct Transfer {
    c10::intrusive_ptr<c10d::Work> work;
    int peer;
    std::list<Transfer>::iterator place;
  };

  Transfer *start(int channel, const sy_parcel &parcel);
  void finish(Transfer &transfer, std::chrono::milliseconds timeout);
  void lose(int peer);
  void close();
  bool is_closed();

  std::mutex mutex_;
  c10::intrusive_ptr<c10d::Backend> gloo_; // its connections close once it and its transfers have been dropped
  std::list<Transfer> transfers_;
};

} // namespace systolic
