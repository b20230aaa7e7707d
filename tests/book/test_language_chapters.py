"""The machinery of the chapter on language, on a model with random weights."""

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
from calibthesis.experiments.language import learning, training
from calibthesis.experiments.language.corpus import Corpus, Rows, build_corpus
from calibthesis.experiments.language.measures import measure, steps_to
from calibthesis.experiments.language.transformer import AdaptedModel, Transformer, last_states
from calibthesis.experiments.shared.search import search
from calibthesis.scoring import ProperLoss, Shannon, WeightedEntropy

pytest.importorskip("transformers")
MODEL = find_model("untrained")


def run(title, trials):
    return {key: trial() for key, trial in trials.items()}


def repeats(rng, steps):
    """Windows a, b, a, b of eight tokens, of which the first two are important."""
    windows = np.tile(rng.integers(8, size=(1000, 2)), 2)
    rows, tokens = Rows(windows[:, :-1], windows[:, 1:]), np.arange(8)
    directions = np.eye(8, dtype=np.float32)
    corpus = Corpus(rows, rows, rows, tokens, np.ones(8), tokens < 2, directions, [])
    return training.Setting(partial(Transformer, np.ones(8), 3, 32, 1), corpus, steps, 32, "cpu")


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


def test_an_untrained_adapter_is_the_whole_model_on_the_commonest_tokens():
    documents = pd.DataFrame({"text": [f"aab aab {i} aab" for i in range(40)], "label": 0})
    corpus = build_corpus(documents, MODEL, 3, 4, 2, own_vocabulary=False)
    assert sorted(MODEL.tokenizer().decode(corpus.tokens)) == [" ", "a", "b"]
    (x, y), model = corpus.train, AdaptedModel(MODEL, corpus.tokens, 2, 0)
    kept = np.isin(x[:, 1:], corpus.tokens)
    assert (corpus.tokens[y[:, :-1][kept]] == x[:, 1:][kept]).all()
    assert (y[:, :-1][~kept] == -100).all()
    expected = MODEL.language_model()(torch.tensor(x)).logits[..., corpus.tokens]
    found = model(torch.tensor(last_states(MODEL, "cpu", x))) @ model.head.T
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-3)


def test_the_small_transformer_learns_what_the_past_tells_and_no_more(rng):
    setting = repeats(rng, 200)
    scores, curve = training.train_and_test(setting, Shannon(), 0.01, 0, setting.corpus.test)
    assert [scores["loss"], curve[200]] == pytest.approx([np.log(8) / 3] * 2, abs=0.04)
    assert scores["distance"] == pytest.approx(1 - scores["accuracy"], abs=1e-6)


def test_the_loss_on_a_set_of_tokens_is_that_of_weighted_entropy(rng):
    setting = repeats(rng, 5)
    *_, model = training.updates(setting, Shannon(), 0.01, 0)
    x, y = map(torch.tensor, setting.corpus.test)
    G = WeightedEntropy(8, weights=setting.corpus.important + 1e-9)
    loss = ProperLoss(G, reduction="sum")(model(x) @ model.head.T + model.bias, y) / (y < 2).sum()
    found = measure(model, setting.corpus.test, setting.corpus)["important"]
    assert found == pytest.approx(loss.item(), rel=1e-4)


def test_the_run_that_is_differentiated_is_adams(rng):
    setting, G = repeats(rng, 6), WeightedEntropy(8, weights=np.arange(1, 9))
    x = torch.tensor(setting.corpus.test[0])
    *_, trained = training.updates(setting, G, 0.01, 0)
    model, batches = training.start(setting, 0)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        found = learning._logits(
            model, learning._unrolled_adam(model, ProperLoss(G), batches, 0.01), x
        )
    torch.testing.assert_close(found, trained(x) @ trained.head.T + trained.bias, rtol=0, atol=5e-3)


def test_learned_weights_serve_their_aim_on_new_seeds(rng):
    setting, family, aim = repeats(rng, 10), "Diagonal", "important"
    start, end = (learning.learn(setting, family, aim, 0.01, runs, 10, 0) for runs in (0, 8))
    before, after = (
        np.mean([training.validation_scores(setting, G, 0.01, seed)[aim] for seed in range(20, 24)])
        for G in (start, end)
    )
    assert after < before


@pytest.mark.parametrize("best", [1, 8, 1 / 16])
def test_a_search_widens_until_the_best_is_inside_and_passes_over_divergence(best):
    def trial(key, value, seed):
        return partial(float, np.log(value / best) ** 2 + seed if value <= best else np.nan)

    (losses,) = search(run, "", trial, {"only": min(best * 2, 1)}, [0, 1]).values()
    assert min(losses.index) < losses.idxmin() == best < max(losses.index)
    assert losses.min() == 0.5


def test_steps_to_a_loss():
    assert [steps_to({10: 5, 20: 3, 30: 2}, loss) for loss in (4, 1)] == [15, 30]
