import numpy as np
import pytest
import torch

import polytoken as pt
from polytoken.datasets.examples import Example
from polytoken.datasets.targets import Target
from polytoken.layers.linear import Linear
from polytoken.training.loop import Job, train
from polytoken.training.objectives import NextToken, Supervised
from polytoken.training.schedule import Schedule
from polytoken.training.stepping import Stepper

VALUE, CLASS = Target("value", None), Target("class", ["a", "b"])
OUTPUTS = {"value": 1, "class": 2}


def alkanes(count=8):
    return [Example([pt.tokenize("molecule", "C" * n)], np.array([n / 4, n > 4])) for n in range(1, count + 1)]


def loss_of(model, objective, examples):
    return objective.loss(model, model(pt.pack([example.sets for example in examples])), examples)


@pytest.mark.parametrize("precision", ["float32", "bf16", "fp16", "fp8"])
def test_every_precision_learns_and_leaves_a_plain_float32_model(precision):
    if precision == "fp8":
        pytest.importorskip("torchao")
    torch.manual_seed(0)
    model, objective = (
        pt.create_model("tiny", ["molecule"], outputs=OUTPUTS, depth=1, width=32),
        Supervised([VALUE, CLASS]),
    )
    train(
        model, [Job(objective=objective, train=alkanes())], Schedule(steps=60, learning_rate=0.02, precision=precision)
    )
    assert objective.score(model, alkanes())["class"]["accuracy"] == 1
    assert type(model.backbone.blocks[0].attention.qkv) is Linear
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}


def test_blank_targets_give_finite_gradients_even_when_all_are_blank(scrambled):
    model, objective = scrambled("molecule", outputs=OUTPUTS), Supervised([VALUE, CLASS])
    first, second = alkanes(2)
    examples = [Example(first.sets, np.array([1.0, np.nan])), Example(second.sets, np.full(2, np.nan))]
    loss = loss_of(model, objective, examples)
    torch.testing.assert_close(loss, loss_of(model, objective, examples[:1]))
    loss.backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.grad is not None)


def test_a_perfect_prediction_has_no_loss(scrambled):
    model, examples = scrambled("molecule", outputs=OUTPUTS), alkanes()
    answers = model(pt.pack([example.sets for example in examples])).answers["value"].detach().numpy()
    perfect = [Example(example.sets, answer) for example, answer in zip(examples, answers, strict=True)]
    assert loss_of(model, Supervised([VALUE]), perfect) < 1e-10


def test_the_next_token_loss_weighs_every_token_alike(scrambled):
    model, objective = scrambled("text", causal=True), NextToken("text", np.ones(99))
    short, long = (Example([pt.TokenSet(domain="text", ids=range(n), positions=range(n))]) for n in (2, 10))
    apart = (loss_of(model, objective, [short]) + 9 * loss_of(model, objective, [long])) / 10
    torch.testing.assert_close(loss_of(model, objective, [short, long]), apart)
    with pytest.raises(ValueError, match="causal"):
        loss_of(scrambled("text"), objective, [short])


def test_an_absent_domains_weights_do_not_move(scrambled):
    model, objective = scrambled("code", "molecule", outputs=OUTPUTS), Supervised([VALUE, CLASS])
    stepper = Stepper(model, Schedule(), steps=10, batch_tokens=100)
    stepper.step([objective], [[Example([pt.tokenize("code", "x = 1")], np.ones(2))]])
    weights = [model.encoders[0].table, model.relation_bias[0], model.relation_bias[1]]
    before = [weight.clone() for weight in weights]
    stepper.step([objective], [alkanes()])
    assert [torch.equal(*pair) for pair in zip(before, weights, strict=True)] == [True, True, False]


def test_the_weights_that_validated_best_are_kept(scrambled):
    model, objective = scrambled("molecule", outputs=OUTPUTS), Supervised([VALUE])
    examples = [Example(example.sets, example.values[:1]) for example in alkanes()]
    contrary = [Example(example.sets, -example.values) for example in examples]
    record = train(model, [Job(objective=objective, train=examples, valid=contrary)], Schedule(steps=20))
    errors = [check["valid"]["value"]["rmse"] for check in record["history"]]
    assert objective.score(model, contrary)["value"]["rmse"] == pytest.approx(min(errors))
    assert record["kept_step"] < 20


def test_a_loss_that_is_not_finite_stops_with_its_step(scrambled):
    examples = [Example(alkanes(1)[0].sets, np.array([1e30]))]
    with pytest.raises(ValueError, match="not finite at step 1"):
        train(
            scrambled("molecule", outputs=OUTPUTS),
            [Job(objective=Supervised([VALUE]), train=examples)],
            Schedule(steps=20),
        )


def test_the_budget_never_buys_less_than_one_epoch():
    schedule = Schedule(token_budget=1000, most_epochs=5, batch_size=10)
    assert [schedule.count_steps(100, tokens) for tokens in (100, 500, 10_000)] == [50, 20, 10]


@pytest.mark.gpu
@pytest.mark.parametrize("compile", [False, True])
def test_a_mixed_batch_trains_in_bf16_on_a_gpu(samples, compile):
    torch.manual_seed(0)
    examples = [Example([pt.tokenize(d, x)], np.array([i % 2])) for d, xs in samples.items() for i, x in enumerate(xs)]
    model, objective = pt.create_model("tiny", outputs=OUTPUTS).cuda(), Supervised([CLASS])
    train(model, [Job(objective=objective, train=examples)], Schedule(steps=100, precision="bf16", compile=compile))
    assert objective.score(model, examples)["class"]["accuracy"] == 1


def test_averaging_keeps_a_running_mean_of_the_weights(scrambled):
    model = scrambled("molecule", outputs=OUTPUTS)
    stepper, seen = Stepper(model, Schedule(averaging=0.5, learning_rate=0.1), steps=8, batch_tokens=100), []
    for _ in range(5):
        stepper.step([Supervised([VALUE, CLASS])], [alkanes()])
        seen.append(model.head("value").weight.detach().clone())
    torch.testing.assert_close(stepper.kept.head("value").weight, 0.75 * sum(seen[:4]) / 4 + 0.25 * seen[4])
