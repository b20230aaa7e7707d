"""Film reviews, classified by a pretrained encoder whose tokens can be dropped."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegressionCV
from torch import Tensor, nn

from calibthesis._checks import Array
from calibthesis._training.device import resolve_device
from calibthesis._training.seeding import torch_seed
from calibthesis.data.pretrained import UNTRAINED, Pretrained
from calibthesis.data.text import load_documents
from calibthesis.experiments.softmoe.task import (
    DENSE,
    LINEAR,
    SOFT_MOE,
    Classify,
    Models,
    Rows,
    Task,
    batches,
    classify,
    fit,
)
from calibthesis.softmoe import (
    CalibratedPruner,
    drop_tokens,
    insert_soft_moe,
    keep_random,
    keep_top,
    pruning_loss,
)

SHALLOW, TRAINING_BATCH = "Shallow encoder", 8
FIRST_RATE, ROUTER_RATE, PRUNING_RATE = 1e-4, 3e-3, 6e-5


@dataclass(frozen=True, kw_only=True)
class Reviews(Task):
    """The last ``tokens`` tokens of reviews that have at least as many, so none is padded."""

    encoder: Pretrained
    tokens: int
    steps: int
    router_steps: int
    pruning_steps: int
    shallow_layers: int

    @property
    def training_rows(self) -> int:
        return (self.steps + self.pruning_steps) * TRAINING_BATCH

    def load(self) -> Rows:
        table = load_documents(self.dataset)
        table = table[table.text.str.count(" ") >= self.tokens]
        return Rows(table.text.to_numpy(object), table.label.to_numpy(np.int64))

    def prepare(self, raw: Array) -> Tensor:
        ids = self.encoder.tokenizer()(raw.tolist(), verbose=False)["input_ids"]
        return torch.tensor([row[:1] + row[1 - self.tokens :] for row in ids])

    def trainers(self, rows: Rows, seed: int, device: str) -> dict[str, partial]:
        """Every model sees the same reviews: as many as the encoder's one pass has time for."""
        rows = rows[: self.training_rows]
        trials = train_encoder, train_small_models
        return {trial.__name__: partial(trial, self, rows, seed, device) for trial in trials}

    def pruner(self, model: nn.Module) -> CalibratedPruner:
        """One rule, named in advance: ``"auto"`` would take several more passes of the encoder."""
        return super().pruner(model).set_params(rule="cascade", first_k=self.kept[1])

    def shortcuts(self, models: Models, seed: int) -> Mapping[str, Mapping[int, Classify]]:
        shallow = partial(classify, models[SHALLOW])
        smaller: dict[int, Classify] = {0: models[LINEAR], self.shallow_layers: shallow}
        return {"Smaller dense model": smaller, **self.fewer_tokens(models[DENSE], seed)}

    def fewer_tokens(self, encoder: nn.Module, seed: int) -> dict[str, dict[int, Classify]]:
        sizes = self.kept[1:]
        random = {k: keep_random(k - 1, random_state=seed) for k in sizes}
        return {
            "Text cut short": {k: partial(cut_short, encoder, k) for k in sizes},
            "Tokens at random": {k: partial(drop_at_random, encoder, random[k]) for k in sizes},
            # Its first layer sees every token, so half as many take about the same time.
            "Tokens by attention": {
                k // 2: partial(drop_by_attention, encoder, k // 2) for k in sizes
            },
        }

    def fine_tune(self, rows: Rows, layers: int | None, seed: int, device: str) -> nn.Module:
        """A classifier on the encoder's first layers, or on all."""
        with torch_seed(seed):
            model = _classifier(self.encoder)
        stack = model.base_model.encoder
        stack.layer = stack.layer[:layers]
        _unfreeze(model, device)

        def loss(x: Tensor, y: Tensor) -> Tensor:
            return nn.functional.cross_entropy(classify(model, x), y)

        return self.train(model, loss, rows, FIRST_RATE, seed)

    def train(self, model: Any, loss: Callable, rows: Rows, rate: float, seed: int) -> nn.Module:
        """The model after one pass over the rows."""
        steps = len(rows) // TRAINING_BATCH
        losses = (
            loss(self.prepare(b.raw).to(model.device), torch.tensor(b.y, device=model.device))
            for b in batches(rows, TRAINING_BATCH, steps, seed)
        )
        return fit(model, losses, steps, rate)


class BagOfWords(nn.Module):
    """Logistic regression on tf-idf, with its penalty chosen by cross-validation."""

    def __init__(self, ids: Tensor, y: Array, vocabulary: int) -> None:
        super().__init__()
        self.vocabulary, self.weighting = vocabulary, TfidfTransformer(sublinear_tf=True)
        features = self.weighting.fit_transform(self._counts(ids))
        self.regression = LogisticRegressionCV(
            Cs=np.geomspace(0.1, 1000, 5),
            cv=3,
            scoring="neg_log_loss",
            l1_ratios=[0],
            use_legacy_attributes=False,
        ).fit(features, y)

    def forward(self, ids: Tensor) -> Tensor:
        odds = self.regression.decision_function(self.weighting.transform(self._counts(ids)))
        return torch.tensor(np.outer(odds, [0, 1]), dtype=torch.float, device=ids.device)

    def _counts(self, ids: Tensor) -> csr_array:
        words, rows = ids.cpu().numpy().ravel(), np.arange(len(ids)).repeat(ids.shape[1])
        return csr_array((np.ones(len(words)), (rows, words)), (len(ids), self.vocabulary))


