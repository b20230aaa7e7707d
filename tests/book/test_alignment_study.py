"""The machinery of the chapter on alignment, on a model with random weights."""

import json
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from calibthesis.data.pretrained import find_model
from calibthesis.experiments.alignment import enumerable, human, sentiment, steering, study, tuning
from calibthesis.experiments.alignment.objectives import objective
from calibthesis.language import causal_lm_score
from calibthesis.pipeline.store import Table
from calibthesis.scoring import ConvexSum, ProperLoss, Quadratic, Shannon

pytest.importorskip("transformers")
MODEL = find_model("untrained")


def run(title, trials):
    return {key: trial() for key, trial in trials.items()}


def test_dpo_on_many_pairs_finds_the_optimal_policy():
    world = enumerable.World(0)
    assert world.reference.exp().sum().item() == pytest.approx(1, abs=1e-5)
    (row,) = enumerable.preferences(["DPO"], [2.0], 8000, "clean", 100, 0)["policies"].itertuples()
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


def test_ipo_is_trls_on_responses_of_unequal_length(tmp_path):
    trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")
    policy, reference = (deepcopy(MODEL.language_model()) for _ in range(2))
    policy.lm_head.weight.requires_grad_().data *= 20
    pairs = {"prompt": ["a", "bcd"], "chosen": [" yes", " a"], "rejected": [" x", " not so"]}
    options = {"use_cpu": True, "bf16": False, "report_to": "none"}
    trainer = trl.DPOTrainer(
        deepcopy(policy),
        deepcopy(reference),
        trl.DPOConfig(str(tmp_path), loss_type="ipo", beta=0.3, **options),
        train_dataset=datasets.Dataset.from_dict(pairs),
        processing_class=deepcopy(MODEL.tokenizer()),
    )
    batch = trainer.data_collator(list(trainer.train_dataset))
    ids, counted = batch["input_ids"], batch["completion_mask"] == 1
    inputs = {"labels": ids.where(counted, -100), "attention_mask": batch["attention_mask"]}
    totals = [causal_lm_score(model, ids, **inputs).chunk(2) for model in (policy, reference)]
    ours = objective("IPO", 0.3, None)(*totals, counted.sum(1).chunk(2))
    torch.testing.assert_close(ours, trainer.compute_loss(trainer.model, batch))


def test_labels_are_swapped_at_random_or_in_the_clearest_pairs():
    world, gaps = enumerable.World(0), {}
    for labels in enumerable.LABELS:
        winners, losers = world.pairs(2000, labels, np.random.default_rng(0))
        gaps[labels] = (world.reward[winners] - world.reward[losers]).numpy()
    size = abs(gaps["clean"])
    noisy, outlying = (gaps[labels] != gaps["clean"] for labels in ("noisy", "outlying"))
    assert noisy[size > 0].mean() == pytest.approx(0.2, abs=0.02)
    assert size[noisy].mean() == pytest.approx(size[size > 0].mean(), rel=0.1)
    assert outlying.sum() == 100
    assert size[outlying].min() >= size[~outlying].max()


def test_each_seed_takes_the_settings_that_its_search_chose(monkeypatch):
    def validation_loss(pool, best, learned, recipe, method, beta, rate, seed):
        return np.log(beta / best[0]) ** 2 + np.log(rate / best[1]) ** 2

    monkeypatch.setattr(tuning, "learn", lambda *_: None)
    monkeypatch.setattr(tuning, "validation_loss", validation_loss)
    monkeypatch.setattr(tuning, "fit", lambda *arguments: arguments[-3:])
    best, recipe = {0: (4.5, 0.02), 1: (0.5, 0.54), 2: (1, 1)}, tuning.Recipe(1, 1, 1, 1, "cpu")
    found = tuning.tune(run, None, best, {0: 0, 1: 1, 2: 0}, ["DPO"], recipe).adapters
    np.testing.assert_allclose([*found.values()], [(*best[0], 0), (*best[1], 1), (*best[0], 2)])


def test_the_first_responses_are_stored_whatever_they_hold_or_score():
    texts = ["=1+1", "<b>a</b>\r\n", "\0é", "", "the best"]
    table = pd.DataFrame({"text": texts, "reward": np.arange(5) / 4})
    stored = Table.of(study.first_responses({None: table, "DPO": table})).rows()
    assert stored.Policy.tolist() == ["Reference", "DPO"] * 4
    assert [*map(json.loads, stored.Text[::2])] == texts[:4]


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


def test_the_higher_rating_wins_and_no_prompt_is_in_two_parts(rng):
    ratings = rng.random(8000)
    (train, validation), test = study.pairs(ratings, 0)
    assert all(np.greater(*ratings[part]).all() for part in (train, validation, test))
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
        pool, pairs = steering.gather(MODEL, [responses]), study.pairs(ratings, 0)[0]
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
