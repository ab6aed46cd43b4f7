// A child process that answers requests, played by the shell.
#include <stdlib.h>

#include "check.h"
#include "runtime/system/child.h"

#define LENGTH_2 "\\002\\0\\0\\0\\0\\0\\0\\0"
#define LENGTH_MINUS_2 "\\376\\377\\377\\377\\377\\377\\377\\377"
#define SHELL(script, seconds) ((sy_child){(char *[]){"/bin/sh", "-c", script, NULL}, seconds, 0, 0})

static void check_echo(sy_child *child, const char *request) {
  char *answer = NULL;
  size_t size = 0;
  CHECK(CHECK_OK(sy_child_ask(child, request, &answer, &size)) && size == 2 && memcmp(answer, request, size) == 0);
  free(answer);
}

static sy_error *ask(sy_child *child) { return sy_child_ask(child, "no", &(char *){NULL}, &(size_t){0}); }

static void one_process_answers_many_requests(void) {
  sy_child child = SHELL("while read x; do printf '" LENGTH_2 "%s' $x; done", 60);
  check_echo(&child, "ab");
  const pid_t first = child.pid;
  check_echo(&child, "cd");
  CHECK(child.pid == first);
}

static void a_child_that_has_gone_is_started_again(void) {
  sy_child child = SHELL("read x; printf '" LENGTH_2 "%s' $x", 60);
  check_echo(&child, "ab");
  check_echo(&child, "cd");
}

static void failures_are_errors(void) {
  CHECK_ERROR(ask(&SHELL("read x; printf '" LENGTH_MINUS_2 "%s' $x", 60)), SY_INTERNAL, "no");
  CHECK_ERROR(ask(&SHELL("exit 1", 60)), SY_UNAVAILABLE, "ended without an answer");
  CHECK_ERROR(ask(&SHELL("read x; echo a greeting", 60)), SY_INTERNAL, "malformed");
  CHECK_ERROR(ask(&SHELL("read x; read y", 1)), SY_INTERNAL, "no answer in 1 s");
  CHECK_ERROR(ask(&(sy_child){(char *[]){"/absent", NULL}, 1, 0, 0}), SY_NOT_FOUND, "cannot start /absent");
}

int main(void) {
  RUN(one_process_answers_many_requests);
  RUN(a_child_that_has_gone_is_started_again);
  RUN(failures_are_errors);
  return check_summary();
}