def train_encoder(task: Reviews, rows: Rows, seed: int, device: str) -> Models:
    """Two copies of one fine-tuned encoder, trained further on the same rows to lose tokens."""
    first, last = rows[: task.steps * TRAINING_BATCH], rows[task.steps * TRAINING_BATCH :]
    encoder = task.fine_tune(first, None, seed, device)
    return {
        SOFT_MOE: train_with_router(task, encoder, last, seed, device),
        DENSE: train_with_rivals(task, encoder, last, seed, device),
    }


def train_with_router(
    task: Reviews, encoder: nn.Module, rows: Rows, seed: int, device: str
) -> nn.Module:
    """A copy of a frozen encoder with a new layer, which first learns alone, at a higher rate."""
    model = insert_soft_moe(encoder, after=0, random_state=seed).to(resolve_device(device))
    loss = partial(pruning_loss, model, select=keep_top(task.kept[1]))
    task.train(model, loss, rows[: task.router_steps * TRAINING_BATCH], ROUTER_RATE, seed)
    return task.train(_unfreeze(model, device), loss, rows, PRUNING_RATE, seed)


def train_with_rivals(
    task: Reviews, encoder: nn.Module, rows: Rows, seed: int, device: str
) -> nn.Module:
    """A copy of the encoder after the same self-distillation, to each rival's tokens in turn."""
    model = _unfreeze(deepcopy(encoder), device)
    students = cycle(sizes[min(sizes)] for sizes in task.fewer_tokens(model, seed).values())

    def loss(x: Tensor, y: Tensor) -> Tensor:
        teacher, student = classify(model, x), next(students)(x)
        cross_entropy = nn.functional.cross_entropy
        return cross_entropy(teacher, y) + cross_entropy(student, teacher.detach().softmax(1))

    return task.train(model, loss, rows, PRUNING_RATE, seed)


def train_small_models(task: Reviews, rows: Rows, seed: int, device: str) -> Models:
    return {
        SHALLOW: task.fine_tune(rows, task.shallow_layers, seed, device),
        LINEAR: BagOfWords(task.prepare(rows.raw), rows.y, len(task.encoder.tokenizer())),
    }


def cut_short(encoder: nn.Module, count: int, ids: Tensor) -> Tensor:
    """The logits from the classifier's token and the end of the text."""
    return classify(encoder, torch.cat([ids[:, :1], ids[:, 1 - count :]], 1))


def drop_at_random(encoder: Any, select: Callable, ids: Tensor) -> Tensor:
    x = encoder.base_model.embeddings(ids)
    return _finish(encoder, x, select(x[:, 1:, 0]), 0)


def drop_by_attention(encoder: Any, count: int, ids: Tensor) -> Tensor:
    """The logits from the tokens that receive most attention in the first layer."""
    x, first = encoder.base_model.embeddings(ids), encoder.base_model.encoder.layer[0]
    heads = first.attention.self
    query, key, value = (
        linear(x).unflatten(2, (heads.num_attention_heads, -1)).transpose(1, 2)
        for linear in (heads.query, heads.key, heads.value)
    )
    attention = (query * query.shape[3] ** -0.5 @ key.mT).softmax(3)
    x = first.attention.output((attention @ value).transpose(1, 2).flatten(2), x)
    keep = keep_top(count - 1)(attention.sum((1, 2))[:, 1:])
    return _finish(encoder, first.feed_forward_chunk(x), keep, 1)


def _unfreeze(model: Any, device: str) -> Any:
    """The model, ready to train all but its embeddings. One pass over the rows needs no dropout."""
    model.requires_grad_(True).base_model.embeddings.requires_grad_(False)
    return model.to(resolve_device(device)).eval()


def _finish(encoder: Any, x: Tensor, keep: Tensor, done: int) -> Tensor:
    """The logits when the first token, and the others in ``keep``, go through the other layers."""
    x, _ = drop_tokens(x, nn.functional.pad(keep, (1, 0), value=True))
    for layer in encoder.base_model.encoder.layer[done:]:
        x = layer(x)
    return encoder.classifier(encoder.base_model.pooler(x))


def _classifier(encoder: Pretrained) -> Any:
    """A BERT with the encoder's weights, and a new head."""
    from transformers import BertConfig, BertForSequenceClassification

    if encoder.name == UNTRAINED:
        size = {"hidden_size": 12, "intermediate_size": 12, "num_attention_heads": 2}
        vocabulary = len(encoder.tokenizer())
        config = BertConfig(vocab_size=vocabulary, num_hidden_layers=2, **size)  # type: ignore[arg-type]
        return BertForSequenceClassification(config)
    body = encoder.text_encoder()
    if body.config.model_type != "bert":
        raise ValueError(f"{encoder.setting} must be a BERT, not a {body.config.model_type}")
    model = BertForSequenceClassification(deepcopy(body.config))
    model.bert.load_state_dict(body.state_dict())
    return model
