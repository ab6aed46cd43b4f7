systolic_room(aten sy_runtime)
