// The C tests' assertions. A test program runs its cases with RUN and returns check_summary().
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"

// Weak, so that a program's files share one count.
__attribute__((weak)) int check_failures; // NOLINT(misc-definitions-in-headers)

// XLA's plugin keeps its globals for good, and its compiler leaks a little.
// NOLINTNEXTLINE(misc-definitions-in-headers)
__attribute__((weak, visibility("default"))) const char *__lsan_default_suppressions(void) {
  return "leak:xla_cpu_pjrt.so";
}

static inline bool check_report(bool passed, const char *file, int line, const char *what) {
  if (!passed && check_failures++ < 50) (void)fprintf(stderr, "%s:%d: failed: %s\n", file, line, what);
  return passed;
}

static inline bool check_ok(sy_error *error, const char *file, int line) {
  bool passed = check_report(!error, file, line, error ? sy_error_message(error) : "");
  sy_error_release(error);
  return passed;
}

static inline bool check_error(sy_error *error, sy_code code, const char *words, const char *file, int line) {
  bool passed = error && sy_error_code(error) == code && strstr(sy_error_message(error), words);
  check_report(passed, file, line, error ? sy_error_message(error) : "no error was returned");
  sy_error_release(error);
  return passed;
}

// Each is true if the check passed.
#define CHECK(condition) check_report((condition), __FILE__, __LINE__, #condition)
#define CHECK_OK(call) check_ok((call), __FILE__, __LINE__)
#define CHECK_ERROR(call, code, words) check_error((call), (code), (words), __FILE__, __LINE__)

static inline void check_run(void (*test)(void), const char *name) {
  int before = check_failures;
  test();
  printf("%s %s\n", check_failures == before ? "ok  " : "FAIL", name);
}

#define RUN(test) check_run(test, #test)

static inline int check_summary(void) { return check_failures != 0; }
