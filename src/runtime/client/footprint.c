#include "runtime/client/footprint.h"

#include "runtime/client/program.h"

static bool is_host(const sy_device *device) { return device->client->plugin.kind == SY_PLUGIN_HOST; }

// A figure that the plugin does not give stays 0.
void sy_program_measure(sy_program *program) {
  const PJRT_Api *api = program->device->api;
  if (!SY_API_HAS(api, PJRT_LoadedExecutable_GetExecutable) || !SY_API_HAS(api, PJRT_Executable_Destroy)) return;
  PJRT_LoadedExecutable_GetExecutable_Args got =
      SY_ARGS(PJRT_LoadedExecutable_GetExecutable, .loaded_executable = program->handle);
  sy_error_release(SY_CALL(api, PJRT_LoadedExecutable_GetExecutable, &got));
  if (!got.executable) return;
  PJRT_Executable_SizeOfGeneratedCodeInBytes_Args code =
      SY_ARGS(PJRT_Executable_SizeOfGeneratedCodeInBytes, .executable = got.executable);
  if (SY_API_HAS(api, PJRT_Executable_SizeOfGeneratedCodeInBytes)) {
    sy_error_release(SY_CALL(api, PJRT_Executable_SizeOfGeneratedCodeInBytes, &code));
  }
  PJRT_Executable_GetCompiledMemoryStats_Args stats =
      SY_ARGS(PJRT_Executable_GetCompiledMemoryStats, .executable = got.executable);
  if (program->device->overcommits && SY_API_HAS(api, PJRT_Executable_GetCompiledMemoryStats)) {
    sy_error_release(SY_CALL(api, PJRT_Executable_GetCompiledMemoryStats, &stats));
  }
  sy_error_release(SY_DO(api, PJRT_Executable_Destroy, .executable = got.executable));
  program->code_bytes = sy_max64(code.size_in_bytes, 0);
  program->scratch_bytes = sy_max64(stats.temp_size_in_bytes, 0);
}

// The host plugin keeps its plan in blocks that double in size. XLA keeps its own form of the program, and a loader for
// the code; its CPU plugin was measured at 150 KiB a program, and 20 to 150 bytes for each byte of text.
int64_t sy_program_bytes(const sy_program *program) {
  int64_t text = (int64_t)program->length, code = program->code_bytes;
  int64_t own = (int64_t)(sizeof *program + (size_t)(program->nparams + program->nresults) * sizeof *program->values);
  return own + text + (is_host(program->device) ? (4 << 10) + 2 * code : (160 << 10) + 64 * text + code);
}

// Either holds a few thousand small programs.
int64_t sy_device_cache_bound(const sy_device *device) { return is_host(device) ? 64 << 20 : 512 << 20; }
