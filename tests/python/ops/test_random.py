import math

import pytest
import torch
import torch.nn.functional as F

from ops.compare import counting

COUNT = 40_000


def distance_from(cdf, sample):
    """The Kolmogorov-Smirnov statistic, scaled so that a true sample exceeds 1.95 once in a thousand."""
    expected = cdf(sample.cpu().double().sort().values)
    return ((expected - (torch.arange(len(sample)) + 0.5) / len(sample)).abs().max() * math.sqrt(len(sample))).item()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_distributions(dtype):
    x = torch.empty(COUNT, dtype=dtype, device="tpu")
    assert distance_from(lambda v: (v + 1) / 4, x.uniform_(-1, 3)) < 1.95
    assert distance_from(lambda v: torch.special.ndtr((v - 2) / 3), x.normal_(2, 3)) < 1.95
    assert distance_from(lambda v: 1 - (-2 * v).exp(), x.exponential_(2)) < 1.95
    assert distance_from(lambda v: torch.special.ndtr(v - 5), torch.normal(x.fill_(5), 1.0)) < 1.95


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_uniform_stays_below_one(dtype):
    x = torch.rand(COUNT, dtype=dtype, device="tpu").cpu()
    assert 0 <= x.min() < 0.01 and 0.99 < x.max() < 1
    assert torch.empty(COUNT, dtype=dtype, device="tpu").uniform_(8, 9).max().item() < 9


def test_neighbours_and_successive_draws_are_uncorrelated():
    first, second = (torch.randn(COUNT, device="tpu").cpu() for _ in range(2))
    correlations = torch.corrcoef(torch.stack([first, second, first.roll(1)])) - torch.eye(3)
    assert correlations.abs().max() < 4 / math.sqrt(COUNT)


def test_integers_and_permutations():
    counts = (torch.randint(-3, 5, (COUNT,), device="tpu").cpu() + 3).bincount()
    assert len(counts) == 8 and (counts - COUNT / 8).abs().max() < 4 * math.sqrt(COUNT / 8)
    order = torch.randperm(100, device="tpu").tolist()
    assert sorted(order) == list(range(100)) != order


def test_bernoulli_and_dropout():
    ones = torch.ones(COUNT, device="tpu")
    assert abs(torch.bernoulli(ones * 0.3).mean().item() - 0.3) < 0.01
    dropped = F.dropout(ones, 0.2).cpu()
    assert set(dropped.tolist()) == {0, 1.25} and abs(dropped.mean() - 1) < 0.01


def test_every_plugin_draws_the_same_bits():
    """Worked out here from the definitions of the key and of Threefry-2x32."""

    def mix(x):
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            x = (x ^ x >> shift) * factor % 2**64
        return x

    def threefry(key, a, b):
        keys = [*key, key[0] ^ key[1] ^ 0x1BD11BDA]
        for turn in range(21):
            if turn % 4 == 0:
                a, b = (a + keys[turn // 4 % 3]) % 2**32, (b + keys[(turn // 4 + 1) % 3] + turn // 4) % 2**32
            if turn < 20:
                bits = (13, 15, 26, 6, 17, 29, 16, 24)[turn % 8]
                a = (a + b) % 2**32
                b = (b << bits | b >> 32 - bits) % 2**32 ^ a
        return a, b

    assert threefry((0, 0), 0, 0) == (0x6B200159, 0x99BA4EFE)  # the published test vector
    key = divmod(mix((mix(7) + 0x9E3779B97F4A7C15) % 2**64), 2**32)[::-1]
    got = torch.rand(50, device="tpu", generator=torch.Generator("tpu").manual_seed(7))
    assert got.tolist() == [(threefry(key, index, 0)[0] >> 8) / 2**24 for index in range(50)]


@pytest.mark.parametrize("seed", [torch.manual_seed, torch.tpu.manual_seed], ids=["torch", "tpu"])
def test_seeding_repeats_the_sequence_and_compiles_nothing(seed):
    def draws(value):
        seed(value)
        assert torch.tpu.initial_seed() == value
        return torch.stack([torch.randn(16, device="tpu").cpu() for _ in range(2)])

    first = draws(3)
    with counting() as grown:
        assert torch.equal(draws(3), first)
        assert not torch.equal(draws(4), first)
    assert not torch.equal(*first)
    assert grown["programs"] == 0


def test_a_generator_is_private_and_its_state_can_be_restored():
    def draw(generator):
        return torch.randn(64, device="tpu", generator=generator)

    generator = torch.Generator("tpu").manual_seed(7)
    first, state, second = draw(generator), generator.get_state(), draw(generator)
    torch.randn(5, device="tpu")
    assert torch.equal(draw(torch.Generator("tpu").manual_seed(7)), first)
    assert torch.equal(draw(generator.set_state(state)), second)
    with pytest.raises(RuntimeError, match="16 bytes"):
        generator.set_state(state[:5])


def test_fork_rng_restores_the_default_generator():
    with torch.random.fork_rng(device_type="tpu"):
        inside = torch.rand(8, device="tpu")
    assert torch.equal(torch.rand(8, device="tpu"), inside)


def test_a_cpu_generator_gives_the_cpus_noise():
    from diffusers.utils.torch_utils import randn_tensor

    got = randn_tensor((64,), generator=torch.Generator().manual_seed(7), device=torch.device("tpu"))
    assert got.device.type == "tpu"
    assert torch.equal(got.cpu(), torch.randn(64, generator=torch.Generator().manual_seed(7)))
    with pytest.raises(RuntimeError, match="'tpu' device type for generator"):
        torch.randn(4, device="tpu", generator=torch.Generator())
