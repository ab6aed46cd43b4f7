#include "runtime/client/footprint.h"

#include "runtime/client/program.h"

// The host plugin keeps its plan in blocks that double in size. XLA keeps its own form of the program, and a loader for
// the code; its CPU plugin was measured at 150 KiB a program, and 20 to 150 bytes for each byte of text.
int64_t sy_program_bytes(const sy_program *program) {
  int64_t text = (int64_t)program->length, code = program->code_bytes;
  int64_t own = (int64_t)(sizeof *program + (size_t)(program->nparams + program->nresults) * sizeof *program->values);
  bool on_host = program->device->client->target.kind == SY_TARGET_HOST;
  return own + text + (on_host ? (4 << 10) + 2 * code : (160 << 10) + 64 * text + code);
}

int64_t sy_device_cache_bound(const sy_device *device) { return device->client->target.cache_bytes; }
