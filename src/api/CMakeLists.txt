file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(systolic SHARED ${sources})
add_library(sy_api ALIAS systolic)
target_include_directories(systolic PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(systolic PRIVATE sy_engine)
# The runtime leaves handlers for fork and exit behind, so the library is never unloaded.
target_link_options(systolic PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
# It looks for the host plugin beside itself.
set_target_properties(systolic PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/src/host)
add_dependencies(systolic systolic_host)
# This rises with each change to systolic.h that breaks programs which are already linked.
set_target_properties(systolic PROPERTIES SOVERSION 0)

install(TARGETS systolic EXPORT systolic LIBRARY DESTINATION ${SYSTOLIC_LIBRARY_FOLDER}
        INCLUDES DESTINATION ${SYSTOLIC_HEADER_FOLDER})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ DESTINATION ${SYSTOLIC_HEADER_FOLDER})

# Both kinds of package find the rest from where they lie, so an installation may be moved.
include(CMakePackageConfigHelpers)
write_basic_package_version_file(systolic-config-version.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT systolic NAMESPACE systolic:: FILE systolic-config.cmake
        DESTINATION ${SYSTOLIC_LIBRARY_FOLDER}/cmake/systolic)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/systolic-config-version.cmake
        DESTINATION ${SYSTOLIC_LIBRARY_FOLDER}/cmake/systolic)
cmake_path(ABSOLUTE_PATH SYSTOLIC_LIBRARY_FOLDER BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE libraries)
cmake_path(ABSOLUTE_PATH SYSTOLIC_HEADER_FOLDER BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE headers)
file(RELATIVE_PATH headers ${libraries} ${headers})
configure_file(systolic.pc.in systolic.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/systolic.pc DESTINATION ${SYSTOLIC_LIBRARY_FOLDER}/pkgconfig)
