// The file in a store's folder that writers lock, and that keeps the total size so that they seldom list the folder.
#pragma once

#include <stdint.h>

#include "base/error.h"

// An entry's name is 16 hexadecimal digits and this suffix. No file with another name is counted or evicted.
#define SY_STORE_SUFFIX ".systolic"
enum { SY_ENTRY_DIGITS = 16, SY_ENTRY_NAME_BYTES = SY_ENTRY_DIGITS + sizeof SY_STORE_SUFFIX };

enum { SY_STORE_BLOCK_BYTES = 4096 }; // an entry counts as a whole number of these

// `folder` and `ledger` are file descriptors. The lock ends with its process.
sy_error *sy_ledger_lock(int folder, int timeout_ms, int *ledger);
void sy_ledger_unlock(int ledger);
// Counts an entry that is about to be written, first evicting others if the total would pass the limit.
sy_error *sy_ledger_reserve(int folder, int ledger, int64_t bytes, int64_t limit);
