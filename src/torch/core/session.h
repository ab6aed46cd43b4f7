// The process's one chip, opened on first use, and the passage of the C core's errors into PyTorch's.
#pragma once

#include <c10/core/Device.h>

#include <optional>
#include <string>
#include <vector>

extern "C" {
#include "aten/aten.h"
}

namespace systolic {

constexpr c10::DeviceType kTpu = c10::DeviceType::PrivateUse1;

// Consumes the error and throws the exception that PyTorch would, with `op` in front of the message.
[[noreturn]] void raise(sy_error *error, const char *op = nullptr);

inline void check(sy_error *error) {
  if (error) raise(error);
}

// Says where plugins are, without opening one.
void configure(std::vector<std::string> folders, std::string host_library);
int tpu_chip_count();
std::string tpu_topology(int ranks); // for that many ranks on this host; empty if it has no TPU
void lend_key_store();

struct Session {
  sy_client *client;
  sy_device *device;
  sy_context *context;
};

const Session &session(); // opens it if need be
bool is_open();           // false in a forked child, too
bool is_forked();         // whether this is the child of a process that had it open

// Neither of these opens the session. In a forked child the first does nothing, and the second throws.
void flush();       // launches the deferred ops
void synchronize(); // launches them, and waits for the device

// The device that every tensor reports: tpu:LOCAL_RANK, or tpu:0.
c10::Device our_device();
// Throws unless the device is another name for ours.
void check_device(std::optional<c10::Device> device);

} // namespace systolic
