systolic_room(base Threads::Threads m)
