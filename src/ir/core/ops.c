#include "ir/core/ops.h"

#include <stddef.h>

const sy_op_info sy_ops[SY_OP_COUNT] = {
#define SY_OP_INFO(id, name, arity, traits, rule) {name, arity, traits},
    SY_OPS(SY_OP_INFO)
#undef SY_OP_INFO
};
