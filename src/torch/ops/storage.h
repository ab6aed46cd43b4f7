// The part of storage.cpp that the hooks of the device also need.
#pragma once

#include <c10/core/Storage.h>

namespace systolic {

// Gives the storage a cell of another size, which starts with the same bytes.
void resize_storage(const c10::Storage &storage, size_t bytes);

} // namespace systolic
