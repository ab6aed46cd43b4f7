// Python's threads in the device: Ctrl-C for the main one, and an orderly end for daemons.
#pragma once

namespace systolic {

void register_interrupts();
[[noreturn]] void raise_interrupt(); // throws the exception that ended this thread's wait with SY_CANCELLED

void admit_thread(); // call it whenever a thread uses the device
// From this call on, the device raises SystemExit in all threads but the main one, and one that outlives the
// interpreter cannot abort the process. Returns whether any of them has used the device.
bool dismiss_threads();

} // namespace systolic
