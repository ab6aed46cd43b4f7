# Both halves in one program. It takes every object of every room, so a function that is defined twice fails the link.
# It also includes every header in one file, so a type, constant or inline function with two meanings fails to compile.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/src/*.h)
# The binding is C++, and the others are compiled once for each instruction set.
list(FILTER headers EXCLUDE REGEX "^torch/|^host/linalg/vector_loops|^host/kernels/(simd/|vector/loops/|vector/fft_passes|ukernels/loops/)")
list(TRANSFORM headers REPLACE ".+" "#include \"\\0\"\n")
string(JOIN "" includes ${headers})
file(CONFIGURE OUTPUT every_header.h CONTENT "${includes}" @ONLY)

set(rooms base ir kernels linalg host runtime aten engine)
list(TRANSFORM rooms REPLACE ".+" "$<TARGET_OBJECTS:sy_\\0>" OUTPUT_VARIABLE objects)
file(GLOB api CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/api/*.c)
add_executable(whole_test_both_halves test_both_halves.c ${api} ${objects})
target_include_directories(whole_test_both_halves PRIVATE ${CMAKE_CURRENT_BINARY_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(whole_test_both_halves PRIVATE runtime_support)
add_test(NAME whole_test_both_halves COMMAND whole_test_both_halves)
