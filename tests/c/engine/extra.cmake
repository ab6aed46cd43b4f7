add_dependencies(engine_support systolic_host)
target_compile_definitions(engine_support PUBLIC TEST_FOLDER="${CMAKE_CURRENT_LIST_DIR}")

# It stands between the library and the system, to play a small machine, a plain file system and well-timed signals.
target_link_options(engine_test_files PRIVATE
                    LINKER:--wrap=sy_system_memory_available,--wrap=openat,--wrap=pwrite,--wrap=renameat)
