#include "runtime/target/options.h"

#include <strings.h>

#include "base/variable.h"

static void put_varint(sy_proto *to, uint64_t value) {
  for (; value >= 0x80; value >>= 7) to->bytes[to->length++] = (char)(value | 0x80);
  to->bytes[to->length++] = (char)value;
}

static void put_int(sy_proto *to, unsigned field, int64_t value) {
  put_varint(to, field << 3);
  put_varint(to, (uint64_t)value);
}

static void put_bytes(sy_proto *to, unsigned field, const char *bytes, size_t length) {
  put_varint(to, field << 3 | 2);
  put_varint(to, length);
  memcpy(to->bytes + to->length, bytes, length);
  to->length += length;
}

static void put_message(sy_proto *to, unsigned field, const sy_proto *inner) {
  put_bytes(to, field, inner->bytes, inner->length);
}

// One of XLA's flags, which a target overrides for a compilation.
typedef struct flag {
  sy_target_kind target;
  sy_tuning least_tuning; // that gets it
  const char *name;
  const char *word; // its value
} flag;

static const flag flags[] = {
    // With this flag, minimum and maximum drop NaNs.
    {SY_TARGET_XLA_CPU, SY_UNTUNED, "xla_cpu_enable_fast_min_max", "false"},
    // With this one, a matrix product reuses the old contents of a large operand whose address has not changed.
    {SY_TARGET_XLA_CPU, SY_UNTUNED, "xla_cpu_use_xnnpack", "false"},
    // One op is too little work to share among threads, or to gain from LLVM's costlier passes.
    {SY_TARGET_XLA_CPU, SY_TUNE_FOR_EAGER, "xla_cpu_parallel_codegen_split_count", "1"},
    {SY_TARGET_XLA_CPU, SY_TUNE_FOR_EAGER, "xla_backend_optimization_level", "1"},
    // The older emitters write LLVM's IR directly, with no pipeline of MLIR passes before it. Their casts to fp8
    // differ from the CPU's.
    {SY_TARGET_XLA_CPU, SY_TUNE_FOR_ROUTINE, "xla_cpu_use_fusion_emitters", "false"},
    // These are the settings of TorchTPU, which has run on chips.
    {SY_TARGET_TPU, SY_TUNE_FOR_GRAPH, "xla_tpu_enable_deduplicated_calls", "ENABLED"},
    {SY_TARGET_TPU, SY_TUNE_FOR_GRAPH, "xla_tpu_vmem_scavenging_mode", "SAFE"},
    {SY_TARGET_TPU, SY_TUNE_FOR_EAGER, "xla_tpu_autofdo", "false"},
};

static void put_flag(sy_proto *options, const flag *f) {
  enum { ENV_OPTION_OVERRIDES = 7 };
  enum { KEY = 1, VALUE = 2 };
  enum { STRING_FIELD = 1, BOOL_FIELD = 2 };
  sy_proto value = {0}, entry = {0};
  // XLA parses a string by the type of its flag, but its releases differ on how a bool is spelled.
  const bool is_true = strcasecmp(f->word, "true") == 0;
  if (is_true || strcasecmp(f->word, "false") == 0) {
    put_int(&value, BOOL_FIELD, is_true);
  } else {
    put_bytes(&value, STRING_FIELD, f->word, strlen(f->word));
  }
  put_bytes(&entry, KEY, f->name, strlen(f->name));
  put_message(&entry, VALUE, &value);
  put_message(options, ENV_OPTION_OVERRIDES, &entry);
}

static bool sets_flag(const sy_user_options *user, const char *name) {
  for (int i = 0; user && i < user->nflags; i++) {
    if (strcmp(user->flags[i].name, name) == 0) return true;
  }
  return false;
}

// An optional flag also gives way to XLA_FLAGS, which it would otherwise override.
static bool gives_way(const flag *f, const sy_user_options *user) {
  const char *variable = f->least_tuning == SY_UNTUNED ? NULL : sy_variable("XLA_FLAGS");
  return sets_flag(user, f->name) || (variable && strstr(variable, f->name));
}

// A TPU's own flags are left out elsewhere, so that one script runs on every plugin.
static void put_user_flags(sy_proto *options, sy_target_kind kind, const sy_user_options *user) {
  for (int i = 0; user && i < user->nflags; i++) {
    const sy_option *option = &user->flags[i];
    if (kind == SY_TARGET_TPU || strncmp(option->name, "xla_tpu_", strlen("xla_tpu_")) != 0)
      put_flag(options, &(flag){.name = option->name, .word = option->value});
  }
}

bool sy_refuses_tuning(const sy_target *target, const sy_user_options *user, const sy_error *error) {
  for (const flag *f = flags; error && f < flags + SY_COUNT(flags); f++) {
    if (f->target == target->kind && f->least_tuning != SY_UNTUNED && !sets_flag(user, f->name) &&
        strstr(sy_error_message(error), f->name))
      return true;
  }
  return false;
}

sy_proto sy_compile_options(const sy_target *target, int device_id, const sy_placement *placement, sy_tuning tuning,
                            const sy_user_options *user) {
  enum { BUILD_OPTIONS = 3 };
  enum { DEVICE_ORDINAL = 1, NUM_REPLICAS = 4, NUM_PARTITIONS = 5, USE_SPMD = 6, DEVICE_ASSIGNMENT = 9 };
  enum { OPTIMIZATION_LEVEL = 24, MEMORY_FITTING_LEVEL = 25, EFFORT_O1 = 19 };
  enum { REPLICA_COUNT = 1, COMPUTATION_COUNT = 2, COMPUTATION_DEVICES = 3 };
  enum { REPLICA_DEVICE_IDS = 1 };
  const sy_placement alone = {.replicas = 1, .cores = 1, .devices = (int64_t[]){device_id}};
  if (!placement || !placement->devices) placement = &alone;
  sy_proto ids = {0}, devices = {0}, assignment = {0}, build = {0}, options = {0};
  put_int(&assignment, REPLICA_COUNT, placement->replicas);
  put_int(&assignment, COMPUTATION_COUNT, placement->cores);
  for (int core = 0; core < placement->cores; core++) {
    ids.length = devices.length = 0;
    for (int i = core; i < placement->replicas * placement->cores; i += placement->cores) {
      put_varint(&ids, (uint32_t)placement->devices[i]);
    }
    put_message(&devices, REPLICA_DEVICE_IDS, &ids);
    put_message(&assignment, COMPUTATION_DEVICES, &devices);
  }
  put_int(&build, DEVICE_ORDINAL, -1); // left out, it would mean device 0 rather than "see the assignment"
  put_int(&build, NUM_REPLICAS, placement->replicas);
  put_int(&build, NUM_PARTITIONS, placement->cores);
  if (placement->cores > 1) put_int(&build, USE_SPMD, true);
  put_message(&build, DEVICE_ASSIGNMENT, &assignment);
  int effort = target->kind == SY_TARGET_TPU && tuning >= SY_TUNE_FOR_EAGER ? EFFORT_O1 : 0;
  if (user && user->optimization_level) effort = user->optimization_level;
  if (effort) put_int(&build, OPTIMIZATION_LEVEL, effort);
  if (user && user->memory_fitting_level) put_int(&build, MEMORY_FITTING_LEVEL, user->memory_fitting_level);
  put_message(&options, BUILD_OPTIONS, &build);
  for (const flag *f = flags; f < flags + SY_COUNT(flags); f++) {
    if (f->target == target->kind && tuning >= f->least_tuning && !gives_way(f, user)) put_flag(&options, f);
  }
  put_user_flags(&options, target->kind, user);
  return options;
}
