systolic_room(runtime sy_ir ${CMAKE_DL_LIBS})
