// Loading a file, and reading the weights of an engine.
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/file/checksum.h"
#include "engine/file/format.h"
#include "engine/instance/weight_memory.h"
#include "runtime/client/wait.h"
#include "runtime/system/files.h"

uint32_t sy_head_checksum(const void *head, size_t bytes) {
  size_t start = offsetof(sy_file_header, file_bytes);
  return sy_checksum(0, (const char *)head + start, bytes - start);
}

// The file is never mapped, so nothing that happens to it later can reach the engine.
static sy_error *read_at(int file, int64_t offset, char *to, size_t bytes) {
  while (bytes) {
    ssize_t count = pread(file, to, bytes, offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return sy_file_error("read", "the file");
    if (count == 0) return sy_errorf(SY_INVALID, "the file is truncated");
    to += count;
    offset += count;
    bytes -= (size_t)count;
  }
  return NULL;
}

static sy_error *read_header(int file, sy_file_header *header) {
  struct stat status;
  if (fstat(file, &status) != 0) return sy_file_error("read", "the file");
  if (!S_ISREG(status.st_mode)) return sy_errorf(SY_INVALID, "it is not a regular file");
  size_t size = (size_t)status.st_size, present = size < sizeof *header ? size : sizeof *header;
  SY_TRY(read_at(file, 0, (char *)header, present));
  if (memcmp(header->magic, SY_ENGINE_MAGIC, size < sizeof header->magic ? size : sizeof header->magic) != 0)
    return sy_errorf(SY_INVALID, "it is not an engine file");
  if (present < sizeof *header) return sy_errorf(SY_INVALID, "the file is truncated: it has only %zu bytes", size);
  if (header->version > SY_ENGINE_VERSION) {
    return sy_errorf(SY_UNIMPLEMENTED, "the file has format version %" PRIu32 ", which is newer than this release's %d",
                     header->version, SY_ENGINE_VERSION);
  }
  if (header->file_bytes != size) {
    return sy_errorf(SY_INVALID, "the file is %s: it has %zu bytes, and should have %" PRIu64,
                     size < header->file_bytes ? "truncated" : "damaged", size, header->file_bytes);
  }
  bool bounded = header->graph_bytes <= SY_MAX_GRAPH_BYTES && header->nweights <= header->graph_bytes / 8;
  if (header->version == 0 || !bounded || sy_head_bytes(header) > size)
    return sy_errorf(SY_INVALID, "the file is damaged: its header is invalid");
  return NULL;
}

static sy_error *poll_interrupt(void) { return sy_is_interrupted() ? sy_errorf(SY_CANCELLED, "interrupted") : NULL; }

static sy_error *compare_checksum(const sy_weight *weight, const sy_weight_storage *storage, uint32_t found) {
  if (found == storage->checksum) return NULL;
  return sy_errorf(SY_INVALID, "the engine's file is damaged: weight '%s' does not match its checksum",
                   weight->names[0]);
}

// Each piece goes into the checksum while it is still in the processor's cache.
static sy_error *read_weight(sy_engine *engine, int index, bool verify, sy_weight_arena *memory) {
  enum { PIECE = 256 << 10 };
  const sy_weight *weight = &engine->graph.info.weights[index];
  sy_weight_storage *storage = &engine->weights[index];
  char *to = NULL;
  SY_TRY(sy_weight_arena_take(memory, weight, storage, &to));
  uint32_t checksum = 0;
  for (int64_t start = 0, total = sy_type_bytes(&weight->type); start < total; start += PIECE) {
    size_t bytes = (size_t)sy_min64(PIECE, total - start);
    SY_TRY(poll_interrupt());
    SY_TRY(read_at(engine->file, storage->offset + start, to + start, bytes));
    if (verify) checksum = sy_checksum(checksum, to + start, bytes);
  }
  storage->offset = 0;
  storage->unverified = !verify;
  return verify ? compare_checksum(weight, storage, checksum) : NULL;
}

static sy_error *read_weights(sy_engine *engine, bool verify) {
  const sy_engine_info *info = &engine->graph.info;
  int64_t bytes = 0;
  for (int i = 0; i < info->nweights; i++) bytes += sy_weight_arena_bytes(&info->weights[i]);
  sy_weight_arena memory;
  sy_error *error = sy_weight_arena_create(bytes, &memory);
  for (int i = 0; i < info->nweights && !error; i++) error = read_weight(engine, i, verify, &memory);
  sy_host_memory_release(memory.mapping);
  close(engine->file);
  engine->file = -1;
  return error;
}

static sy_error *find_weights(sy_engine *engine, const sy_file_header *header, const char *checksums) {
  const sy_engine_info *info = &engine->graph.info;
  if (header->nweights != (uint64_t)info->nweights)
    return sy_errorf(SY_INVALID, "the file is damaged: its header and its graph differ on the number of weights");
  int64_t end = (int64_t)sy_head_bytes(header);
  for (int i = 0; i < info->nweights; i++) {
    sy_weight_storage *storage = &engine->weights[i];
    memcpy(&storage->checksum, checksums + (size_t)i * sizeof(uint32_t), sizeof(uint32_t));
    storage->unverified = true;
    storage->offset = sy_next_weight(end);
    end = storage->offset + sy_type_bytes(&info->weights[i].type);
  }
  if ((uint64_t)end != header->file_bytes)
    return sy_errorf(SY_INVALID, "the file is damaged: its weights do not end where it does");
  return NULL;
}

// Once *out is set, that engine owns the file, and the caller must destroy it even after an error.
static sy_error *load(sy_context *context, int file, sy_engine **out) {
  sy_file_header header = {0};
  SY_TRY(read_header(file, &header));
  size_t bytes = sy_head_bytes(&header);
  char *head = malloc(bytes);
  if (!head) return sy_out_of_memory();
  sy_error *error = read_at(file, 0, head, bytes);
  if (!error && sy_head_checksum(head, bytes) != header.checksum)
    error = sy_errorf(SY_INVALID, "the file is damaged: its graph does not match its checksum");
  if (!error) error = sy_engine_open(context, head + sizeof header, header.graph_bytes, out);
  if (*out) {
    (*out)->file = file;
    (*out)->graph.info.version = (int)header.version;
    error = find_weights(*out, &header, head + sizeof header + header.graph_bytes);
    if (!error && context) error = sy_graph_check_ops(&(*out)->graph);
  }
  free(head);
  return error;
}

sy_error *sy_engine_load(sy_context *context, const char *path, bool verify, sy_engine **out) {
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); // opening a pipe would wait
  if (file < 0) return sy_file_error("open", path);
  sy_engine *engine = NULL;
  sy_error *error = load(context, file, &engine);
  if (!engine) close(file);
  if (engine && !error && context) error = read_weights(engine, verify);
  if (engine && !error && verify) error = sy_engine_verify(engine);
  if (error) sy_engine_destroy(engine);
  if (!error) *out = engine;
  return sy_error_context(error, "cannot load %s", path);
}

