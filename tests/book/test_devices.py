"""Every training loop gives the CPU's results on a stand-in for a GPU, and on CUDA if it is there.

``.ci/gpu`` runs this file alone, so it imports nothing that only the book or other tests need.
"""

from functools import partial
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from calibthesis import language, scoring, softmoe
from calibthesis._training.seeding import torch_seed
from calibthesis.data import pretrained
from calibthesis.experiments.alignment import human, objectives, sentiment, steering, tuning
from calibthesis.experiments.language import cost, methods
from calibthesis.experiments.language.corpus import Sample
from calibthesis.experiments.language.measures import continuations, number_scores, text_scores
from calibthesis.experiments.language.training import Setting, Training
from calibthesis.experiments.scoring import problems, trials
from calibthesis.experiments.shared.point_losses import PointRegressor
from calibthesis.experiments.softmoe import digits, reviews, study
from calibthesis.experiments.softmoe.task import Rows as RawRows
from calibthesis.lbc import LbCRegressor
from calibthesis.parametric import GaussianRegressor, MixtureDensityRegressor
from calibthesis.quantile import AutoQuantileRegressor, NeuralQuantileRegressor

META = torch.device("meta")
MODEL = pretrained.find_model("untrained")


class Remote(torch.Tensor):
    """Says that it is on the meta device, but holds values."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_meta = False

    def __new__(cls, held):
        layout = held.shape, held.stride(), held.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device=META)
        tensor.held = held
        return tensor

    def tolist(self):
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        """Refuses what CUDA refuses: two devices in one operation, bar indices and scalars."""
        kwargs, name = dict(kwargs or {}), operation.overloadpacket.__name__
        tensors = [t for t in tree_leaves((args, kwargs)) if torch.is_tensor(t)]
        remote = [t for t in tensors if isinstance(t, cls)]
        if name in ("index", "index_put", "index_put_"):
            assert isinstance(args[0], cls) or not remote, f"{name} has indices on the device"
        elif remote and name != "copy_":
            assert all(isinstance(t, cls) or not t.ndim for t in tensors), f"{name} mixes devices"
        stays = bool(remote) if kwargs.get("device") is None else kwargs["device"] == META
        kwargs |= {"device": torch.device("cpu")} if kwargs.get("device") else {}
        plain, options = tree_map_only(cls, lambda t: t.held, (args, kwargs))
        given = {id(getattr(t, "held", t)): t for t in tensors} if name.endswith("_") else {}
        wrap = cls if stays else lambda t: t
        outputs = operation(*plain, **options)
        return tree_map_only(torch.Tensor, lambda t: given.get(id(t), wrap(t)), outputs)


class Operations(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return Remote.__torch_dispatch__(operation, types, args, kwargs)


class Constructors(TorchFunctionMode):
    """Torch would drop the values of a tensor or index that it makes for the meta device."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function in (torch.tensor, torch.as_tensor) and (device := kwargs.pop("device", None)):
            return function(*args, **kwargs).to(device)
        if function is torch.Tensor.new_tensor and isinstance(args[0], Remote):
            return args[0].held.new_tensor(*args[1:], **kwargs).to(META)
        if function.__name__ in ("__getitem__", "__setitem__") and isinstance(args[0], Remote):
            index = args[1] if isinstance(args[1], tuple) else args[1:2]
            index = [torch.tensor(i).long() if type(i) in (list, np.ndarray) else i for i in index]
            args = args[0], tuple(index), *args[2:]
        return function(*args, **kwargs)


@pytest.fixture
def stand_in(monkeypatch):
    torch.set_num_threads(1)  # modes hold on their own thread alone
    monkeypatch.setattr(import_module("torch.optim.adam"), "_device_dtype_check_for_fused", id)
    # Weights that are tied stay so, as on CUDA.
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)
    with Operations(), Constructors():
        yield "meta"


@pytest.fixture
def cuda():
    return "cuda" if torch.cuda.is_available() else pytest.skip("needs a GPU")


def shortened(learn):
    """Two passes through each loop meet every device that a hundred would."""

    def call(*args, **options):
        loops = ("steps", "warmup_steps", "inner_steps", "solver_steps")
        return learn(*args, **options | {name: min(options.get(name, 2), 2) for name in loops})

    return call


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def regression(model, device):
    X = noise(40, 3)
    return clone(model).set_params(max_epochs=2, device=device).fit(X, X[:, 0]).predict(X)


