add_subdirectory(kernels)
add_subdirectory(linalg)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS core/*.c device/*.c exec/*.c fusion/*.c lower/*.c passes/*.c patterns/*.c
     pjrt/*.c scalar/*.c)
add_library(sy_host STATIC ${sources})
target_link_libraries(sy_host PUBLIC sy_ir sy_kernels sy_linalg)

# The plugin's threads may outlive whoever loaded it, so it is never unloaded.
add_library(systolic_host SHARED entry.c)
target_link_libraries(systolic_host PRIVATE sy_host)
target_link_options(systolic_host PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
install(TARGETS systolic_host LIBRARY DESTINATION ${SYSTOLIC_LIBRARY_FOLDER})

if(EXISTS ${PROJECT_SOURCE_DIR}/bench/c/plugin.c)
  add_executable(plugin_bench EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/c/plugin.c)
  target_link_libraries(plugin_bench PRIVATE sy_host)
  add_library(counting_plugin SHARED EXCLUDE_FROM_ALL entry.c ${PROJECT_SOURCE_DIR}/bench/c/counting.c)
  target_link_libraries(counting_plugin PRIVATE sy_host)
  target_link_options(counting_plugin PRIVATE LINKER:--wrap=sy_guarded_multiply LINKER:--wrap=sy_kernels_select)
endif()
