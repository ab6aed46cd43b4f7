systolic_room(ir sy_base)
