#include "runtime/target/target.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define MIB(count) ((int64_t)(count) << 20)

// On the host plugin, a product takes the ops after it along, since those are what can be folded into it. XLA fuses and
// lays out arrays across products too.
#define RUNS(blocks) {.whole_blocks = (blocks), .long_run = 64, .longest_run = 256, .input_bytes = MIB(256)}
// Either bound on a cache holds a few thousand small programs.
#define XLA .cache_bytes = MIB(512), .runs = RUNS(true), .compile_threads = 16, .groups_long_joins = true

// A CPU takes long enough over 64 MiB of results to keep ahead of. A chip needs several layers' activations in flight,
// or it would idle while Python prepares the next launch.
static const struct {
  const char *platform;
  sy_target target;
} platforms[] = {
    [SY_TARGET_HOST] =
        {"systolic", {.queue_bytes = MIB(64), .cache_bytes = MIB(64), .runs = RUNS(false), .widens_collectives = true}},
    [SY_TARGET_XLA_CPU] = {"cpu", {.queue_bytes = MIB(64), XLA, .overcommits = true}},
    [SY_TARGET_TPU] = {"tpu",
                       {.queue_bytes = MIB(1024), XLA, .emulates_64_bits = true, .collectives_span_slice = true}},
    [SY_TARGET_CUDA] = {"cuda", {.queue_bytes = MIB(1024), XLA, .fails_after_donating = true}},
    [SY_TARGET_OTHER] = {NULL, {.queue_bytes = MIB(64), XLA}},
};

// libtpu's names for the chips. A name stands before any that it starts with.
static const struct {
  const char *device_kind, *chip;
} tpus[] = {{"TPU v3", "v3"},  {"TPU v4", "v4"},       {"TPU v5 lite", "v5e"}, {"TPU v5e", "v5e"},
            {"TPU v5", "v5p"}, {"TPU v6 lite", "v6e"}, {"TPU v6e", "v6e"},     {"TPU7x", "v7x"}};

static const struct {
  const char *name;
  int compute_capability;
} gpus[] = {{"t4", 75}, {"a100", 80}, {"a10", 86}, {"l4", 89}, {"l40s", 89}, {"h100", 90}, {"h200", 90}, {"b200", 100}};

static sy_target target_of_kind(sy_target_kind kind) {
  sy_target target = platforms[kind].target;
  target.kind = kind;
  return target;
}

static sy_target tpu_target(const char *chip) {
  enum { QUEUED_SHARE = 16 }; // of the chip's memory
  sy_target target = target_of_kind(SY_TARGET_TPU);
  for (int i = 0; i < SY_CHIP_COUNT; i++) {
    if (strcasecmp(chip, sy_chips[i].name) == 0) target.tpu = &sy_chips[i];
  }
  if (target.tpu) target.queue_bytes = target.tpu->device_memory / QUEUED_SHARE;
  return target;
}

sy_target sy_target_of(const char *platform, const char *device_kind, const char *compute_capability) {
  int kind = 0;
  while (kind < SY_TARGET_OTHER && strcmp(platform, platforms[kind].platform) != 0) kind++;
  for (int i = 0; kind == SY_TARGET_TPU && i < SY_COUNT(tpus); i++) {
    if (strncmp(device_kind, tpus[i].device_kind, strlen(tpus[i].device_kind)) == 0) return tpu_target(tpus[i].chip);
  }
  sy_target target = target_of_kind((sy_target_kind)kind);
  if (kind == SY_TARGET_CUDA && compute_capability) {
    char *rest = NULL;
    long major = strtol(compute_capability, &rest, 10);
    target.compute_capability = 10 * (int)major + (*rest == '.' ? (int)strtol(rest + 1, NULL, 10) : 0);
  }
  return target;
}

static sy_error *unknown_chip(void) {
  char names[8 * (SY_CHIP_COUNT + SY_COUNT(gpus))];
  for (int i = 0, at = 0; i < SY_CHIP_COUNT + SY_COUNT(gpus); i++) {
    const char *name = i < SY_CHIP_COUNT ? sy_chips[i].name : gpus[i - SY_CHIP_COUNT].name;
    at += snprintf(names + at, sizeof names - (size_t)at, "%s%s", i ? ", " : "", name);
  }
  return sy_errorf(SY_INVALID, "expected one of the chips %s", names);
}

sy_error *sy_target_find(const char *name, sy_target *out) {
  *out = tpu_target(name);
  for (int i = 0; i < SY_COUNT(gpus); i++) {
    if (strcasecmp(name, gpus[i].name) != 0) continue;
    *out = target_of_kind(SY_TARGET_CUDA);
    out->compute_capability = gpus[i].compute_capability;
  }
  out->dump_only = true;
  return out->tpu || out->compute_capability ? NULL : unknown_chip();
}