def loss(G, device):
    hidden, weight = (torch.tensor(noise(n, 4), device=device).requires_grad_() for n in (5, 6))
    y = torch.tensor([0, 5, -100, 2, 2], device=device)
    fused = language.linear_proper_loss(hidden, weight, y, G, chunk_size=2)
    plain = scoring.ProperLoss(G)(hidden @ weight.T, y)
    return [(value, *torch.autograd.grad(value, [hidden, weight])) for value in (fused, plain)]


def learning_scores(device):
    problem = problems.square("fan", [0.3], 30, 3, 0)
    found = trials.compare_on_tasks(problem, 0, trials.Settings([0.1], 2, 1, device), 0)
    log, quick = found.models["0.3", "Log"], {"steps": 1, "warmup_steps": 1, "inner_steps": 1}
    quick |= {"solver_steps": 2}
    G = scoring.learn_utility(
        log, problem.train, problem.test, batch_size=8, **quick, device=device
    )
    return found.models["0.3", "Learned G"].state_dict(), G.weights


def pruning(device):
    model = softmoe.VisionTransformer(4, 2, 3, num_experts=4, dim=8, heads=2, random_state=0)
    model, x = model.double().to(device), torch.tensor(noise(60, 1, 4, 4))
    damage = softmoe.removal_damage(model, x, [0] * len(x), of="tokens")
    temperatures = softmoe.calibrate_routing(model, x, np.arange(60) % 4)
    pruner = softmoe.CalibratedPruner(model, 0.3, rule="cascade").fit(x)
    dropped = model(x.to(device), top_k=2, tokens=softmoe.keep_mass(0.55))
    return damage, temperatures, tuple(pruner.run(x)), dropped


def pruned_encoder(device):
    from transformers import BertConfig, BertForSequenceClassification

    sizes = {"hidden_size": 12, "intermediate_size": 8, "num_hidden_layers": 2, "vocab_size": 9}
    with torch_seed(0):
        bert = BertForSequenceClassification(BertConfig(**sizes, attn_implementation="eager"))
    model, ids = softmoe.insert_soft_moe(bert.eval()), torch.arange(360).view(60, 6) % 7
    batch = {"input_ids": ids, "attention_mask": (torch.arange(6) <= 2 + ids[:, :1]).long()}
    pruner = softmoe.CalibratedPruner(model.double().to(device), 0.3, rule="cascade")
    return tuple(pruner.fit(batch, labels=ids[:, 0] % 2).run(batch))


def pruned_task(task, raw, device):
    """Trains, certifies and times every model of a task, and returns the full one's logits."""
    rows, models = RawRows(raw, np.arange(len(raw)) % 2), {}
    for trial in task.trainers(rows, 0, device).values():
        models |= trial()
    pruner = study.fit_pruner(task, task.pruner(models.pop("Soft MoE")), rows, device)
    certificates = study.certify_rivals(task, models, rows, 0, device)
    study.score_block(task, pruner, models, certificates, rows, 0, device)
    return pruner.run(task.prepare(raw)).logits


def tiny_training(method, device, **options):
    windows = np.random.default_rng(0).integers([0, 9, 0, 9], [9, 18, 9, 18], (40, 4))
    sample = Sample(windows, windows[:8], list(map(chr, range(257))), 0)
    setting = Setting(steps=6, batch=4, context=3, rate=0.01, width=8, layers=1, **options)
    return Training(setting, sample, methods.study_text(sample), method, setting.rate, device)


def next_tokens(method, device, **options):
    training = tiny_training(method, device, **options)
    model, sample = training(), training.sample
    assert continuations(model, sample)
    cost.output_layer(40, 4, 2, 2, 1, device)
    return text_scores(model, sample), number_scores(model, sample)["crps"]


def alignment(device):
    protocol = sentiment.Protocol(MODEL, MODEL, MODEL, 2, 2, 8, device)
    prompts = np.random.default_rng(0).integers(64, 90, size=(10, 2))
    losses = sentiment.supervised_fine_tune(protocol, prompts)[1]
    pool = steering.gather(MODEL, [sentiment.respond(protocol, prompts, 0)[0]])
    pairs = tuning.Pairs(*np.arange(40).reshape(2, 2, 10))
    data = pool, pairs, tuning.learn(pool, pairs, device), tuning.Recipe(2, 2, 8, 0.1, device)
    adapters = {method: tuning.fit(*data, method, 1, 0.01, 0) for method in ("DPO", "Behaviour")}
    tables = sentiment.evaluate(protocol, prompts, adapters, 0).values()
    return losses, [table.drop(columns="text").to_numpy(float) for table in tables]


