"""The machinery of the chapter on language, on made-up text and a model with random weights."""

import gzip
import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

from calibthesis.data import text
from calibthesis.data.fetch import DataError
from calibthesis.data.pretrained import find_model
from calibthesis.experiments.language import corpus, measures, methods, study
from calibthesis.experiments.language.corpus import Sample
from calibthesis.experiments.language.methods import CLUSTERS, LOG
from calibthesis.experiments.language.training import Setting, Training
from calibthesis.experiments.shared.search import search
from calibthesis.pipeline.estimates import cells, tidy

pytest.importorskip("transformers")
MODEL = find_model("untrained")


def run(title, trials):
    return {key: trial() for key, trial in trials.items()}


def repeats(rng, method, steps, **options):
    """A run on windows a, b, a, b, where a letter has four values and only the first b is news."""
    windows = np.tile(rng.integers([0, 4], [4, 8], (2000, 2)), 2)
    words = list(map(str, range(257 if "pretrained" in options else 8)))
    sample = Sample(windows[200:], windows[:200], words, 0)
    setting = Setting(steps=steps, batch=32, context=3, rate=0.002, width=32, layers=1, **options)
    return Training(setting, sample, methods.study_text(sample), method, setting.rate, "cpu")


class Constant(torch.nn.Module):
    """Forecasts the same probabilities after every token."""

    def __init__(self, p):
        super().__init__()
        self.logits = torch.nn.Parameter(torch.tensor(p).log())

    def forward(self, tokens):
        return self.logits.expand(*tokens.shape, -1)


def test_a_saved_model_is_found_again_and_known_by_its_contents(tmp_path):
    MODEL.language_model().save_pretrained(tmp_path)
    MODEL.tokenizer().save_pretrained(tmp_path)
    found = find_model(str(tmp_path))
    assert torch.equal(found.language_model().lm_head.weight, MODEL.language_model().lm_head.weight)
    assert found.tokenizer().decode(found.tokenizer().encode("A film.")) == "A film."
    (tmp_path / "config.json").write_text("{}")
    assert find_model(str(tmp_path)) != found


def test_a_model_that_cannot_be_had_says_what_to_do(monkeypatch):
    def unreachable(*args, **kwargs):
        raise OSError("We couldn't connect.\nMore advice.")

    monkeypatch.setattr("transformers.AutoModelForCausalLM.from_pretrained", unreachable)
    with pytest.raises(DataError, match=r"couldn't connect\. Check .* --set model=FOLDER"):
        find_model("owner/name@0123").language_model()
    with pytest.raises(ValueError, match="owner/name@revision"):
        find_model("owner/name")


def test_human_preferences_put_the_winner_first_and_drop_ties(monkeypatch):
    votes = [(1, 1, 2), (2, 0, 2), (0, 0, 1)]
    fields = {"instruction": "Ask", "input": "", "response1": "a", "response2": "b"}
    judge_ratings = [fields | {f"annotator{i}": v for i, v in enumerate(row, 1)} for row in votes]
    dialogue = {"chosen": "Human: Hi Assistant: yes", "rejected": "Human: Hi Assistant: no"}
    files = {
        "pandalm": json.dumps(judge_ratings).encode(),
        "hh_harmless": gzip.compress(json.dumps(dialogue).encode()),
    }
    monkeypatch.setattr(text, "_contents", lambda name: [files[name]])
    assert text.load_preferences("pandalm").chosen.tolist() == ["a", "b"]
    (row,) = text.load_preferences("hh_harmless").to_numpy().tolist()
    assert row == ["Human: Hi Assistant:", " yes", " no"]


@pytest.mark.parametrize("name", methods.PAIR)
def test_the_small_transformer_learns_what_the_past_tells_and_no_more(name, rng):
    training = repeats(rng, methods.PAIR[name], 600)
    loss = measures.text_scores(training(), training.sample)["loss"]
    assert loss == pytest.approx(np.log(4) / 3, abs=0.05)


