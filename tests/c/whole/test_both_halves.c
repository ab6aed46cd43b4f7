// The client and the host plugin, linked statically into one program. Building it shows that no name has two meanings.
#include "every_header.h"
#include "runtime/support.h"

static void the_client_runs_a_program_on_the_plugin_beside_it(void) {
  *reset_stand_in() = *sy_host_api();
  sy_client *client = open_client(STAND_IN_PLUGIN);
  sy_device *device = sy_client_device(client, 0);
  sy_program *add = compile_add(device, 100, false);
  sy_buffer *arguments[] = {upload_filled(device, 100, 2), upload_filled(device, 100, 3)}, *sum = NULL;
  if (CHECK_OK(sy_program_launch(add, arguments, &sum))) CHECK(is_filled(sum, 5));
  sy_buffer_release(sum);
  sy_buffer_release(arguments[0]);
  sy_buffer_release(arguments[1]);
  sy_program_release(add);
  sy_client_destroy(client);
}

int main(void) {
  RUN(the_client_runs_a_program_on_the_plugin_beside_it);
  return check_summary();
}
