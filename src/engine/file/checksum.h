#pragma once

#include <stddef.h>
#include <stdint.h>

// CRC-32, as in zlib. `so_far` is 0, or the checksum of what came before.
uint32_t sy_checksum(uint32_t so_far, const void *data, size_t bytes);
