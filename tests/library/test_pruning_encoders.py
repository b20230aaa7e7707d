"""Soft MoE layers in tiny Hugging Face encoders of random weights."""

import copy
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from torch.testing import assert_close
from transformers import AutoConfig, AutoModelForSequenceClassification, BatchEncoding

from calibthesis._training.seeding import torch_seed
from calibthesis.softmoe import (
    CalibratedPruner,
    insert_soft_moe,
    keep_mass,
    keep_random,
    keep_top,
    load_soft_moe,
    pruned,
    pruning_loss,
    routing_shares,
)
from calibthesis.softmoe._encoder import STACKS


def classifier(kind="bert", maker=AutoModelForSequenceClassification, **options):
    sizes = {"vocab_size": 30, "hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
    sizes |= {"hidden_dim" if kind == "distilbert" else "intermediate_size": 32}
    config = AutoConfig.for_model(kind, **({"initializer_range": 0.3} | sizes | options))
    with torch_seed(0):
        return maker.from_config(config).eval()


def stack(model):
    return getattr(model.base_model, STACKS[model.config.model_type])


def as_if_trained(model):
    with torch_seed(0):
        for weight in stack(model).soft_moe.parameters():
            weight.data.normal_(0, 0.3)
    return model


def texts(rows, width=12, seed=0):
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randint(4, 30, (rows, width), generator=generator)
    mask = torch.arange(width) < width - torch.arange(rows)[:, None] % width
    return BatchEncoding({"input_ids": ids, "attention_mask": mask.long()})


@pytest.mark.parametrize("kind", STACKS)
def test_the_logits_are_unchanged_until_trained_and_the_original_is_left_alone(kind):
    original, x = classifier(kind), texts(5)
    state, before = torch.get_rng_state(), original(**x, output_hidden_states=True)
    model = insert_soft_moe(original)
    after = model(**x, output_hidden_states=True)
    assert torch.equal(after.logits, before.logits)
    assert_close(after.hidden_states, before.hidden_states)
    assert original.state_dict().keys() < model.state_dict().keys()
    assert not hasattr(original.config, "soft_moe")
    assert torch.equal(state, torch.get_rng_state())
    assert not torch.allclose(as_if_trained(model)(**x).logits, before.logits)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("kind", STACKS)
def test_padding_changes_nothing_pruned_or_not(kind, attention):
    model, x = as_if_trained(insert_soft_moe(classifier(kind))).double(), texts(4, width=4)
    model.set_attn_implementation(attention)
    for rule in (keep_top(4), keep_top(2), keep_mass(0.6)):
        with pruned(model, rule):
            alone = [model(ids[None, : 4 - i]).logits for i, ids in enumerate(x.input_ids)]
            assert_close(model(**x).logits, torch.cat(alone))
    with pruned(model, keep_top(4)):
        all_kept = model(**x).logits
    assert_close(all_kept, model(**x).logits)


@pytest.mark.parametrize("after", [0, 2])
@pytest.mark.parametrize(
    ("rule", "widths"), [(keep_top(3), [3]), (keep_top(0), [1]), (keep_random(3), [3, 4])]
)
def test_later_layers_see_only_the_kept_tokens_and_always_the_first(rule, widths, after):
    model, x, seen = insert_soft_moe(classifier(), after=after), texts(4), []
    for layer in stack(model).layer:
        layer.register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    model(**x)
    with pruned(model, rule):
        model(**x)
    whole, short = seen[:3], seen[3:]
    assert all(states.shape[1] == 12 for states in short[:after])
    assert all(states.shape[1] in widths for states in short[after:])
    assert_close(short[after][:, 0], whole[after][:, 0])


@pytest.fixture(scope="module")
def fitted():
    model = as_if_trained(insert_soft_moe(classifier("distilbert")))
    return CalibratedPruner(model, 0.1, rule="cascade", batch_size=64).fit(texts(150))


def test_the_pruner_takes_inputs_in_each_of_hugging_faces_forms(fitted):
    x = texts(20, seed=1)
    expected = fitted.run(x)
    assert_close(fitted.run(**x), expected)
    assert_close(fitted.run(x.input_ids, attention_mask=x.attention_mask), expected)
    assert_close(fitted.run({**x, "labels": torch.full((20,), -1)}), expected)
    assert (expected.experts <= x.attention_mask.sum(1)).all()
    assert routing_shares(fitted.model, x, of="tokens").shape == (20, 12)
    with pytest.raises(ValueError, match="return_tensors='pt'"):
        fitted.run({name: values.tolist() for name, values in x.items()})


def test_a_cascade_runs_the_early_layers_once(fitted):
    x, calls = texts(60, seed=1), []
    with stack(fitted.model).layer[0].register_forward_hook(lambda *_: calls.append(1)):
        output = fitted.run(x)
    assert len(calls) == 1
    assert (output.evaluations > output.experts).any()
    for k in output.experts.unique():
        with pruned(fitted.model, keep_top(int(k))):
            rows = output.experts == k
            assert_close(output.logits[rows], fitted.model(**x).logits[rows], atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_pruner_is_rebuilt_from_its_file_alone(fitted, dtype, tmp_path):
    pruner, x = copy.deepcopy(fitted), texts(20, seed=1)
    pruner.model.to(dtype)
    pruner.save(tmp_path / "pruner.safetensors")
    state = torch.get_rng_state()
    loaded = CalibratedPruner.load(tmp_path / "pruner.safetensors")
    assert torch.equal(state, torch.get_rng_state())
    assert loaded.steps_ == pruner.steps_
    assert_close(loaded.run(x), pruner.run(x))


def test_a_model_pickles():
    model, x = as_if_trained(insert_soft_moe(classifier())), texts(3)
    assert_close(pickle.loads(pickle.dumps(model))(**x).logits, model(**x).logits)


def keyword_task(rows, seed):
    """One word, at a random place, gives the class."""
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randint(4, 30, (rows, 12), generator=generator)
    y, place = (torch.randint(*span, (rows,), generator=generator) for span in [(0, 2), (1, 12)])
    ids[:, 0], ids[range(rows), place] = 1, 2 + y
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}, y


def test_the_loss_teaches_the_router_to_keep_the_token_that_matters():
    model = insert_soft_moe(classifier(num_hidden_layers=1, initializer_range=0.1), after=0)
    optimiser = torch.optim.Adam(model.parameters(), 0.005)
    for step in range(80):
        optimiser.zero_grad()
        pruning_loss(model, *keyword_task(32, step), keep_top(4)).backward()
        optimiser.step()
    x, y = keyword_task(200, 99)
    chosen = routing_shares(model, x, of="tokens")[:, 1:].argmax(1)
    assert (x["input_ids"][range(200), 1 + chosen] == 2 + y).float().mean() > 0.8  # of 11
    with pruned(model, keep_top(2)), torch.no_grad():
        assert (model(**x).logits.argmax(1) == y).float().mean() > 0.95


def test_the_loss_adds_the_cross_entropy_of_the_shares_against_the_saliencies():
    model = as_if_trained(insert_soft_moe(classifier(num_hidden_layers=1), after=0)).double()
    x, y, layer, seen = texts(3), torch.tensor([0, 1, 1]), stack(model).soft_moe, []
    for module in (layer, stack(model).layer[0]):
        module.register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    logits, (tokens, later) = model(**x).logits, seen
    (gradient,) = torch.autograd.grad((logits[:, 1] - logits[:, 0]).sum(), later)
    saliency = (tokens * gradient).norm(dim=2)[:, 1:]
    shares = layer.shares(tokens, x.attention_mask.bool(), of="tokens")[:, 1:]
    expected = -torch.xlogy(*(v / v.sum(1, keepdim=True) for v in (saliency, shares))).sum(1).mean()
    with torch.no_grad():
        other_terms = pruning_loss(model, x, y, keep_top(4))
    assert_close(pruning_loss(model, x, y, keep_top(4)) - other_terms, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("for_pruning", [False, True])
def test_it_trains_in_trainer_and_the_checkpoint_loads(for_pruning, tmp_path):
    class PruningTrainer(transformers.Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, **_):
            loss = pruning_loss(model, inputs, inputs["labels"], keep_top(4))
            return (loss, model(**inputs)) if return_outputs else loss

    model, x = insert_soft_moe(classifier()), texts(12)
    rows = [{name: x[name][i] for name in x} | {"labels": i % 2} for i in range(12)]
    before = copy.deepcopy(stack(model).soft_moe)
    arguments = transformers.TrainingArguments(
        tmp_path, max_steps=3, learning_rate=0.01, use_cpu=True, report_to=[]
    )
    with torch.random.fork_rng([]):
        trainer = (PruningTrainer if for_pruning else transformers.Trainer)(
            model, arguments, train_dataset=rows
        )
        trainer.train()
        assert trainer.evaluate(rows)["eval_loss"] > 0
    for old, new in zip(before.parameters(), stack(model).soft_moe.parameters(), strict=True):
        assert new.isfinite().all()
        assert not torch.equal(old, new)
    folder = tmp_path / "checkpoint-3"
    assert_close(load_soft_moe(folder)(**x).logits, model.eval()(**x).logits)
    with pytest.raises(ValueError, match="use load_soft_moe"):
        insert_soft_moe(AutoModelForSequenceClassification.from_pretrained(folder))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.nn.Linear(2, 2), "Linear is not supported"),
        (lambda: classifier("gpt2"), "GPT2ForSequenceClassification is not supported"),
        (lambda: classifier("mpnet"), "of type bert"),
        (lambda: classifier(maker=transformers.AutoModel), "AutoModelForSequenceClassification"),
        (lambda: classifier(maker=transformers.AutoModelForTokenClassification), "whole sequences"),
        (lambda: classifier(is_decoder=True), "not causal"),
        (lambda: classifier(num_hidden_layers=1), "after is 1"),
        (lambda: insert_soft_moe(classifier()), "already"),
    ],
)
def test_what_is_not_supported_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        insert_soft_moe(make())


def test_padding_on_the_left_and_an_empty_folder_are_refused(fitted, tmp_path):
    with pytest.raises(ValueError, match="pad on the right"):
        fitted.run({name: values.flip(1) for name, values in texts(3).items()})
    with pytest.raises(ValueError, match="has none"):
        load_soft_moe(tmp_path)


def test_transformers_stays_optional():
    program = "import sys; sys.modules['transformers'] = None; import calibthesis.softmoe"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_manual_page_prunes_its_example_and_keeps_it_accurate(tmp_path, monkeypatch):
    page, names = (Path(__file__).parents[2] / "book/pruning.md").read_text("utf-8"), {}
    monkeypatch.chdir(tmp_path)
    with torch.random.fork_rng([]):
        exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert names["pruner"].cost_ < 0.8
    assert names["kept"].mean() < 8
    assert (names["logits"].argmax(1) == names["y"]).float().mean() > 0.95
