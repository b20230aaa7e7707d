"""Hugging Face's models, built tiny from a configuration."""

from functools import partial

import pytest
import torch
import transformers

from calibthesis.language import (
    causal_lm_loss,
    causal_lm_score,
    corpus_utility,
    dpo_loss,
    semantic_utility,
    sequence_score,
)
from calibthesis.language.trainer import ProperTrainer
from calibthesis.scoring import ProperLoss, Shannon

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 20}
SIZES |= {"bos_token_id": 0, "eos_token_id": 0}
GATED = {"intermediate_size": 16, "num_key_value_heads": 2}
FAMILIES = {
    "gpt2": {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0},
    "llama": GATED,
    "mixtral": GATED | {"output_router_logits": True, "router_aux_loss_coef": 0.5},
    "gemma2": GATED | {"final_logit_softcapping": 0.1},
    "roberta": GATED | {"is_decoder": True, "pad_token_id": 1},  # counts positions from 2
    "bart": {"decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 16},
    "bloom": {},
}
IDS = torch.randint(20, (8, 6), generator=torch.Generator().manual_seed(0))


def tiny(family="gpt2"):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES, **FAMILIES[family])
    return transformers.AutoModelForCausalLM.from_config(config)


@pytest.mark.parametrize("family", ["gpt2", "llama", "mixtral"])
def test_the_shannon_case_is_the_loss_of_the_model_itself(family):
    model, mask = tiny(family), torch.arange(6) < torch.arange(2, 10)[:, None]
    theirs = model(IDS, attention_mask=mask, labels=IDS.where(mask, -100)).loss
    ours = causal_lm_loss(model, Shannon(), IDS, attention_mask=mask)
    torch.testing.assert_close(ours, theirs)
    weights = list(model.parameters())
    torch.testing.assert_close(*(torch.autograd.grad(x, weights) for x in (ours, theirs)))


@pytest.mark.parametrize("family", ["gpt2", "llama", "roberta", "bart", "bloom"])
@pytest.mark.parametrize("labelled", [False, True])
def test_padding_changes_nothing_wherever_it_is_and_whatever_its_labels(family, labelled):
    model, ids = tiny(family).eval(), IDS[:4].clamp(min=2)
    mask = torch.tensor([[int(c) for c in row] for row in ("001111", "111100", "011010", "111111")])
    alone = [row[real == 1][None] for row, real in zip(ids, mask, strict=True)]
    expected = torch.cat(
        [sequence_score(model(x).logits[:, :-1], x[:, 1:], Shannon()) for x in alone]
    )
    batch = {"attention_mask": mask, "labels": ids if labelled else None}
    torch.testing.assert_close(causal_lm_score(model, ids, **batch), expected)
    mean = -expected.sum() / (mask.sum() - len(mask))
    torch.testing.assert_close(causal_lm_loss(model, Shannon(), ids, **batch), mean)


def test_other_inputs_stay_with_their_tokens_when_padding_is_on_the_left():
    model, mask = tiny(), (torch.arange(6) >= 2).expand(8, -1)
    batch = {"input_ids": IDS, "token_type_ids": IDS % 2, "shift_labels": IDS.flip(0)}
    batch["position_ids"] = 3 + torch.arange(6)[None]
    unpadded = causal_lm_score(model, **{name: x[:, 2:] for name, x in batch.items()})
    torch.testing.assert_close(causal_lm_score(model, **batch, attention_mask=mask), unpadded)


def test_a_response_with_nothing_to_score_is_refused():
    model, kept = tiny(), (torch.arange(8) != 3)[:, None] | (torch.arange(6) == 0)
    for batch in ({"labels": IDS.where(kept, -100)}, {"labels": IDS, "attention_mask": kept}):
        with pytest.raises(ValueError, match="row 3 has no token to score"):
            causal_lm_score(model, IDS, **batch)
    with pytest.raises(ValueError, match="row 3 has no token to score"):
        sequence_score(torch.zeros(8, 5, 20), IDS.where(kept, -100)[:, 1:], Shannon())


HOOKS = {
    "output": lambda head, b: head.register_forward_hook(lambda _, x, z: z + b),
    "in place": lambda head, b: head.register_forward_hook(lambda _, x, z: z.add_(b)),
    "input": lambda head, b: head.register_forward_pre_hook(lambda _, x: x[0] + b[:16]),
    "gradient": lambda head, b: head.register_full_backward_hook(lambda _, g, __: (2 * g[0],)),
    "forward": lambda head, b: setattr(head, "forward", lambda x: x @ head.weight.T + b),
}


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize("size", [0, 1])  # adapters start at zero, where no value shows them
def test_hooks_on_the_output_layer_count(hook, size):
    model, offset = tiny(), (size * torch.linspace(-3, 3, 20)).requires_grad_()
    HOOKS[hook](model.lm_head, offset)
    losses = causal_lm_loss(model, Shannon(), IDS), model(IDS, labels=IDS).loss
    torch.testing.assert_close(*losses)
    weights = [offset, *model.parameters()]
    torch.testing.assert_close(
        *(torch.autograd.grad(x, weights, allow_unused=True) for x in losses)
    )


def test_a_trainable_change_after_the_output_layer_is_refused_while_it_is_still_zero():
    model, offset = tiny(), torch.zeros(20, requires_grad=True)
    model.register_forward_hook(lambda _, x, out: type(out)(logits=out.logits + offset))
    with pytest.raises(ValueError, match="cannot be fused"):
        causal_lm_loss(model, Shannon(), IDS)


