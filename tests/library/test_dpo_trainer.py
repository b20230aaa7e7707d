"""TRL's own trainer is the referee, on tiny models with random weights."""

from functools import partial

import datasets
import pytest
import torch
import transformers
import trl
from tokenizers.pre_tokenizers import ByteLevel

from calibthesis.language import BetaMixture, causal_lm_score, dpo_loss
from calibthesis.language.dpo import ProperDPOTrainer
from calibthesis.scoring import Shannon

PAIRS = {"prompt": ["a", "bcd", "ef", "g"], "chosen": [" yes"] * 4, "rejected": [" no", " x"] * 2}
TOKENS = [*sorted(ByteLevel.alphabet()), "<|endoftext|>"]


def tiny(family, seed):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "vocab_size": len(TOKENS)}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(family, **sizes, **counts, initializer_range=0.5)
    return transformers.AutoModelForCausalLM.from_config(config)


def trainer(kind, folder, family="llama", **options):
    arguments = trl.DPOConfig(
        str(folder),
        beta=0.3,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=2,
        num_train_epochs=1,
        learning_rate=0.1,
        optim="sgd",
        use_cpu=True,
        bf16=False,
        save_strategy="no",
        report_to="none",
        **options,
    )
    tokenizer = transformers.GPT2Tokenizer({token: i for i, token in enumerate(TOKENS)}, [])
    pairs = datasets.Dataset.from_dict(PAIRS)
    data = {"train_dataset": pairs, "eval_dataset": pairs, "processing_class": tokenizer}
    return kind(tiny(family, 0), tiny(family, 1), arguments, **data)


@pytest.mark.parametrize(
    "options",
    [{}, {"precompute_ref_log_probs": True}, {"family": "mixtral", "router_aux_loss_coef": 0.5}],
    ids=str,
)
def test_the_shannon_case_trains_as_trl_does(options, tmp_path):
    def trained(kind):
        (run := trainer(kind, tmp_path, **options)).train()
        found = run.evaluate()
        names = ("loss", "rewards/margins", "rewards/accuracies")
        return run.model.state_dict(), [found[f"eval_{name}"] for name in names]

    theirs, ours = trained(trl.DPOTrainer), trained(partial(ProperDPOTrainer, G=Shannon()))
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-5)
    assert not ours[0]["lm_head.weight"].equal(
        tiny(options.get("family", "llama"), 0).lm_head.weight
    )


def test_another_utility_gives_its_own_dpo_loss(tmp_path):
    run = trainer(partial(ProperDPOTrainer, G=BetaMixture([2])), tmp_path)
    batch = run.data_collator(list(run.train_dataset))
    ids, mask = batch["input_ids"], batch["attention_mask"]
    labels = ids.where(batch["completion_mask"] == 1, -100)
    policy, reference = (
        causal_lm_score(tiny("llama", seed), ids, labels=labels, attention_mask=mask).chunk(2)
        for seed in (0, 1)
    )
    expected = dpo_loss(*policy, *reference, beta=0.3, G=BetaMixture([2]))
    loss, outputs = run.compute_loss(run.model, batch, return_outputs=True)
    torch.testing.assert_close(loss, expected)
    assert outputs.logits.shape == (*ids.shape, len(TOKENS))


@pytest.mark.parametrize("option", [{"loss_type": "ipo"}, {"ld_alpha": 0.5}], ids=str)
def test_an_option_for_another_loss_is_refused_and_not_ignored(option, tmp_path):
    with pytest.raises(ValueError, match=f"takes no {next(iter(option))}"):
        trainer(partial(ProperDPOTrainer, G=Shannon()), tmp_path, **option)
