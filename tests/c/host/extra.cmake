# XLA's CPU plugin, reached through the runtime, is the referee.
file(GLOB tests CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/test_*.c)
foreach(source ${tests})
  get_filename_component(stem ${source} NAME_WE)
  target_link_libraries(host_${stem} PRIVATE sy_runtime)
  target_compile_definitions(host_${stem} PRIVATE XLA_CPU_LIBRARY="${SYSTOLIC_XLA_CPU_FOLDER}/xla_cpu_pjrt.so")
endforeach()
