// Makes "tpu" a device of PyTorch's.
#pragma once

namespace systolic {

void register_device();   // the allocators and hooks, and then the two below
void register_guard();    // PyTorch also looks there for streams and events
void register_profiler(); // torch.profiler's view of the device

} // namespace systolic
