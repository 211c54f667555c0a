import numpy as np
import pytest

import tf_databuf as tdb

torch = pytest.importorskip("torch")
schedules = torch.optim.lr_scheduler

OPTIMIZERS = [
    name
    for name in torch.optim.__all__
    if isinstance(getattr(torch.optim, name), type) and name not in ("Optimizer", "SparseAdam")
]
SCHEDULERS = {
    "cosine": lambda each: schedules.CosineAnnealingWarmRestarts(each, 3),
    "cyclic": lambda each: schedules.CyclicLR(each, 0.01, 0.1, step_size_up=2),
    "lambda": lambda each: schedules.LambdaLR(each, lambda step: 0.9**step),
    "one cycle": lambda each: schedules.OneCycleLR(each, 0.1, total_steps=9),
    "plateau": lambda each: schedules.ReduceLROnPlateau(each, patience=0),
    "sequence": lambda each: schedules.SequentialLR(
        each, [schedules.LinearLR(each), schedules.MultiStepLR(each, [2, 2, 3])], [2]
    ),
}


def bits(nest):
    if isinstance(nest, torch.Tensor):
        flat = nest.detach().resolve_conj().contiguous().reshape(-1)
        return (
            type(nest),
            nest.dtype,
            nest.shape,
            nest.requires_grad,
            flat.view(torch.uint8).tolist(),
        )
    if isinstance(nest, dict):
        items = {key: bits(value) for key, value in nest.items()}
        return type(nest), items, getattr(nest, "_metadata", None)
    return (type(nest), list(map(bits, nest))) if isinstance(nest, list | tuple) else nest


def network(width=4):
    layers = [torch.nn.Linear(3, width), torch.nn.BatchNorm1d(width), torch.nn.Dropout(0.3)]
    return torch.nn.Sequential(*layers, torch.nn.Linear(width, 1))


def train(folder, steps, seed, optimizer="AdamW", scheduler="cosine", dtype=torch.float32):
    """Goes on from the folder's checkpoint, which has to undo the other seed."""
    torch.manual_seed(seed)
    model = network().to(dtype)
    weights = [each for each in model.parameters() if each.ndim == 2 or optimizer != "Muon"]
    optimizer = getattr(torch.optim, optimizer)(weights, lr=0.01)
    schedule = SCHEDULERS[scheduler](optimizer)
    rows = np.random.default_rng(0).normal(size=(80, 3)).astype(np.float32)
    batches = iter(tdb.DataLoader(rows, 8, shuffle=True).batches())
    objects = {"model": model, "optimizer": optimizer, "schedule": schedule, "batches": batches}
    checkpointer = tdb.Checkpointer(folder, random=torch.default_generator, **objects)
    for step in range(checkpointer.load() + 1, steps):
        x = torch.from_numpy(next(batches)).to(dtype)

        def loss(x=x):
            optimizer.zero_grad()
            value = (model(x) - x[:, :1]).square().mean()
            value.backward()
            return value

        value = optimizer.step(loss).item()
        schedule.step(*[value] * (scheduler == "plateau"))
        checkpointer.save(step, blocking=step % 2 > 0)
    return bits({name: each.state_dict() for name, each in objects.items()})


@pytest.mark.parametrize(
    "options",
    [
        *({"optimizer": name} for name in OPTIMIZERS),
        *({"scheduler": name} for name in SCHEDULERS),
        {"dtype": torch.bfloat16},
    ],
    ids=lambda options: str(*options.values()),
)
def test_fresh_objects_go_on_bit_for_bit(tmp_path, options):
    train(tmp_path / "stopped", 3, seed=0, **options)
    resumed = train(tmp_path / "stopped", 6, seed=1, **options)
    assert resumed == train(tmp_path / "unbroken", 6, seed=0, **options)


def test_every_kind_of_tensor_comes_back_in_a_state(tmp_path):
    def make(seed):
        noise = torch.from_numpy(np.random.default_rng(seed).integers(256, size=48, dtype=np.uint8))
        dtypes = (torch.bfloat16, torch.float8_e5m2, torch.float64, torch.complex64, torch.int16)
        grid = torch.arange(6.0).reshape(2, 3) * seed
        return {
            "bits": [noise.view(dtype) for dtype in dtypes],
            "views": [grid.T, grid[:, 1], grid[0, 1], grid[:0], (grid * 1j).conj(), grid > 2],
            "learnt": [torch.nn.Parameter(grid), grid.clone().requires_grad_()],
        }

    tdb.Checkpointer(tmp_path).save(1, state=make(1))
    assert bits(tdb.Checkpointer(tmp_path).restore(make(2))[1]) == bits(make(1))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: network(width=5), "size mismatch"),
        (lambda: network()[:2], "Unexpected key"),
        (lambda: network().bfloat16(), r"\['0.weight'\] was saved as float32"),
    ],
)
def test_another_model_is_refused_and_all_stay_as_they_were(tmp_path, make, message):
    train(tmp_path, 2, seed=0)
    model, optimizer = make(), torch.optim.AdamW(network().parameters())
    before = bits([model.state_dict(), optimizer.state_dict(), torch.get_rng_state()])
    objects = {"random": torch.default_generator, "model": model, "optimizer": optimizer}
    with pytest.raises(ValueError, match=f"(?s)is of other objects.*{message}"):
        tdb.Checkpointer(tmp_path, **objects).load()
    assert bits([model.state_dict(), optimizer.state_dict(), torch.get_rng_state()]) == before


@pytest.mark.parametrize(
    "make", [lambda: torch.eye(2).to_sparse(), lambda: torch.ones(1, device="meta")]
)
def test_a_tensor_that_is_more_or_less_than_its_values_is_refused(tmp_path, make):
    with pytest.raises(TypeError, match=r"cannot save state\[0\], which is a (sparse|meta)"):
        tdb.Checkpointer(tmp_path).save(1, state=[make()])


def test_a_loader_seeds_the_global_generator_for_each_sample_and_puts_it_back():
    class Noisy:
        def __len__(self):
            return 6

        def __getitem__(self, index):
            return torch.rand(2)

    def read(batch_size):
        loader = tdb.DataLoader(Noisy(), batch_size)
        return np.concatenate([*loader.batches(), *loader.batches()]).tolist()

    before = torch.get_rng_state()
    first = read(2)
    assert torch.get_rng_state().equal(before)
    torch.rand(1)
    assert read(3) == first and len(set(map(tuple, first))) == 12
