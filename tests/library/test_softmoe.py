import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from calibthesis.softmoe import (
    SoftMoE,
    VisionTransformer,
    _experts,
    _layer,
    drop_tokens,
    keep_mass,
    keep_random,
    keep_top,
    patchify,
    pruned,
)


@pytest.fixture(autouse=True)
def _skip_pruned_experts_however_small(monkeypatch):
    monkeypatch.setattr(_layer, "LEAST_WORK", 0)


def normal(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def make(experts=5, slots=2, normalize=True):
    return SoftMoE(6, experts, slots, 7, normalize, random_state=0).double()


def expert(layer, j, v):
    bank, j = divmod(j, layer.experts.per_bank)
    e = layer.experts.banks[bank]
    hidden = torch.nn.functional.gelu(v @ e.weight_in[j] + e.bias_in[j, 0])
    return hidden @ e.weight_out[j] + e.bias_out[j, 0]


def by_definition(layer, X, k=None):
    """Eq. 3.1 and Definition 1 for one sequence, an entry at a time. Returns the output and Ỹ."""

    def unit(v):
        return v / (v @ v + 1e-6).sqrt()

    def logit(x, phi):
        return layer.scale * unit(x) @ unit(phi) if layer.normalize else x @ phi

    E = torch.stack([torch.stack([logit(x, phi).exp() for phi in layer.phi.T]) for x in X])
    D, C = E / E.sum(0), E / E.sum(1, keepdim=True)
    p = layer.slots_per_expert
    Y = [
        expert(layer, j // p, sum(d * x for d, x in zip(D[:, j], X, strict=True)))
        for j in range(E.shape[1])
    ]
    kept = sorted(range(layer.num_experts), key=lambda j: -C[:, j * p : (j + 1) * p].sum())[:k]
    rows = [sum(c[j] * y for j, y in enumerate(Y) if j // p in kept) for c in C]
    return torch.stack(rows), torch.stack(Y)


def flops(call):
    with FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops()


@pytest.mark.parametrize("k", [None, 1, 3])
@pytest.mark.parametrize(("slots", "normalize"), [(1, False), (2, False), (1, True), (3, True)])
@pytest.mark.parametrize(("per_bank", "least_work"), [(2, 0), (20, 0), (20, 1e9)])
def test_values_and_gradients_are_those_of_the_definition(
    per_bank, least_work, slots, normalize, k, monkeypatch
):
    monkeypatch.setattr(_experts, "MAX_BANK_WEIGHTS", per_bank * 6 * 7)
    monkeypatch.setattr(_layer, "LEAST_WORK", least_work)
    layer, x = make(5, slots, normalize), normal(3, 4, 6).requires_grad_()
    ours, plain = layer(x, top_k=k), torch.stack([by_definition(layer, X, k)[0] for X in x])
    assert_close(ours, plain)
    wanted, direction = [x, *layer.parameters()], normal(3, 4, 6, seed=1)
    assert_close(
        *(torch.autograd.grad(y, wanted, direction, materialize_grads=True) for y in (ours, plain))
    )


@given(st.integers(1, 9), st.integers(1, 6), st.integers(1, 3), st.booleans())
def test_the_laws_hold_at_any_size(tokens, experts, slots, normalize):
    layer, x = make(experts, slots, normalize), normal(2, tokens, 6)
    dispatch, combine = layer.route(x)
    assert dispatch.shape == combine.shape == (2, tokens, experts * slots)
    assert_close(dispatch.sum(1), x.new_ones(2, experts * slots))
    assert_close(combine.sum(2), x.new_ones(2, tokens))
    assert_close(layer.shares(x) * tokens, combine.view(2, tokens, experts, slots).sum((1, 3)))
    assert_close(layer.shares(x, of="tokens"), dispatch.mean(2))
    order = np.random.default_rng(0).permutation(tokens)
    for k in (None, 1):
        assert_close(layer(x[:, order], top_k=k), layer(x, top_k=k)[:, order])
    assert torch.equal(layer(x, top_k=experts), layer(x))


def test_a_single_slot_gives_every_token_the_same_output():
    output = make(1, 1)(normal(2, 4, 6))
    assert_close(output, output[:, :1].expand_as(output))


def test_pruning_moves_a_token_by_at_most_the_weight_dropped():
    layer, x = make(8, 1, False), normal(1, 5, 6)
    dropped = 1 - (layer.route(x)[1] * keep_top(3)(layer.shares(x))).sum(2)
    longest = by_definition(layer, x[0])[1].norm(dim=1).max()
    moved = (layer(x, top_k=3) - layer(x)).norm(dim=2)
    assert (moved > 0).all()
    assert (moved <= dropped * longest).all()


@pytest.mark.parametrize("select", [None, keep_top(2), keep_mass(0.6)])
@pytest.mark.parametrize("normalize", [False, True])
def test_padding_is_as_if_absent_whatever_it_holds(select, normalize):
    layer, x = make(normalize=normalize), normal(3, 4, 6)
    mask = torch.tensor([[1, 0, 1, 1], [1, 1, 1, 1], [0, 0, 0, 0]]).bool()
    x = x.masked_fill(~mask[..., None], torch.nan).requires_grad_()
    output = layer(x, mask, select=select)
    for row in (0, 1):
        assert_close(output[row, mask[row]], layer(x[row, mask[row]][None], select=select)[0])
    for values in (output, *layer.route(x, mask), layer.shares(x, mask, of="tokens")):
        assert (values[~mask] == 0).all()
    output.sum().backward()
    assert all(p.grad.isfinite().all() for p in (x, *layer.parameters()))
    assert (x.grad[~mask] == 0).all()


@pytest.mark.parametrize("shape", [(0, 4, 6), (2, 0, 6)])
@pytest.mark.parametrize("k", [None, 2])
def test_empty_batches_and_sequences_pass_through(shape, k):
    assert make()(normal(*shape), top_k=k).shape == shape


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("select", [None, keep_mass(0.7), keep_top(0)])
def test_autocast_and_half_precision_agree_with_single(dtype, select):
    layer, x = make().float(), 300 * normal(3, 4, 6).float()
    mask = torch.arange(4) < torch.tensor([[4], [2], [0]])
    expected = layer(x, mask, select=select)
    with torch.autocast("cpu", dtype):
        mixed = layer(x, mask, select=select)
    mixed.float().mean().backward()
    assert layer.phi.grad.isfinite().all()
    for output in (mixed, layer.to(dtype)(x.to(dtype), mask, select=select)):
        assert output.dtype == dtype
        assert (output.float() - expected).norm() <= 0.03 * expected.norm()


@pytest.mark.parametrize("temperature", [1, 0.1])
def test_top_k_compiles_whole_and_runs_on_meta(temperature):
    layer, x, mask = make(), normal(3, 4, 6), normal(3, 4) > -1
    layer.temperatures.fill_(temperature)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert_close(compiled(x, mask, top_k=2), layer(x, mask, top_k=2))
    assert layer.to("meta")(x.to("meta"), top_k=2).shape == x.shape


@pytest.mark.parametrize("per_bank", [3, 20])
def test_uneven_loads_are_padded_little_and_change_nothing(per_bank, monkeypatch):
    monkeypatch.setattr(_experts, "MAX_BANK_WEIGHTS", per_bank * 6 * 7)
    layer, x = make(12, 2), normal(200, 4, 6)
    keep = normal(200, 12, seed=1) > torch.tensor([-9, 2, 2] * 4).masked_fill(
        torch.arange(12) > 3, 2
    )

    def run():
        output = layer(x, select=lambda _: keep)
        return output, torch.autograd.grad(
            output.sum(), [*layer.parameters()], materialize_grads=True
        )

    skipped, work = run(), flops(run)
    monkeypatch.setattr(_layer, "LEAST_WORK", 1e12)
    assert_close(skipped, run())
    assert work < 0.5 * flops(run)


def test_pruning_makes_as_many_products_as_the_full_layer():
    def products(k):
        with torch.profiler.profile() as profile:
            make(64, 1)(normal(50, 4, 6), top_k=k)
        return sum(event.name.endswith("mm") for event in profile.events())

    assert products(16) == products(None)


def test_pruned_experts_are_not_run(monkeypatch):
    monkeypatch.setattr(_experts, "MAX_BANK_WEIGHTS", 1)  # so that nothing is padded
    layer, x = make(8, 1, False), normal(10, 4, 6)
    router, per_expert = 2 * 10 * 4 * 6 * 8, 2 * 10 * (2 * 4 * 6 + 2 * 6 * 7)
    for k in (2, 8):
        assert flops(lambda k=k: layer(x, top_k=k)) == router + k * per_expert
    unused = ~keep_top(2)(layer.shares(x[:1]))[0]
    for j in unused.nonzero():
        layer.experts.banks[j].weight_in.data.fill_(torch.nan)
    assert layer(x[:1], top_k=2).isfinite().all()


@given(st.lists(st.floats(0.01, 1), min_size=1, max_size=8), st.floats(0.01, 0.99))
def test_the_mass_rule_keeps_just_enough(weights, mass):
    shares = torch.tensor([weights], dtype=torch.float64) / sum(weights)
    keep = keep_mass(mass)(shares)
    assert shares[keep].sum() - shares[keep].min() - 1e-12 < mass <= shares[keep].sum() + 1e-12
    assert (shares[~keep] <= shares[keep].min()).all()
    assert keep_mass(1)(shares).all()


def test_the_random_rule_ignores_the_shares_and_follows_its_seed():
    shares = torch.tensor([0.97, 0.01, 0.01, 0.01]).expand(4000, 4)
    keep = keep_random(1)(shares)
    assert keep.float().mean(0).tolist() == pytest.approx([0.25] * 4, abs=0.03)
    assert torch.equal(keep, keep_random(1)(shares))


def test_a_seed_fixes_the_weights_and_spares_global_state():
    state = torch.get_rng_state()
    assert_close(transformer().state_dict(), transformer().state_dict())
    assert torch.equal(state, torch.get_rng_state())
    assert not torch.equal(SoftMoE(3, 2).phi, SoftMoE(3, 2).phi)


def test_temperatures_travel_with_the_layer():
    layer, other, x = make(), make(), normal(2, 4, 6)
    layer.temperatures.fill_(3)
    other.load_state_dict(layer.state_dict())
    for twin in (other, pickle.loads(pickle.dumps(layer))):
        assert_close(twin.shares(x), layer.shares(x))
    assert not torch.allclose(make().shares(x), layer.shares(x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: SoftMoE(6, 0), "num_experts must be an integer"),
        (lambda x: make()(x[0]), r"shape \(batch, tokens, 6\)"),
        (lambda x: make()(x.long()), "floating-point"),
        (lambda x: make()(x.numpy()), "ndarray"),
        (lambda x: make()(x, torch.ones(2, 4)), "mask must be a Boolean"),
        (lambda x: make()(x, torch.ones(4, 2).bool()), r"mask .* shape \(2, 4\)"),
        (lambda x: make()(x, top_k=0), "top_k"),
        (lambda x: make()(x, top_k=6), "there are 5 experts"),
        (lambda x: make()(x, top_k=1, select=keep_top(1)), "not both"),
        (lambda x: make()(x, select=lambda shares: shares), "select returns"),
        (lambda x: make().shares(x, of="slots"), "of must be one of"),
        (lambda x: keep_mass(1.5), "mass"),
        (lambda x: patchify(x[None], 4), "multiples of 4"),
        (lambda x: VisionTransformer(28, 5, 10), "must divide image_size"),
        (lambda x: VisionTransformer(28, 7, 10, heads=5), "must divide dim"),
        (lambda x: transformer()(x), r"shape \(batch, 2, 6, 6\)"),
        (lambda x: transformer(None)(normal(1, 2, 6, 6), top_k=1), "no router"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(normal(2, 4, 6))


def transformer(experts=4):
    settings = {"channels": 2, "dim": 8, "heads": 2, "random_state": 0}
    return VisionTransformer(6, 2, 3, num_experts=experts, **settings).double()


def test_patches_are_those_of_unfold():
    images = normal(2, 3, 4, 6)
    assert torch.equal(patchify(images, 2), torch.nn.functional.unfold(images, 2, stride=2).mT)


def test_a_dense_block_is_torchs_encoder_layer():
    block, x = transformer(None).blocks[0], normal(2, 9, 8)
    theirs = torch.nn.TransformerEncoderLayer(
        8, 2, 32, 0, "gelu", batch_first=True, norm_first=True
    ).double()
    theirs.self_attn.in_proj_weight, theirs.self_attn.in_proj_bias = block.project_in.parameters()
    theirs.self_attn.out_proj = block.project_out
    theirs.linear1, _, theirs.linear2 = block.feed_forward
    assert_close(block(x, None, None, None)[0], theirs(x))


def test_dropping_tokens_equals_masking_them():
    layer, x = make(), normal(3, 5, 6)
    keep = keep_mass(0.5)(normal(3, 5, seed=3).mul(2).softmax(1))
    short, mask = drop_tokens(x, keep)
    assert short.shape[1] == keep.sum(1).max() < 5
    assert_close(layer(short, mask)[mask], layer(x, keep)[keep])


def test_a_pruned_transformer_works_less_and_treats_each_picture_alone():
    model, images = transformer(), normal(6, 2, 6, 6)

    def uneven(shares):
        return shares > shares.mean(1, keepdim=True)

    alone = torch.cat([model(image[None], top_k=2, tokens=uneven) for image in images])
    assert_close(model(images, top_k=2, tokens=uneven), alone)
    assert_close(model(images, tokens=keep_top(9)), model(images))
    assert flops(lambda: model(images, tokens=keep_top(2))) < 0.9 * flops(lambda: model(images))


def test_pruned_undoes_itself_after_an_error():
    model, images = transformer(), normal(2, 2, 6, 6)
    full, two = model(images), model(images, top_k=2)
    with pruned(model, keep_top(2)):
        assert torch.equal(model(images), two)
    with pytest.raises(ValueError, match="images"), pruned(model, keep_top(2)):
        model(images[0])
    assert torch.equal(model(images), full)


def everything(model, images):
    with pruned(model, keep_random(2)):
        at_random = model(images)
    return model(images), model(images, top_k=2, tokens=keep_mass(0.55)), at_random


def test_no_tensor_is_made_on_the_default_device():
    model, images = transformer(), normal(4, 2, 6, 6)
    with torch.device("meta"):
        outputs = everything(model, images)
    assert_close(outputs, everything(model, images))
