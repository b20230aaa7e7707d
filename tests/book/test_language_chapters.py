"""The machinery of the chapters on language and alignment, on a model with random weights."""

import gzip
import json
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

from calibthesis.data import text
from calibthesis.data.fetch import DataError
from calibthesis.data.pretrained import find_model
from calibthesis.experiments.alignment import enumerable, human, sentiment, steering, study, tuning
from calibthesis.experiments.alignment.objectives import objective
from calibthesis.experiments.language import learning, training
from calibthesis.experiments.language.corpus import Corpus, Rows, build_corpus
from calibthesis.experiments.language.measures import measure, steps_to
from calibthesis.experiments.language.transformer import AdaptedModel, Transformer, last_states
from calibthesis.experiments.shared.search import search
from calibthesis.scoring import ConvexSum, ProperLoss, Quadratic, Shannon, WeightedEntropy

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


def test_dpo_on_many_pairs_finds_the_optimal_policy():
    world = enumerable.World(0)
    assert world.reference.exp().sum().item() == pytest.approx(1, abs=1e-5)
    (row,) = enumerable.preferences(["DPO"], [2.0], 8000, 0, 100, 0)["policies"].itertuples()
    assert (row.gain, row.kl) == pytest.approx(
        np.array(world.gain_and_kl(world.optimal(2))), rel=0.1
    )
    assert 0.98 < row.share <= 1.001


def test_shared_sampling_stores_what_the_model_gives_on_each_response_alone(rng):
    model, prompts = MODEL.language_model(), rng.integers(256, size=(6, 3)).repeat(2, 0)
    still, moved = (steering.Adapter(16, 2, 0) for _ in range(2))
    moved.up.data.normal_(generator=torch.Generator().manual_seed(0))
    ends = torch.arange(257) % 4 == 0
    table = torch.tensor(steering.embedding_table(MODEL))
    found = steering.sample(model, table, prompts, [still, moved, still], ends, 5, 8, rng)
    assert torch.equal(found.choice[:12], found.choice[24:])
    assert not torch.equal(found.choice[:12], found.choice[12:24])
    for prompt, row in zip(np.tile(prompts, (2, 1)), range(24), strict=True):
        n = found.lengths[row]
        tokens = found.candidates[row, range(n), found.choice[row, :n]]
        assert not ends[tokens[:-1]].any()
        assert ends[tokens[-1]] or n == 5
        logits = model(torch.cat([torch.tensor(prompt), tokens])[None]).logits[0, 2:-1]
        torch.testing.assert_close(found.reference[row, :n], logits.topk(8).values.log_softmax(-1))


@pytest.mark.parametrize(("method", "noise"), [("DPO", 0), ("Robust DPO", 0.2)])
def test_the_expected_loss_is_least_at_the_true_margin(method, noise):
    margin, zero = torch.tensor([1.3], requires_grad=True), torch.zeros(1)
    loss, wins = objective(method, 1, None, noise), margin.detach().sigmoid()
    seen = wins * (1 - noise) + (1 - wins) * noise
    either = [loss(sides, (zero, zero), None) for sides in ((margin, zero), (zero, margin))]
    (seen * either[0] + (1 - seen) * either[1]).backward()
    torch.testing.assert_close(margin.grad, zero)


def test_ipo_is_the_parabola_that_touches_dpo():
    def change(method, margin):
        loss, zero = objective(method, 0.5, None, 0), torch.zeros(1, dtype=torch.float64)
        return loss((zero + margin, zero), (zero, zero), None) - loss(*[(zero, zero)] * 3)

    torch.testing.assert_close(change("IPO", 0.02), change("DPO", 0.02), rtol=0, atol=1e-9)


def test_the_loss_for_a_behaviour_is_the_librarys_proper_score(rng):
    log_p, token_reward = (
        torch.tensor(rng.normal(size=(3, 2, 5))).log_softmax(-1),
        torch.arange(5.0),
    )
    choice = torch.tensor([[0, 4], [2, -1], [3, 1]])
    winners = steering.Responses(None, torch.arange(5).expand(3, 2, 5), log_p, choice)
    G = ConvexSum(Shannon(), Quadratic.from_factor(token_reward[:, None]), weights=[1, 0.5])
    expected = (
        ProperLoss(G, ignore_index=-1)(log_p, choice)
        + (token_reward[choice[choice >= 0]] ** 2).mean() / 2
    )
    torch.testing.assert_close(tuning.behaviour_loss(winners, log_p, token_reward, 0.5), expected)


