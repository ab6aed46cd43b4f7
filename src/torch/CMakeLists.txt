# PyTorch's C++ interface changes with each release, so each gets a binding of its own. They share one core.
set(rooms base ir runtime aten engine)
list(TRANSFORM rooms PREPEND sy_ OUTPUT_VARIABLE libraries)
list(TRANSFORM rooms REPLACE ".+" "$<TARGET_OBJECTS:sy_\\0>" OUTPUT_VARIABLE objects)
add_library(systolic_core SHARED ${objects})
add_dependencies(systolic_core ${libraries})
target_link_libraries(systolic_core PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
target_link_options(systolic_core PRIVATE LINKER:-Bsymbolic LINKER:-z,nodelete)
set_target_properties(systolic_core PROPERTIES LINKER_LANGUAGE C)
install(TARGETS systolic_core LIBRARY DESTINATION systolic)

# python/systolic/binding/build.py compiles a binding in the same way, without CMake.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
function(systolic_binding torch)
  execute_process(COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/python/systolic/binding/release.py ${torch}
                  OUTPUT_VARIABLE release OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${torch}/version.py)
  set(binding binding-${release})
  Python_add_library(${binding} MODULE WITH_SOABI ${sources})
  # PyTorch's libraries are loaded before this module is, so it needs no path to them.
  set_target_properties(${binding} PROPERTIES OUTPUT_NAME _C LIBRARY_OUTPUT_DIRECTORY ${release}
                        UNITY_BUILD ${SYSTOLIC_UNITY} UNITY_BUILD_BATCH_SIZE 0
                        BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/../..")
  target_compile_features(${binding} PRIVATE cxx_std_20)
  target_include_directories(${binding} SYSTEM PRIVATE ${torch}/include ${torch}/include/kineto)
  # The first keeps ATen's headers from declaring every operator, which halves the time to compile.
  target_compile_definitions(${binding} PRIVATE AT_PER_OPERATOR_HEADERS USE_KINETO)
  target_link_directories(${binding} PRIVATE ${torch}/lib)
  target_link_libraries(${binding} PRIVATE systolic_core c10 torch_cpu torch_python)
  install(TARGETS ${binding} LIBRARY DESTINATION systolic/binding/torch-${release})
endfunction()

if(NOT SYSTOLIC_TORCH)
  systolic_package_folder(torch SYSTOLIC_TORCH)
endif()
foreach(torch ${SYSTOLIC_TORCH})
  systolic_binding(${torch})
endforeach()

# What `systolic rebuild` compiles.
list(TRANSFORM rooms REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0/*.h" OUTPUT_VARIABLE patterns)
file(GLOB_RECURSE headers CONFIGURE_DEPENDS *.h ${patterns})
set(archive ${CMAKE_CURRENT_BINARY_DIR}/sources.tar.gz)
add_custom_command(OUTPUT ${archive} DEPENDS ${sources} ${headers} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/src
                   COMMAND ${CMAKE_COMMAND} -E tar czf ${archive} --mtime=2000-01-01 ${sources} ${headers})
add_custom_target(binding_sources ALL DEPENDS ${archive})
install(FILES ${archive} ${SYSTOLIC_XLA_CPU_FOLDER}/include/pjrt_c_api.h DESTINATION systolic/binding)
