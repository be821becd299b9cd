"""The GPU benchmark at its tiny size, and that its checks notice faults."""

import importlib
import pkgutil
from pathlib import Path

import pytest
import torch

from groundlab.models.hardware import choose_device


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "experiments/benchmarks")
    return importlib.import_module("gpu")


def test_the_tiny_size_runs_whole(benchmark, capsys):
    benchmark.main(["--size", "tiny", "--repeats", "1"])
    printed = capsys.readouterr().out
    assert printed.count("| groundlab |") == 2 and "greedy answers are equal" in printed


@pytest.mark.parametrize(
    ("target", "fault", "message"),
    [
        ("groundlab.models.attention.Plan.layout", lambda real: lambda *given: real(*given[:3], None), "Residuals"),
        ("groundlab.sae.loading.jump_relu", lambda _: lambda before, _threshold: before.relu(), "Activations"),
        ("groundlab.steering.interventions.Push.move", lambda real: lambda *given: 0.9 * real(*given), "logits"),
        ("groundlab.models.generation.draw", lambda real: lambda *given: real(*given) // 2, "Greedy"),
    ],
    ids=["no sliding window", "no threshold", "a weak clamp", "wrong tokens"],
)
def test_a_fault_fails_its_check(benchmark, monkeypatch, target, fault, message):
    monkeypatch.setattr(target, fault(pkgutil.resolve_name(target)))
    with pytest.raises(AssertionError, match=message), torch.no_grad():
        benchmark.check(benchmark.SHAPES["tiny"], choose_device("auto"))
