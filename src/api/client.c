// The public API's errors and clients.
#include "api/client.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int systolic_error_code(const systolic_error *error) { return (int)sy_error_code((const sy_error *)error); }
const char *systolic_error_message(const systolic_error *error) { return sy_error_message((const sy_error *)error); }
void systolic_error_release(systolic_error *error) { sy_error_release((sy_error *)error); }

// The host plugin lies beside this library. Where that is in a Python package, the other plugins' are one folder up.
static sy_error *open_runtime(sy_client **out) {
  static const char anchor = 0;
  Dl_info library;
  if (!dladdr(&anchor, &library)) return sy_errorf(SY_NOT_FOUND, "cannot find the folder of libsystolic.so");
  const char *slash = strrchr(library.dli_fname, '/');
  int length = slash ? (int)(slash + 1 - library.dli_fname) : 0;
  char host[SY_PATH_BYTES], packages[SY_PATH_BYTES];
  (void)snprintf(host, sizeof host, "%.*slibsystolic_host.so", length, library.dli_fname);
  (void)snprintf(packages, sizeof packages, "%.*s..", length, library.dli_fname);
  return sy_client_create(&(sy_search){1, (const char *[]){packages}, host, NULL}, out);
}

systolic_error *systolic_client_create(systolic_client **out) {
  systolic_client *client = calloc(1, sizeof *client);
  if (!client) return (systolic_error *)sy_out_of_memory();
  sy_error *error = open_runtime(&client->runtime);
  if (!error) error = sy_context_create(sy_client_device(client->runtime, 0), &client->context);
  if (error) systolic_client_release(client);
  if (!error) *out = client;
  return (systolic_error *)error;
}

void systolic_client_release(systolic_client *client) {
  if (!client) return;
  sy_context_destroy(client->context);
  sy_client_destroy(client->runtime);
  free(client);
}

int systolic_client_chips(const systolic_client *client) { return sy_client_device_count(client->runtime); }