// Copies a piece of a weight that is in the file, or only on the device.
static sy_error *fetch(const sy_engine *engine, const sy_weight_storage *storage, sy_dtype dtype, int64_t start,
                       int64_t bytes, char *to) {
  if (storage->offset) return read_at(engine->file, storage->offset + start, to, (size_t)bytes);
  int64_t width = sy_dtype_bytes(dtype), count = bytes / width, stride = 1;
  return sy_aten_download(engine->context, &(sy_tensor){storage->cell, &count, &stride, start / width, 1, dtype}, to);
}

sy_error *sy_weight_stream(const sy_engine *engine, int index, const sy_weight_storage *storage,
                           sy_error *(*take)(void *user, const void *piece, size_t bytes), void *user,
                           uint32_t *checksum) {
  const sy_weight *weight = &engine->graph.info.weights[index];
  // A piece that is downloaded from the device is in memory twice, so pieces are kept small beside the model.
  enum { MIB = 1 << 20 };
  int64_t total = sy_type_bytes(&weight->type), most = MIB;
  if (storage->cell) most *= sy_min64(sy_max64(engine->graph.info.weight_bytes / MIB / 64, 1), 64);
  bool at_hand = storage->elements != NULL;
  char *room = at_hand ? NULL : malloc((size_t)sy_min64(total, most) + 1);
  sy_error *error = at_hand || room ? NULL : sy_out_of_memory();
  *checksum = 0;
  for (int64_t start = 0; start < total && !error; start += most) {
    int64_t bytes = sy_min64(most, total - start);
    const char *piece = at_hand ? storage->elements + start : room;
    error = poll_interrupt();
    if (!error && !at_hand) error = fetch(engine, storage, weight->type.dtype, start, bytes, room);
    if (!error) *checksum = sy_checksum(*checksum, piece, (size_t)bytes);
    if (!error && take) error = take(user, piece, (size_t)bytes);
  }
  free(room);
  return error || !storage->unverified ? error : compare_checksum(weight, storage, *checksum);
}

sy_error *sy_engine_verify(sy_engine *engine) {
  int count = engine->graph.info.nweights;
  sy_weight_storage *weights = NULL;
  SY_TRY(sy_engine_retain_weights(engine, false, &weights));
  sy_error *error = NULL;
  for (int i = 0; i < count && !error; i++) {
    uint32_t checksum = 0;
    if (weights[i].unverified) error = sy_weight_stream(engine, i, &weights[i], NULL, NULL, &checksum);
  }
  sy_weight_storages_release(weights, count);
  return error;
}
