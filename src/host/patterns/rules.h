// The rules. Each returns the replacement of the rewriter's root, or NULL if it does not apply.
#pragma once

#include "host/patterns/subterm.h"

sy_node *sy_find_attention(sy_rewriter *r);
sy_node *sy_find_softmax(sy_rewriter *r);
sy_node *sy_find_norm(sy_rewriter *r);
sy_node *sy_find_gelu(sy_rewriter *r);
sy_node *sy_find_unpooling(sy_rewriter *r);
