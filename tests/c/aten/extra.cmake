add_dependencies(aten_support systolic_host stand_in_plugin)
target_compile_definitions(aten_support INTERFACE STAND_IN_PLUGIN="$<TARGET_FILE:stand_in_plugin>")
