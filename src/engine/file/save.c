// Writing an engine's file.
#include <stdlib.h>
#include <unistd.h>

#include "engine/file/atomic_file.h"
#include "engine/file/format.h"

typedef struct writer {
  sy_atomic_file output;
  int64_t offset; // of the next write
} writer;

static sy_error *write_piece(void *user, const void *piece, size_t bytes) {
  writer *w = user;
  SY_TRY(sy_atomic_file_write(&w->output, w->offset, piece, bytes));
  w->offset += (int64_t)bytes;
  return NULL;
}

// `head` already holds the graph. The checksums and the header are added to it, and it is written after the weights.
static sy_error *write_file(sy_engine *engine, sy_file_header *header, char *head, writer *w) {
  int count = engine->graph.info.nweights;
  sy_weight_storage *weights = NULL;
  SY_TRY(sy_engine_retain_weights(engine, false, &weights));
  size_t head_bytes = sy_head_bytes(header);
  char *checksums = head + sizeof *header + header->graph_bytes;
  sy_error *error = NULL;
  w->offset = (int64_t)head_bytes;
  for (int i = 0; i < count && !error; i++) {
    uint32_t checksum = 0;
    w->offset = sy_next_weight(w->offset);
    error = sy_weight_stream(engine, i, &weights[i], write_piece, w, &checksum);
    memcpy(checksums + (size_t)i * sizeof checksum, &checksum, sizeof checksum);
  }
  sy_weight_storages_release(weights, count);
  SY_TRY(error);
  if (ftruncate(w->output.file, w->offset) != 0)
    return sy_file_error("write", "the file"); // the last weight may be empty
  header->file_bytes = (uint64_t)w->offset;
  header->checksum = sy_head_checksum(memcpy(head, header, sizeof *header), head_bytes);
  w->offset = 0;
  return write_piece(w, memcpy(head, header, sizeof *header), head_bytes);
}

static sy_error *save(sy_engine *engine, const char *path, const char *metadata) {
  const sy_graph *graph = &engine->graph;
  uint64_t length = strlen(metadata), text_bytes = sizeof length + (uint64_t)sy_round_up((int64_t)length, 8);
  sy_file_header header = {.version = SY_ENGINE_VERSION,
                           .graph_bytes = text_bytes + graph->body_bytes,
                           .nweights = (uint64_t)graph->info.nweights};
  memcpy(header.magic, SY_ENGINE_MAGIC, sizeof header.magic);
  if (header.graph_bytes > SY_MAX_GRAPH_BYTES) return sy_errorf(SY_INVALID, "the metadata is too long");
  if (!sy_is_utf8(metadata, length)) return sy_errorf(SY_INVALID, "the metadata is not UTF-8");
  char *head = calloc(1, sy_head_bytes(&header));
  if (!head) return sy_out_of_memory();
  char *text = mempcpy(head + sizeof header, &length, sizeof length);
  memcpy(text, metadata, length); // NOLINT(bugprone-not-null-terminated-result): a text has its length instead
  memcpy(head + sizeof header + text_bytes, graph->body, graph->body_bytes);
  writer w;
  sy_error *error = sy_atomic_file_open(path, &w.output);
  if (!error) error = write_file(engine, &header, head, &w);
  if (!error) error = sy_atomic_file_publish(&w.output);
  sy_atomic_file_close(&w.output);
  free(head);
  return error;
}

sy_error *sy_engine_save(sy_engine *engine, const char *path, const char *metadata) {
  sy_error *error = save(engine, path, metadata ? metadata : engine->graph.info.metadata);
  return sy_error_context(error, "cannot save %s", path);
}
