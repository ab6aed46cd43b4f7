"""Random programs of sends, receives and collectives give on tpu_dist what they give on Gloo.

A program is one sequence of steps, of which each rank takes its own. A wait comes only after every rank has posted its
part of that call, so the program cannot deadlock where posting never blocks.
"""

import datetime
import functools
import os
import random
import time
from dataclasses import dataclass

import pytest
import torch
import torch.distributed as dist

COLLECTIVES = ["all_reduce", "broadcast", "all_gather", "gather", "all_to_all", "barrier"]


@dataclass(eq=False)
class Call:
    kind: str
    group: int
    ranks: list  # of a message, the sender and the receiver
    tag: int
    count: int
    number: int

    def queue(self):
        """Calls that share it must be posted in one order."""
        return (self.group, *self.ranks, self.tag) if self.kind == "message" else self.group


def members(size):
    return [list(range(size)), list(range(size)), [0, size - 1], list(range(size))[-3:]]


def make_calls(rng, size):
    for number in range(24):
        group = rng.randrange(len(members(size)))
        ranks, count = members(size)[group], rng.choice([0, 1, 6, 6, 6, 100_000])
        if rng.random() < 0.7:
            tag = rng.choice([0, 0, 1, 2, 100 + number] if count else [0])  # from 100 on, of any source
            yield Call("message", group, rng.sample(ranks, 2), tag, count, number)
        else:
            yield Call(rng.choice(COLLECTIVES), group, ranks, 0, max(count, 1), number)


def make_program(seed, size):
    rng = random.Random(seed)
    unposted = [(rank, call) for call in make_calls(rng, size) for rank in call.ranks]
    unwaited, steps, window = [], [], rng.choice([2, 6, 100])
    while unposted or unwaited:
        heads = {}
        for rank, call in unposted[:window]:
            heads.setdefault((rank, call.queue()), (rank, call))
        incomplete = {call for _, call in unposted}
        ready = [each for each in unwaited if each[1] not in incomplete]
        if ready and (not heads or rng.random() < 0.6):
            unwaited.remove(step := rng.choice(ready))
            steps.append((rng.choice(["wait", "wait", "poll"]), *step))
        else:
            unposted.remove(step := rng.choice(list(heads.values())))
            unwaited.append(step)
            steps.append(("post", *step))
        if rng.random() < 0.2:
            steps.append(("compute", rng.randrange(size), None))
    return steps


def post(call, rank, group, x):
    """The handle, and the tensors that it fills. `x` is this rank's part."""
    root, parts = call.ranks[call.number % len(call.ranks)], [torch.zeros_like(x) for _ in call.ranks]
    options = {"group": group, "async_op": True}
    match call.kind:
        case "message" if rank == call.ranks[0]:
            return dist.isend(x, call.ranks[1], group, call.tag), []
        case "message":
            return dist.irecv(x, call.ranks[0] if call.tag < 100 else None, group, call.tag), [x]
        case "all_reduce":
            return dist.all_reduce(x, **options), [x]
        case "broadcast":
            return dist.broadcast(x, root, **options), [x]
        case "all_gather":
            return dist.all_gather(parts, x, **options), parts
        case "gather":
            return dist.gather(x, parts if rank == root else None, root, **options), parts
        case "all_to_all":
            out, sizes = torch.cat(parts), [len(x)] * len(parts)
            return dist.all_to_all_single(out, x.repeat(len(parts)), sizes, sizes, **options), [out]
    return dist.barrier(**options), []


def play(steps, rank, groups, device):
    """What is sent depends on all that the rank has received, and is overwritten once it has gone."""
    state, posted, seen = torch.tensor(rank + 1.0, device=device), {}, []
    for action, _, call in (step for step in steps if step[1] == rank):
        if action == "compute":
            state = (state * 3 + 1) % 101
            seen.append(state.item())
        elif action == "post":
            x = torch.arange(call.count, device=device) % 7 + state
            posted[call] = x, *post(call, rank, groups[call.group], x)
        else:
            x, work, results = posted.pop(call)
            if action == "wait" or device == "cpu":  # Gloo's sends and receives complete only in a wait
                work.wait()
            while not work.is_completed():
                time.sleep(0.001)
            for result in results:
                state = (state + result[:6].sum()) % 101
                seen.append(result.cpu().numpy().tobytes())
            x.fill_(-1)
    return seen


@functools.cache
def groups_of(backend, size):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    return [dist.new_group(ranks, datetime.timedelta(seconds=60), backend) for ranks in members(size)]


def _compare(rank, size, seeds):
    for seed in seeds:
        steps = make_program(seed, size)
        want = play(steps, rank, groups_of("gloo", size), "cpu")
        with torch.tpu.set_eager_mode(list(torch.tpu.EagerMode)[seed % len(torch.tpu.EagerMode)]):
            agrees = play(steps, rank, groups_of("tpu_dist", size), "tpu") == want
        assert agrees, f"seed {seed}"


def test_a_few_schedules(worlds):
    worlds(3).call(_compare, range(6))


@pytest.mark.slow
@pytest.mark.parametrize("size", [2, 3, 4])
def test_many_schedules(worlds, size):
    for start in range(100, 200, 20):
        worlds(size).call(_compare, range(start, start + 20))
