// Autograd starts a thread for each device at its first pass, and from then on refuses every pass in a forked child.
// A process that has not opened the plugin is spared that: the device's threads start when it does.
#pragma once

namespace systolic {

bool is_hidden_from_autograd(); // whether the caller is autograd, about to start its threads too soon
void start_deferred_autograd_threads();

} // namespace systolic
