"""ATen ops that have no lowering in C, written in terms of those that have one."""
