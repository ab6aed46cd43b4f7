// Serializing an executable. Compiling is so quick that the serialized form is just the program and its options.
#include "host/pjrt/objects.h"

static void release_assignment(PJRT_DeviceAssignmentSerialized *handle) {
  sy_host_executable_release((PJRT_Executable *)handle);
}

sy_error *sy_host_loaded_assignment(PJRT_LoadedExecutable_GetDeviceAssignment_Args *args) {
  PJRT_Executable *executable = args->executable->executable;
  const sy_serialized_program *source = executable->source;
  bool sound;
  sy_wire assignment = sy_options_assignment(sy_wire_open(source->bytes, source->options_bytes, &sound));
  atomic_fetch_add(&executable->references, 1);
  args->serialized_bytes = (const char *)assignment.at;
  args->serialized_bytes_size = (size_t)(assignment.end - assignment.at);
  args->serialized_device_assignment = (PJRT_DeviceAssignmentSerialized *)executable;
  args->serialized_device_assignment_deleter = release_assignment;
  return NULL;
}

static void release_serialized(PJRT_SerializedExecutable *handle) {
  sy_host_executable_release((PJRT_Executable *)handle);
}

sy_error *sy_host_serialize(PJRT_Executable_Serialize_Args *args) {
  PJRT_Executable *executable = (PJRT_Executable *)args->executable;
  const sy_serialized_program *source = executable->source;
  if (!source->code_bytes) {
    return sy_errorf(SY_UNIMPLEMENTED, "the host plugin serializes only what it compiled from bytecode");
  }
  atomic_fetch_add(&executable->references, 1);
  args->serialized_bytes = (const char *)source;
  args->serialized_bytes_size = sizeof *source + source->options_bytes + source->code_bytes;
  args->serialized_executable = (PJRT_SerializedExecutable *)executable;
  args->serialized_executable_deleter = release_serialized;
  return NULL;
}

sy_error *sy_host_deserialize(PJRT_Executable_DeserializeAndLoad_Args *args) {
  sy_serialized_program head = {0};
  size_t rest = args->serialized_executable_size - sizeof head;
  if (args->serialized_executable_size >= sizeof head) memcpy(&head, args->serialized_executable, sizeof head);
  if (memcmp(head.magic, SY_SERIALIZED_MAGIC, sizeof head.magic) != 0 || head.options_bytes > rest ||
      head.code_bytes != rest - head.options_bytes) {
    return sy_errorf(SY_INVALID, "these bytes are not an executable that the host plugin serialized");
  }
  const char *options = args->serialized_executable + sizeof head;
  PJRT_Program program = {.code = (char *)options + head.options_bytes,
                          .code_size = head.code_bytes,
                          .format = "mlir",
                          .format_size = strlen("mlir")};
  bool overridden = args->overridden_serialized_compile_options_size > 0;
  PJRT_Client_Compile_Args compile = {
      .client = args->client,
      .program = &program,
      .compile_options = overridden ? args->overridden_serialized_compile_options : options,
      .compile_options_size = overridden ? args->overridden_serialized_compile_options_size : head.options_bytes};
  SY_TRY(sy_host_compile(&compile));
  args->loaded_executable = compile.executable;
  return NULL;
}