def preferences(device):
    pairs = pd.DataFrame({"prompt": list("abc"), "chosen": " yes", "rejected": " no"})
    return human.encode_pairs(MODEL, device, pairs).reference


LOSSES = ("pinball", "calibration", "interval")
REGRESSORS = [
    *(NeuralQuantileRegressor(loss, n_frequencies=2, gating=2) for loss in LOSSES),
    *(NeuralQuantileRegressor.as_published(loss, hidden_layers=(8, 8)) for loss in LOSSES),
    AutoQuantileRegressor(cv=2),
    LbCRegressor(),
    LbCRegressor.as_published(),
    GaussianRegressor(),
    MixtureDensityRegressor(),
    PointRegressor(loss="Huber"),
]
UTILITIES = [
    scoring.Shannon(),
    scoring.Spherical(),
    scoring.Tsallis(),
    scoring.PseudoSpherical(),
    scoring.MatrixEntropy(6),
    scoring.ICNN(6),
    scoring.DecisionUtility(noise(6, 2)),
    language.GroupedEntropy([0, 0, 1, 1, 2, 2]),
    language.corpus_utility(np.random.default_rng(0).integers([0, 3], [3, 6], (99, 2)).ravel(), 6),
    language.ordinal_utility([1, 2, 3, 5, 8, np.nan]),
    language.semantic_utility(noise(6, 3), rank=2),
    language.cluster_utility(noise(6, 3), clusters=2),
    language.convex_network_utility(noise(6, 3), rank=2),
]
TOKENS = methods.PAIR | methods.CONTROLS | methods.FAMILIES | methods.NUMBERS
TASK = {"dataset": "", "max_rows": 8, "calibration_rows": 0, "test_rows": 0, "blocks": 1}
TASK |= {"batch": 8, "repeats": 1, "kept": [2, 3], "steps": 1}
DIGITS = digits.Digits(**TASK, patch=14, dim=4, experts=4, hidden=4, widths=[2])
REVIEWS = reviews.Reviews(
    **TASK, encoder=MODEL, tokens=6, router_steps=1, pruning_steps=1, shallow_layers=1
)
WORK = {
    **{f"{type(m).__name__} {i}": partial(regression, m) for i, m in enumerate(REGRESSORS)},
    **{f"{type(G).__name__} {i}": partial(loss, G) for i, G in enumerate(UTILITIES)},
    "pruned encoder": pruned_encoder,
    "pruned digits": partial(pruned_task, DIGITS, (noise(8, 28, 28) > 0).astype(np.uint8)),
    "pruned reviews": partial(pruned_task, REVIEWS, np.array(["a good film", "a poor film"] * 8)),
    **{f"next tokens, {name}": partial(next_tokens, method) for name, method in TOKENS.items()},
    "next tokens, pretrained": partial(next_tokens, TOKENS["Clusters"], pretrained=MODEL),
    **{f.__name__: f for f in (learning_scores, pruning, alignment, preferences)},
}


@pytest.mark.parametrize("where", ["stand_in", "cuda"])
@pytest.mark.parametrize("name", WORK)
def test_the_device_gives_the_results_of_the_cpu(name, where, request, monkeypatch):
    monkeypatch.setattr("calibthesis.softmoe._layer.LEAST_WORK", 0)
    for module, learn in ((objectives, "learn_preference_utility"), (trials, "learn_utility")):
        monkeypatch.setattr(module, learn, shortened(getattr(module, learn)))
    request.addfinalizer(pretrained._load.cache_clear)  # it holds models that were moved
    if where == "cuda":
        request.getfixturevalue(where)  # skips before the work
    expected = WORK[name]("cpu")
    found = WORK[name](request.getfixturevalue(where))
    found = tree_map(lambda value: value.cpu() if torch.is_tensor(value) else value, found)
    torch.testing.assert_close(found, expected, rtol=1e-2, atol=1e-2)


def test_the_stand_in_notices_a_tensor_on_the_wrong_side(stand_in):
    there = torch.ones(2, device=stand_in)
    with pytest.raises(AssertionError, match="mixes devices"):
        there * torch.ones(2)
    with pytest.raises(RuntimeError, match="numpy"):
        there.numpy()


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_training_in_bfloat16_is_near_that_in_single_precision(device, request):
    device = request.getfixturevalue(device) if device == "cuda" else device
    runs = [tiny_training(TOKENS["Clusters"], device, bfloat16=low) for low in (True, False)]
    lowered, single = (text_scores(run(), run.sample)["loss"] for run in runs)
    assert 0 < abs(lowered - single) < 0.02
