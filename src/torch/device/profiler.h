// torch.profiler's view of the device.
#pragma once

namespace systolic {

void register_profiler();

} // namespace systolic
