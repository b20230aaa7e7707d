"""The choice and the sharing of a GPU, on a mock of one."""

from functools import partial

import pytest
import torch

from calibthesis._training import device
from calibthesis.pipeline import provenance, workers
from calibthesis.pipeline.agreement import must_be_identical
from calibthesis.pipeline.trials import run_trials

GB = 2**30


@pytest.fixture
def card(monkeypatch):
    """A card with 13 GB free, of which a trial takes 2. Returns the sizes of the pools started."""
    for name, result in {
        "is_available": True,
        "device_count": 1,
        "get_device_name": "Card",
        "empty_cache": None,
        "reset_peak_memory_stats": None,
        "max_memory_reserved": 2 * GB,
        "mem_get_info": (13 * GB, 16 * GB),
    }.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, result=result: result)
    monkeypatch.setattr(device, "_cuda_works", lambda: True)
    monkeypatch.setenv("CALIBTHESIS_JOBS", "16")
    pools = []

    def in_turn(calls, jobs, on_gpu, **_):
        pools.append(jobs)
        return (workers._work(key, call, on_gpu) for key, call in list(calls.items()))

    monkeypatch.setattr(workers, "_parallel", in_turn)
    return pools


def full():
    raise torch.OutOfMemoryError("the GPU is out of memory")


def test_auto_gives_the_card_to_large_studies_only(card, monkeypatch):
    assert [workers.choose_device("auto", large) for large in (False, True)] == ["cpu", "cuda"]
    assert workers.choose_device("cuda", False) == "cuda"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert workers.choose_device("auto", True) == "cpu"


def test_work_on_the_cpu_neither_touches_nor_names_the_card(card, monkeypatch):
    for name in ("is_available", "device_count", "get_device_name"):
        monkeypatch.setattr(torch.cuda, name, full)
    for asked, large in (("cpu", True), ("auto", False)):
        chosen = workers.choose_device(asked, large)
        assert dict(workers.execute({0: int}, chosen, timed=True)) == {0: 0}
        assert provenance.machine(chosen)["environment"]["accelerator"] == "none"
    assert card == [16, 16]


@pytest.mark.parametrize(("timed", "jobs"), [(False, 3), (True, 1)])
def test_no_more_trials_start_on_a_card_than_fit(card, timed, jobs):
    calls = {k: partial(abs, k) for k in range(9)}
    assert dict(workers.execute(calls, "cuda", timed)) == {k: k for k in calls}
    assert card == [jobs]


def test_fewer_trials_share_a_card_that_fills_up(card):
    def large():
        return full() if card[-1] > 1 else "done"

    found = list(workers.execute({0: int, 1: int, 2: large}, "cuda"))
    assert found == [(0, 0), (1, 0), (2, "done")]
    assert card == [3, 1]
    with pytest.raises(torch.OutOfMemoryError):
        list(workers.execute({0: int, 1: full}, "cuda"))


@pytest.mark.parametrize(("works", "error"), [(full, torch.OutOfMemoryError), (bool, OSError)])
def test_a_worker_without_the_card_stores_nothing(card, monkeypatch, tmp_path, works, error):
    monkeypatch.setattr(device, "_cuda_works", works)
    with pytest.raises(error):
        run_trials({0: partial(provenance.describe_hardware)}, device="cuda")
    assert not (tmp_path / "cache").exists()


def test_runs_on_one_gpu_may_differ_and_record_their_libraries(card):
    on_cpu, on_gpu = provenance.machine("cpu"), provenance.machine("cuda", uses_transformers=True)
    assert must_be_identical(on_cpu, on_cpu)
    assert not must_be_identical(on_gpu, on_gpu)
    assert on_gpu["environment"]["accelerator"] == "Card"
    added = on_gpu["environment"].keys() - on_cpu["environment"].keys()
    assert added == {"transformers", "tokenizers"}
