// The device guard, which is also where PyTorch looks for streams and events.
#pragma once

namespace systolic {

void register_guard();

} // namespace systolic
