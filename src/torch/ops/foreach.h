#pragma once

namespace systolic {

void register_foreach_ops();

} // namespace systolic
