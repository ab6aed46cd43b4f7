"""Puts one op through every check, and notes whatever is not right with no fallback."""

import dataclasses
import enum
import os
import re
import time

import torch

from conformance import calls, judge

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "int64": torch.int64}
FORMS, GRADIENT, MISTAKES = "in place and out=", "gradient", "mistakes"
CHECKS = (*DTYPES, FORMS, GRADIENT, MISTAKES)
FEW = 3  # samples for the other forms of an op, and for a type that the CPU lacks

_FALLBACK = re.compile(r"(\S+) would run on the CPU \((.*)\), which")


class Verdict(enum.IntEnum):
    FALLBACK = 1  # right, but the CPU did some of it
    LENIENT = 2  # no error where the CPU has one
    REFUSED = 3  # an error where the CPU has an answer
    WRONG = 4
    CRASHED = 5  # or hung


@dataclasses.dataclass
class Finding:
    check: str
    verdict: Verdict
    reason: str
    detail: str = ""


@dataclasses.dataclass
class Outcome:
    name: str
    calls: dict = dataclasses.field(default_factory=dict)  # how many, by check
    seconds: float = 0  # of CPU time
    findings: list = dataclasses.field(default_factory=list)
    programs: int = 0  # that were linted for a TPU
    lint: list = dataclasses.field(default_factory=list)


def _first_sentence(error):
    return re.split(r"\n|\. +[A-Z(]", str(error).strip())[0][:200] or type(error).__name__


class Trial:
    def __init__(self, name, most, extended):
        self.op, self.most, self.extended, self.outcome = calls.OPS[name], most, extended, Outcome(name)

    def run(self):
        op, start = self.op, time.process_time()
        for check, dtype in DTYPES.items():
            if op.supports_dtype(dtype, "cpu"):
                for index, sample in calls.samples(op, dtype, self.most, extended=self.extended):
                    self._compare(check, index, calls.Call(op, sample, calls.with_inputs), dtype)
                    self._compare(check, index, calls.Call(op, sample, calls.functional, strided=True), dtype)
            else:
                self._try_unsupported(dtype)
        self._try_forms()
        if op.supports_autograd and torch.float32 in op.supported_backward_dtypes("cpu"):
            for turn, (index, sample) in enumerate(calls.samples(op, torch.float32, self.most, requires_grad=True)):
                self._compare(GRADIENT, index, calls.Call(op, sample, calls.gradient, strided=turn % 2), torch.float32)
        if op.error_inputs_func:
            calls.seed(0)
            for index, mistake in enumerate(op.error_inputs_func(op, "cpu")):
                self._compare(MISTAKES, index, calls.Call(op, mistake.sample_input, calls.functional), torch.float32)
        self.outcome.seconds = round(time.process_time() - start, 2)
        return self.outcome

    def _try_forms(self):
        op = self.op
        dtype = next((dtype for dtype in DTYPES.values() if op.supports_dtype(dtype, "cpu")), None)
        for index, sample in calls.samples(op, dtype, min(FEW, self.most)) if dtype else ():
            if op.inplace_variant:
                self._compare(FORMS, index, calls.Call(op, sample, calls.in_place, strided=True), dtype)
            if op.supports_out:
                self._compare(FORMS, index, calls.Call(op, sample, calls.into_out), dtype)

    def _try_unsupported(self, dtype):
        try:
            chosen = calls.samples(self.op, dtype, min(FEW, self.most))
        except Exception:
            return  # the samples cannot even be made
        for index, sample in chosen:
            self._compare(MISTAKES, index, calls.Call(self.op, sample, calls.functional), dtype)

    def _note(self, check, verdict, reason, detail):
        if not any((f.check, f.verdict, f.reason) == (check, verdict, reason) for f in self.outcome.findings):
            self.outcome.findings.append(Finding(check, verdict, reason, detail))

    @staticmethod
    def _on_device(call):
        """The fetched results, and the first op that fell back together with why, if one did."""
        fallback = None
        for mode in ("error", "warn"):
            os.environ["SYSTOLIC_FALLBACK"] = mode
            calls.seed(0)
            try:
                results = call.run("tpu")
                torch.tpu.synchronize()
                break
            except Exception as error:
                fallback = mode == "error" and _FALLBACK.search(str(error))
                if not fallback:
                    raise
        os.environ["SYSTOLIC_FALLBACK"] = "warn"
        return results, fallback

    def _compare(self, check, index, call, dtype):
        where = f"sample {index}{', strided' if call.strided else ''}, {call.form.__name__}, {dtype}"
        calls.seed(0)
        state, want, refusal = torch.get_rng_state(), None, None
        try:
            want = judge.fetch(call.run("cpu"))
        except Exception as error:
            refusal = _first_sentence(error)
            check = MISTAKES  # two errors are not a right answer
        self.outcome.calls[check] = self.outcome.calls.get(check, 0) + 1
        is_random = not state.equal(torch.get_rng_state())
        try:
            results, fallback = self._on_device(call)
            got = judge.fetch(results)
        except Exception as error:
            if check != MISTAKES:
                self._note(check, Verdict.REFUSED, _first_sentence(error), where)
            return
        if refusal is not None:
            if "not implemented for" not in refusal or judge.check_beyond_cpu(call, got, dtype):
                self._note(MISTAKES, Verdict.LENIENT, f"the CPU says: {refusal}", where)
            return
        if fallback and check != MISTAKES:
            self._note(check, Verdict.FALLBACK, fallback[1], fallback[2])
        if call.names_device and any(torch.is_tensor(result) and result.device.type != "tpu" for result in results):
            self._note(check, Verdict.WRONG, "a result is not on the device", where)
            return
        known = any((f.check, f.verdict) == (check, Verdict.WRONG) for f in self.outcome.findings)
        if not known and (fault := judge.check(call, got, want, dtype, is_random)):
            self._note(check, Verdict.WRONG, fault, where)