def test_another_utility_gives_the_plain_loss_of_the_logits():
    model = tiny()
    G = semantic_utility(model.get_input_embeddings().weight, rank=4)
    plain = ProperLoss(G)(model(IDS).logits[:, :-1], IDS[:, 1:])
    torch.testing.assert_close(causal_lm_loss(model, G, IDS), plain)


def test_a_plain_loop_of_dpo_raises_the_winners():
    policy, labels = tiny(), IDS.where(torch.arange(6) >= 2, -100)
    log_p = policy(IDS).logits[:, 1:-1].log_softmax(-1).gather(2, IDS[:, 2:, None])
    before = causal_lm_score(policy, IDS, labels=labels).detach()
    torch.testing.assert_close(before, log_p.sum((1, 2)))
    optimiser = torch.optim.Adam(policy.parameters(), 0.01)
    for _ in range(5):
        optimiser.zero_grad()
        dpo_loss(*causal_lm_score(policy, IDS, labels=labels).chunk(2), *before.chunk(2)).backward()
        optimiser.step()
    winners, losers = (causal_lm_score(policy, IDS, labels=labels) - before).chunk(2)
    assert (winners > losers).all()


def test_our_trainer_matches_the_stock_one_under_shannon_and_departs_otherwise(tmp_path):
    def trained(kind):
        arguments = transformers.TrainingArguments(
            tmp_path,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            learning_rate=0.1,
            optim="sgd",
            max_grad_norm=0,
            use_cpu=True,
            save_strategy="no",
            report_to="none",
        )
        rows = [{"input_ids": ids, "labels": ids} for ids in IDS]
        trainer = kind(tiny(), arguments, train_dataset=rows, eval_dataset=rows)
        trainer.train()
        found = trainer.predict(rows)
        return trainer.model.lm_head.weight, found.metrics["test_loss"], found.predictions

    stock, shannon = trained(transformers.Trainer), trained(partial(ProperTrainer, G=Shannon()))
    torch.testing.assert_close(shannon, stock, atol=1e-5, rtol=1e-5)
    G = corpus_utility(IDS, 20)
    fused = trained(partial(ProperTrainer, G=G))
    plain = trained(partial(transformers.Trainer, compute_loss_func=ProperLoss(G)))
    torch.testing.assert_close(fused, plain, atol=1e-5, rtol=1e-5)
    assert (fused[0] - stock[0]).abs().max() > 1e-3


@pytest.mark.parametrize(
    ("family", "kind"),
    [("llama", "CausalLM"), ("bert", "MaskedLM"), ("bert", "TokenClassification")],
)
def test_the_loss_of_a_models_outputs_is_the_models_own(family, kind):
    config = transformers.AutoConfig.for_model(family, **SIZES, **GATED, num_labels=20)
    outputs = getattr(transformers, f"AutoModelFor{kind}").from_config(config)(IDS, labels=IDS)
    torch.testing.assert_close(ProperLoss(Shannon())(outputs, IDS), outputs.loss)


def test_a_load_balancing_term_is_not_dropped_in_silence():
    with pytest.raises(ValueError, match="aux_loss"):
        ProperLoss(Shannon())(tiny("mixtral")(IDS), IDS)


def test_a_model_that_caps_its_logits_is_refused():
    with pytest.raises(ValueError, match="cannot be fused"):
        causal_lm_loss(tiny("gemma2"), Shannon(), IDS)


def test_shifted_labels_and_a_model_without_a_head_are_refused():
    with pytest.raises(ValueError, match="unshifted"):
        causal_lm_loss(tiny(), Shannon(), IDS, labels=IDS[:, 1:])
    with pytest.raises(ValueError, match="get_output_embeddings"):
        causal_lm_loss(tiny().transformer, Shannon(), IDS)


def test_an_output_layer_that_is_padded_beyond_the_tokenizer_is_named():
    with pytest.raises(ValueError, match=r"for 18 tokens.* has 20.*model.config.vocab_size"):
        causal_lm_loss(tiny(), corpus_utility(IDS % 18, 18), IDS % 18)
    assert causal_lm_loss(tiny(), corpus_utility(IDS % 18, 20), IDS % 18).isfinite()


def test_shift_labels_take_the_place_of_labels():
    model, batch = tiny("llama"), {"input_ids": IDS, "labels": IDS, "shift_labels": IDS.flip(0)}
    torch.testing.assert_close(causal_lm_loss(model, Shannon(), **batch), model(**batch).loss)


@pytest.mark.parametrize(("family", "kind"), [("bert", "MaskedLM"), ("t5", "Seq2SeqLM")])
def test_models_that_do_not_predict_the_next_token_are_refused(family, kind):
    config = transformers.AutoConfig.for_model(family, **SIZES)
    with pytest.raises(ValueError, match="must predict each next token"):
        causal_lm_loss(
            getattr(transformers, f"AutoModelFor{kind}").from_config(config), Shannon(), IDS
        )


def test_label_smoothing_is_refused_and_not_ignored(tmp_path):
    arguments = transformers.TrainingArguments(tmp_path, label_smoothing_factor=0.1)
    with pytest.raises(ValueError, match="label_smoothing_factor"):
        ProperTrainer(tiny(), arguments, G=Shannon())
