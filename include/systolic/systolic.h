// Systolic's C API, in libsystolic.so. It needs neither Python nor PyTorch.
//
// A function that can fail returns NULL, or an error that the caller releases. Results come last. Every release takes
// NULL. All functions are thread-safe.
#ifndef SYSTOLIC_SYSTOLIC_H
#define SYSTOLIC_SYSTOLIC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef struct systolic_error systolic_error;

int systolic_error_code(const systolic_error *error);            // a PJRT_Error_Code
const char *systolic_error_message(const systolic_error *error); // borrowed from the error
void systolic_error_release(systolic_error *error);

// The plugin that SYSTOLIC_PLUGIN and the machine choose, with all of its chips.
typedef struct systolic_client systolic_client;

systolic_error *systolic_client_create(systolic_client **out);
void systolic_client_release(systolic_client *client); // after everything that was made with it
int systolic_client_chips(const systolic_client *client);

// A model from an engine file; docs/guide/engines.md has an example. It runs on the client's first chip.
typedef struct systolic_engine systolic_engine;

// Reads the whole file and checks its checksums. What happens to the file afterwards does not reach the engine. With a
// NULL client no weight is read, and the engine can only be listed and verified.
systolic_error *systolic_engine_load(systolic_client *client, const char *path, systolic_engine **out);
void systolic_engine_release(systolic_engine *engine);
systolic_error *systolic_engine_verify(systolic_engine *engine);     // checks the weights, unless loading did
const char *systolic_engine_metadata(const systolic_engine *engine); // JSON, borrowed from the engine

// The numbers are those of the file format.
typedef enum systolic_dtype {
  SYSTOLIC_NO_DTYPE,
  SYSTOLIC_BOOL,
  SYSTOLIC_INT8,
  SYSTOLIC_INT16,
  SYSTOLIC_INT32,
  SYSTOLIC_INT64,
  SYSTOLIC_UINT8,
  SYSTOLIC_UINT16,
  SYSTOLIC_UINT32,
  SYSTOLIC_UINT64,
  SYSTOLIC_FLOAT8_E4M3FN,
  SYSTOLIC_FLOAT8_E5M2,
  SYSTOLIC_FLOAT16,
  SYSTOLIC_BFLOAT16,
  SYSTOLIC_FLOAT32,
  SYSTOLIC_FLOAT64,
  SYSTOLIC_COMPLEX64,
  SYSTOLIC_COMPLEX128,
} systolic_dtype;

const char *systolic_dtype_name(systolic_dtype dtype); // "bfloat16"; NULL if there is no such dtype
size_t systolic_dtype_bytes(systolic_dtype dtype);     // 0 if there is none
// Converts `count` real elements. A narrower float is rounded to nearest; a float saturates on its way to an integer.
systolic_error *systolic_convert(systolic_dtype from, const void *source, systolic_dtype to, void *target,
                                 size_t count);

enum { SYSTOLIC_MAX_RANK = 15 };

// An input or an output, as the engine declares it. The texts are borrowed from the engine.
typedef struct systolic_port {
  const char *name;
  systolic_dtype dtype;
  int rank;
  int64_t min[SYSTOLIC_MAX_RANK], max[SYSTOLIC_MAX_RANK]; // of each size; INT64_MAX for no bound
  const char *dimensions[SYSTOLIC_MAX_RANK];              // the name of the one that each size follows, or NULL
} systolic_port;

size_t systolic_engine_input_count(const systolic_engine *engine);
size_t systolic_engine_output_count(const systolic_engine *engine);
systolic_error *systolic_engine_input(const systolic_engine *engine, size_t index, systolic_port *out);
systolic_error *systolic_engine_output(const systolic_engine *engine, size_t index, systolic_port *out);

// The caller's buffer, bound to the input or output of that name. Its elements are dense and in row-major order.
typedef struct systolic_tensor {
  const char *name;
  systolic_dtype dtype;
  int rank;
  int64_t sizes[SYSTOLIC_MAX_RANK];
  void *data;
  size_t bytes;
} systolic_tensor;

// Compiles for the shapes of these inputs, unless that has been done, and describes each of the engine's outputs: all
// of it but `data`, which is left as it is. The inputs' `data` and `bytes` are not looked at.
systolic_error *systolic_engine_prepare(systolic_engine *engine, const systolic_tensor *inputs, size_t ninputs,
                                        systolic_tensor *outputs, size_t noutputs);
// Runs it once, and waits. It takes every input, and any of the outputs, in any order. An output needs its name, and
// `data` with room for `bytes`; its dtype, rank and sizes are filled in. It may be the memory of an input.
systolic_error *systolic_engine_run(systolic_engine *engine, const systolic_tensor *inputs, size_t ninputs,
                                    systolic_tensor *outputs, size_t noutputs);

// Of products; see docs/guide/precision.md. At first an engine has PyTorch's: the highest for float32, otherwise the
// default.
typedef enum systolic_precision {
  SYSTOLIC_PRECISION_DEFAULT,
  SYSTOLIC_PRECISION_HIGH,
  SYSTOLIC_PRECISION_HIGHEST,
} systolic_precision;

systolic_error *systolic_engine_set_precision(systolic_engine *engine, systolic_precision precision);
void systolic_engine_seed(systolic_engine *engine, uint64_t seed); // restarts its random ops, whose first seed is 0

// The attributes of TensorFlow's TPUReplicateMetadata; docs/guide/chips.md says what each does. Start from
// SYSTOLIC_REPLICATION_DEFAULTS.
typedef struct systolic_replication {
  size_t struct_size;
  int64_t num_replicas, num_cores_per_replica;
  const void *topology; // a serialized TopologyProto
  size_t topology_bytes;
  const int64_t *device_assignment;
  size_t device_assignment_length;
  const int64_t *computation_shape;
  size_t computation_shape_length;
  const char *const *host_compute_core;
  size_t host_compute_core_length;
  const char *const *padding_map;
  size_t padding_map_length;
  const void *tpu_compile_options_proto;
  size_t tpu_compile_options_proto_bytes;
  const char *step_marker_location;
  bool use_tpu, allow_soft_placement, use_spmd_for_xla_partitioning;
} systolic_replication;

#define SYSTOLIC_REPLICATION_DEFAULTS                                                               \
  {sizeof(systolic_replication), 1,    1,     NULL, 0, NULL, 0, NULL, 0, NULL, 0, NULL, 0, NULL, 0, \
   "STEP_MARK_AT_ENTRY",         true, false, false}

// A program that is compiled for the chips of its replicas.
typedef struct systolic_replicated systolic_replicated;

// `text` is a StableHLO module in MLIR's generic form. With several cores, the parameters and results of its main
// function carry mhlo.sharding attributes.
systolic_error *systolic_replicate(systolic_client *client, const char *text, size_t length,
                                   const systolic_replication *replication, systolic_replicated **out);
void systolic_replicated_release(systolic_replicated *replicated);

// The elements of one whole array, dense and in row-major order.
typedef struct systolic_array {
  void *data;
  size_t bytes;
} systolic_array;

// Runs it once, and waits. Each list has the first replica's arrays, then the second's, and so on.
systolic_error *systolic_replicated_run(systolic_replicated *replicated, const systolic_array *inputs, size_t ninputs,
                                        const systolic_array *outputs, size_t noutputs);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
