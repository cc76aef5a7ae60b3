import pytest
import torch
from torch import nn

from hod_edge import HodError
from hod_edge.training import loop
from hod_edge.training.checkpoint import Checkpoint
from hod_edge.training.loop import Recipe, seeded, train

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Regression(nn.Module):
    def __init__(self):
        super().__init__()
        with seeded(0):
            self.first, self.second = nn.Linear(3, 8), nn.Linear(8, 1)

    def forward(self, inputs):
        return (self.second(self.first(inputs))[:, 0] - inputs.sum(1)).square().mean()


def draw(_):
    return (torch.randn(16, 3),)


def test_the_rate_warms_up_and_then_follows_a_cosine():
    recipe = Recipe(steps=104, warmup=4)
    shares = [recipe.schedule(step) for step in (0, 3, 4, 54, 103)]
    assert shares == pytest.approx([0.25, 1, 1, 0.5, 0], abs=1e-3)


@pytest.mark.parametrize("optimiser", ["adamw", "sgd"])
@pytest.mark.parametrize("mixed", [False, True])
def test_learns_alike_every_time_and_leaves_the_callers_generator(optimiser, mixed):
    recipe, before = Recipe(100, optimiser, 0.02, mixed_precision=mixed), torch.get_rng_state()
    losses = train(Regression(), draw, recipe)
    assert losses[-1] < losses[0] / 100
    assert losses == train(Regression(), draw, recipe)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("optimiser", ["adamw", "sgd"])
def test_rates_kept_in_a_tensor_train_as_floats_do(optimiser, monkeypatch):
    recipe, setter = Recipe(30, optimiser, 0.02, warmup=5), loop._rate_setter
    options = {"learning_rate_scales": {"first.": 0.1}}
    expected = train(Regression(), draw, recipe, **options)
    monkeypatch.setattr(loop, "_rate_setter", lambda *some: setter(*some[:2], torch.device("cpu")))
    assert train(Regression(), draw, recipe, **options) == pytest.approx(expected, rel=1e-3)


class Doubling(Regression):
    changes_at = (10,)

    def forward(self, inputs, step):
        return super().forward(inputs) * (1 if step < 10 else 2)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
@pytest.mark.parametrize("optimiser", ["adamw", "sgd"])
def test_a_cuda_graph_learns_what_plain_steps_do(device, optimiser):
    def losses(cuda_graph):
        def draw_there(step):
            return torch.randn(16, 3, device=device), step

        recipe = Recipe(30, optimiser, 0.01, warmup=5)
        return train(Doubling().to(device), draw_there, recipe, cuda_graph=cuda_graph)

    assert losses(True) == pytest.approx(losses(False), rel=1e-3)


def test_rates_are_scaled_by_name():
    model, untrained = Regression(), Regression()
    train(model, draw, Recipe(1, learning_rate=0.01), learning_rate_scales={"first.": 0.1})
    # Adam's first step is as long as its rate.
    assert (model.first.bias - untrained.first.bias).abs().max().item() == pytest.approx(1e-3, 0.01)
    assert (model.second.bias - untrained.second.bias).abs().item() == pytest.approx(1e-2, 0.01)


def test_adamw_does_not_decay_biases():
    plain, decayed = Regression(), Regression()
    train(plain, draw, Recipe(1))
    train(decayed, draw, Recipe(1, decay=100))
    assert torch.equal(plain.first.bias, decayed.first.bias)
    assert decayed.first.weight.norm() < 0.95 * plain.first.weight.norm()


def test_an_interrupted_run_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SAVE_EVERY", -1)
    recipe, checkpoint, drawn = (
        Recipe(120, learning_rate=0.01),
        Checkpoint(tmp_path / "new/run.pt"),
        [],
    )

    def draw_until_interrupted(step):
        drawn.append(step)
        if len(drawn) == 70:
            raise KeyboardInterrupt
        return draw(step)

    with pytest.raises(KeyboardInterrupt):
        train(Regression(), draw_until_interrupted, recipe, checkpoint=checkpoint)
    resumed = train(Regression(), draw_until_interrupted, recipe, checkpoint=checkpoint)
    assert drawn[70] == 50
    assert resumed == train(Regression(), draw, recipe)


def test_another_runs_checkpoint_is_refused_and_kept(tmp_path):
    path = tmp_path / "run.pt"
    train(Regression(), draw, Recipe(2), checkpoint=Checkpoint(path, "cats"))
    saved = path.read_bytes()
    for recipe, run in ((Recipe(3), "cats"), (Recipe(2), "dogs")):
        with pytest.raises(HodError, match="other images or settings"):
            train(Regression(), draw, recipe, checkpoint=Checkpoint(path, run))
    assert path.read_bytes() == saved


@pytest.mark.parametrize("content", [b"", b"my notes", b"hello", b"PK\x03\x04cut short"])
def test_a_file_that_is_no_checkpoint_is_refused(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(HodError, match="Cannot use"):
        train(Regression(), draw, Recipe(2), checkpoint=Checkpoint(tmp_path / "file"))


def test_no_progress_bar_is_drawn_into_a_log(capsys):
    train(Regression(), draw, Recipe(2), progress="Training")
    assert capsys.readouterr().err == ""


def test_divergence_is_an_error():
    with pytest.raises(HodError, match="diverged by step 50"):
        train(Regression(), draw, Recipe(1000, "sgd", learning_rate=100))