def test_noise_swaps_a_share_of_the_labels_and_no_prompt_is_in_two_parts(rng):
    ratings = rng.random(8000)
    (train, validation, _), test = study.pairs(ratings, 0.2, 0)
    wrong = [np.mean(np.less(*ratings[part])) for part in (train, validation, test)]
    assert wrong == pytest.approx([0.2, 0.2, 0], abs=0.03)
    assert sum(len(np.unique(part // 4)) for part in (train, validation, test)) == 2000


@pytest.fixture(scope="module")
def steerable():
    """The reward is the number of plain letters in a response."""

    def plain(protocol, texts):
        return np.array([sum(map(str.isascii, t[2:6])) for t in texts], float)

    with pytest.MonkeyPatch.context() as patch:
        for rater in ("labeller_ratings", "judge_ratings"):
            patch.setattr(sentiment, rater, plain)
        protocol = sentiment.Protocol(MODEL, MODEL, MODEL, 2, 4, 257, "cpu")
        prompts = np.random.default_rng(0).integers(64, 90, size=(2000, 2))  # lower-case letters
        responses, ratings = sentiment.respond(protocol, prompts, 0)
        pool, pairs = steering.gather(MODEL, [responses]), study.pairs(ratings, 0, 0)[0]
        yield protocol, prompts, (pool, pairs, tuning.learn(pool, pairs, "cpu"))


@pytest.mark.parametrize("method", ["Behaviour", "SimPO", "IPO", "DPO", "Learned"])
def test_training_on_pairs_raises_a_known_reward_and_spends_the_budget(method, steerable):
    (protocol, prompts, data), beta = steerable, 5 if method == "Behaviour" else 0.5
    adapter = tuning.fit(*data, tuning.Recipe(1, 15, 128, 1, "cpu"), method, beta, 0.1, 0)
    tables = sentiment.evaluate(protocol, prompts[:800], {"ours": adapter}, 0)
    assert tables["ours"].reward.mean() > tables[None].reward.mean() + 0.2
    assert tables["ours"].kl.mean() == pytest.approx(1, rel=0.15)


def test_the_supervised_stage_makes_the_reference_and_leaves_the_model_alone():
    protocol, windows = (
        sentiment.Protocol(MODEL, MODEL, MODEL, 2, 2, 8, "cpu"),
        np.full((160, 4), 70),
    )
    weights, losses = sentiment.supervised_fine_tune(protocol, windows)
    tokens, tuned = torch.tensor(windows), replace(protocol, supervised=weights)
    found = [p.reference()(tokens, labels=tokens).loss.item() for p in (protocol, tuned)]
    assert found == pytest.approx(losses, rel=1e-4)
    assert losses[1] < losses[0]


def test_written_responses_are_stored_with_the_models_own_probabilities():
    model, prompts, responses = MODEL.language_model(), [[1, 2, 3], [4]], [[5], [6, 7, 8, 9]]
    found = steering.teacher_force(model, prompts, responses, 3, 257)
    for total, prompt, response in zip(
        found.total(found.reference), prompts, responses, strict=True
    ):
        tokens = torch.tensor([prompt + response[:3]])
        labels = tokens.where(torch.arange(tokens.shape[1]) >= len(prompt), -100)
        torch.testing.assert_close(total, -model(tokens, labels=labels).loss * len(response[:3]))


def test_every_method_learns_a_plain_human_preference():
    prompts = [f"Question {i}:" for i in range(30)]
    pairs = pd.DataFrame({"prompt": prompts, "chosen": " yes", "rejected": " no"})
    rows = human.agreements(run, "plain", pairs, MODEL, tuning.Recipe(2, 3, 8, 1, "cpu"), 2, 0)
    shares = rows.groupby("method").value.mean().to_dict()
    assert shares == dict.fromkeys(tuning.METHODS, 1) | {"The shorter wins": 0}
