"""Chooses the decomposition of an op that has no lowering. Eager mode, torch.compile and engines all ask here."""

from systolic.adapters.torch_private import OpOverload, decomposition_table, explicit_composite, implicit_composite
from systolic.decompositions.rules import RULES, Rule


def _from_table(op: OpOverload) -> Rule | None:
    """Looks in PyTorch's table of decompositions. A prim is not in that table, and gives its own ATen form instead."""
    return getattr(op, "impl_aten", None) or decomposition_table.get(op)


def _aten_composite(op: OpOverload) -> Rule | None:
    """Only ATen's ops count. A custom op keeps its body under the same dispatch key, and that must stay opaque."""
    return explicit_composite(op) if op.namespace == "aten" else None


def rule_for(*forms: OpOverload, dispatched: bool = False) -> Rule | None:
    """The decomposition of one of `forms`, which are overloads that compute the same, or None.

    Our own rule comes first, and may forbid decomposing. Then come PyTorch's implicit composite kernel, its table of
    decompositions and its explicit composite kernel. A call that was `dispatched` to the device has been past the
    composite kernels already, and they would lead back to it.
    """
    for form in forms:
        if form in RULES:
            return RULES[form]
    sources = [_from_table] if dispatched else [implicit_composite, _from_table, _aten_composite]
    return next((rule for source in sources for form in forms if (rule := source(form))), None)