def test_tuning_moves_a_copy_of_every_pretrained_weight(rng):
    untuned, tuned = (
        repeats(rng, method, 2, pretrained=MODEL)().model
        for method in (*methods.UNTUNED.values(), methods.PAIR[CLUSTERS])
    )
    for original, before, after in zip(
        *(m.parameters() for m in (MODEL.language_model(), untuned, tuned)), strict=True
    ):
        assert torch.equal(original, before)
        assert not torch.equal(original, after)


def test_shuffled_clusters_keep_their_sizes_and_lose_their_members(rng):
    known = repeats(rng, methods.PAIR[LOG], 1).known
    real, shuffled = (
        loss(known, 1).G.parts[1].clusters for loss in (methods.clusters, methods.shuffled_clusters)
    )
    assert real.bincount().sort()[0].equal(shuffled.bincount().sort()[0])
    assert not (real[:, None] == real).equal(shuffled[:, None] == shuffled)


def test_the_number_token_loss_is_least_at_a_forecast_narrower_than_the_truth():
    y, logits = torch.tensor([0, 1, 1, 2]), torch.zeros(3, requires_grad=True)
    optimiser = torch.optim.SGD([logits], 1)
    for _ in range(200):
        optimiser.zero_grad()
        methods.NumberTokenLoss(0.3)(logits.expand(4, 3), y).backward()
        optimiser.step()
    # With q at each end, the loss is -(log q + log(1 - 2q)) / 2 + 0.3 * 4.5 * (q + 1/2).
    q = logits.softmax(0)[0].item()
    assert q < 1 / 4
    assert 1 / (2 * q) - 1 / (1 - 2 * q) == pytest.approx(0.3 * 4.5, abs=1e-3)


def test_a_true_forecast_of_few_values_has_exact_coverage_and_the_known_crps():
    outcomes = np.repeat([0, 1, 2], [2, 5, 3])
    sample = Sample(outcomes[None], np.append(0, outcomes)[None], list("012"), 0)
    scores = measures.number_scores(Constant([0.2, 0.5, 0.3]), sample)
    expected = {"coverage 0.5": 0.5, "coverage 0.9": 0.9, "crps": 0.2 * 0.8 + 0.7 * 0.3}
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert scores["error"] == 0.5


def test_no_document_or_future_value_reaches_the_training_windows(monkeypatch):
    documents = pd.DataFrame({"text": [chr(40 + i) * 9 for i in range(40)]})
    monkeypatch.setattr(corpus, "load_documents", lambda *_: documents)
    train, validation, test, _ = corpus.text_corpus("", None, MODEL, 4)
    assert not set(train.flat) & {*validation.flat, *test.flat}
    days = pd.DataFrame({"date": range(100), "store": 0, "product": 0, "demand": range(100)})
    monkeypatch.setattr(corpus, "load_table", lambda _: days)
    train, validation, test, _ = corpus.series_corpus("bakery", 1000, 4)
    assert train.max() < validation.min()
    assert validation.max() < test.min()


@pytest.mark.parametrize(("loss", "steps"), [(2.5, 100 * 0.28**0.5), (9, 40), (0, 100)])
def test_the_steps_to_a_loss_are_interpolated_and_never_extrapolated(loss, steps):
    losses = dict(zip([*methods.SHORTER, CLUSTERS, LOG], [3, 2, 1, loss], strict=True))
    scores = tidy(("text", name, 0, {"loss": value}) for name, value in losses.items())
    costs = {LOG: {"prepare": 0, "step": 1}, CLUSTERS: {"prepare": 5, "step": 2}}
    found = study.speeds(scores, tidy(("text", m, 0, c) for m, c in costs.items()), 100)
    seconds = cells(found, "seconds").iloc[0].to_dict()
    assert seconds == pytest.approx({LOG: 100, CLUSTERS: 5 + 2 * steps})


@pytest.mark.parametrize("best", [1, 8, 1 / 16])
def test_a_search_widens_until_the_best_is_inside_and_passes_over_divergence(best):
    def trial(key, value, seed):
        return partial(float, np.log(value / best) ** 2 + seed if value <= best else np.nan)

    (losses,) = search(run, "", trial, {"only": min(best * 2, 1)}, [0, 1]).values()
    assert min(losses.index) < losses.idxmin() == best < max(losses.index)
    assert losses.min() == 0.5
