// The layout of an engine file, and reading its weights.
#pragma once

#include "engine/instance/instance.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "a file's numbers and weights are read without swapping bytes");

#define SY_ENGINE_MAGIC "SYENGINE"

typedef struct sy_file_header {
  char magic[8];
  uint32_t version, checksum;
  uint64_t file_bytes, graph_bytes, nweights;
} sy_file_header;

// The head of a file is its header, its graph and the checksums of its weights.
static inline size_t sy_head_bytes(const sy_file_header *header) {
  return sizeof *header + header->graph_bytes + header->nweights * sizeof(uint32_t);
}
uint32_t sy_head_checksum(const void *head, size_t bytes);
static inline int64_t sy_next_weight(int64_t end) { return sy_round_up(end, 256); } // where it starts

// Calls `take`, unless that is NULL, with each piece of a weight in turn, and gives the checksum of them all. It fails
// if the weight is unverified, and its file had another checksum for it.
sy_error *sy_weight_stream(const sy_engine *engine, int index, const sy_weight_storage *storage,
                           sy_error *(*take)(void *user, const void *piece, size_t bytes), void *user,
                           uint32_t *checksum);
