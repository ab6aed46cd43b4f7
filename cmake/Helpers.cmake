# Sets `out` to the folder of an installed Python package, without importing it.
function(systolic_package_folder package out)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.util as u, sys; print(u.find_spec(sys.argv[1]).submodule_search_locations[0])" ${package}
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "${Python_EXECUTABLE} has no package ${package}; install the build requirements first")
  endif()
  set(${out} ${folder} PARENT_SCOPE)
endfunction()

# The static library sy_<name>, of the C files in the current folder and below it. The rest are its dependencies.
function(systolic_room name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
  add_library(sy_${name} STATIC ${sources})
  target_link_libraries(sy_${name} PUBLIC ${ARGN})
  # The bindings call the rooms in libsystolic_core.so. The other libraries hide these symbols when they are linked.
  set_target_properties(sy_${name} PROPERTIES C_VISIBILITY_PRESET default)
  target_compile_options(sy_${name} PRIVATE -fno-semantic-interposition)
endfunction()
