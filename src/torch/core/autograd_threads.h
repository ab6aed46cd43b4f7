// Autograd starts a thread for each device at its first pass, and from then on refuses every pass in a forked child.
// A process that has not opened the plugin is spared that: the device's threads start when it does.
#pragma once

namespace systolic {

// Has autograd start its threads while the device is hidden from it.
void start_autograd_without_device();
// Whether the caller is autograd, inside the function above. The device guard then reports no devices.
bool is_hidden_from_autograd();
// Starts the threads that were left out, if any were.
void start_deferred_autograd_threads();

} // namespace systolic
