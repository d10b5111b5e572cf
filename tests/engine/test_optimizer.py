import pytest
import torch

from eigencontour_d2 import get_config
from eigencontour_d2.engine.optimizer import BETAS, MuonAdamW, build_adamw, build_scheduler, orthogonalised


@pytest.mark.parametrize("shape", [(32, 100), (100, 32)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_the_values(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    values = left.T @ orthogonalised(left * torch.logspace(-1, 0.5, 32) @ right).float() @ right.T
    assert 0.6 < values.diag().min() < values.diag().max() < 1.25
    assert (values - values.diag().diag()).abs().max() < 0.1


@pytest.mark.parametrize("rank", [1, 5, 64])
@pytest.mark.parametrize("width", [80, 576])
def test_orthogonalising_applies_muons_polynomial_to_the_singular_values(monkeypatch, width, rank):
    monkeypatch.setattr("eigencontour_d2.engine.optimizer.cpu_has_bfloat16", lambda: False)
    torch.manual_seed(0)
    matrix = torch.randn(64, rank) @ torch.randn(rank, width)
    left, values, right = torch.linalg.svd(matrix.double() / matrix.norm(), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    expected = left * values @ right
    assert (orthogonalised(matrix) - expected).norm() < 0.002 * expected.norm()


def test_groups_without_muon_step_as_torchs_adamw():
    ours, theirs = (torch.ones(40, 40, requires_grad=True) for _ in range(2))
    optimizers = MuonAdamW([{"params": [ours]}]), torch.optim.AdamW([theirs], betas=BETAS)
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(40, 40)
        for optimizer in optimizers:
            optimizer.step()
    assert torch.allclose(ours, theirs)


def test_a_muon_step_goes_downhill_by_the_stated_size_and_skips_overflows():
    torch.manual_seed(0)
    weight = torch.zeros(32, 8, 3, 3).to(memory_format=torch.channels_last).requires_grad_()
    optimizer = MuonAdamW([{"params": [weight], "lr": 0.1, "muon": 0.3}])
    scaler, slope = torch.amp.GradScaler("cpu"), torch.randn(weight.shape)
    for factor in (float("inf"), 1.0):
        optimizer.zero_grad()
        scaler.scale((weight * slope * factor).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert weight.square().mean().sqrt().item() == pytest.approx(0.03, rel=0.25)
    assert torch.cosine_similarity(weight.flatten(), -slope.flatten(), dim=0) > 0.85


def test_only_hidden_matrices_take_muon_steps():
    model = torch.nn.Sequential(*(torch.nn.Linear(*sides) for sides in ((3, 64), (64, 64), (64, 1))))
    groups = build_adamw(get_config(), model).param_groups
    assert [tuple(weight.shape) for group in groups if group["muon"] for weight in group["params"]] == [
        (64, 64)
    ]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, [1, 1, 5 / 7, 1 / 7]),
        ({"SOLVER.DECAY_SHARE": 0.0}, [0.9755, 0.7939, 0.5, 0.0245]),
        ({"SOLVER.LR_SCHEDULER_NAME": "WarmupMultiStepLR", "SOLVER.STEPS": (40,)}, [1, 1, 0.1, 0.1]),
    ],
)
def test_the_rate_follows_the_chosen_schedule(keys, expected):
    cfg = get_config("default", {"SOLVER.MAX_ITER": 100, "SOLVER.WARMUP_ITERS": 5} | keys)
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    scheduler, rates = build_scheduler(cfg, optimizer), []
    for _ in range(100):
        rates += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    assert [rates[step] for step in (0, 10, 30, 50, 90)] == pytest.approx([0.05, *expected], abs=1e-3)
