// Programs that between them use every op, attribute and element type, and shorthand for building more.
#pragma once

#include "ir/core/build.h"

int sample_count(void);
const char *sample_name(int index);
sy_module *sample_module(int index); // returns every value that nothing else uses

sy_func *new_main(void); // of a new module
sy_node *input(sy_func *func, sy_dtype dtype, sy_ints dims);
const sy_func *less_than(sy_module *module, int count, const sy_dtype *dtypes); // a comparator on the first input

#define F32(func, ...) input((func), SY_F32, SY_INTS(__VA_ARGS__))
#define I32(func, ...) input((func), SY_I32, SY_INTS(__VA_ARGS__))
#define SCALAR(func, dtype) input((func), (dtype), SY_NO_INTS)
#define NODES(...) ((sy_node *[]){__VA_ARGS__})
