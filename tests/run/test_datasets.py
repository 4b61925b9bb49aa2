"""Every run looks at the job's datasets, and the job cannot tell."""

from gpuwhy.analyse import subjects
from support.machines import CPU_PYTHON
from support.runs import same_both_ways, script

JOB = """
    import collections, functools, random, threading, torch
    from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset

    class Plain(Dataset):
        __len__ = lambda self: 4
        __getitem__ = lambda self, index: torch.zeros(2)

    class Touchy(Plain):
        def __getattr__(self, name):
            print("asked for", name)
            raise AttributeError(name)
        def __reduce__(self):
            print("pickled")

    class Told(Plain):
        def set_epoch(self, epoch): pass

    class Assigned(Plain):
        epoch = 0

    class Noisy(Plain):
        def __init__(self):
            self.transforms = {"train": [functools.partial(print, random.Random(0))]}

    class Caching(Plain):
        def __init__(self):
            self.cache = {}
        def __getitem__(self, index):
            return self.cache.setdefault(index, torch.zeros(2))

    class Replay(IterableDataset):
        def __init__(self):
            self.buffer = collections.deque([torch.zeros(2)], maxlen=1)
        def __iter__(self):
            return iter(list(self.buffer))

    class Locked(Plain):
        def __init__(self):
            self.lock = threading.Lock()

    class Remade(Plain): pass

    torch.multiprocessing.set_start_method("spawn")
    model, assigned, replay, held = torch.nn.Linear(2, 2), Assigned(), Replay(), []
    loaders = [
        DataLoader(Plain()),
        DataLoader(Touchy()),
        DataLoader(Subset(Told(), range(2))),
        DataLoader(assigned),
        DataLoader(Noisy()),
        DataLoader(Caching()),
        DataLoader(replay),
        DataLoader(Locked()),
    ]
    for epoch in range(2):
        assigned.epoch = epoch
        for loader in [*loaders, DataLoader(Remade(), collate_fn=lambda rows: rows[0])]:
            for x in loader:
                model(x).sum().backward()
        held.append(replay.buffer[0])
        replay.buffer.append(torch.ones(2))
"""
TRAITS = ("repeats", "unpicklable", "draws", "grows", "changes", "remade")


def test_what_would_make_workers_wrong_is_found(bare):
    run = same_both_ways(bare, CPU_PYTHON, script(bare, JOB))
    job = subjects([bare.folder / run.metrics["record"]])[0].job
    made = job.made_loaders
    assert all(loader.made and all(one in made for one in loader.made) for loader in job.loaders)
    assert {one.dataset: {name for name in TRAITS if getattr(one, name)} for one in made} == {
        "Plain": set(),
        "Touchy": set(),
        "Subset": {"changes"},
        "Assigned": {"changes"},
        "Noisy": {"draws"},
        "Caching": {"grows", "changes"},
        "Replay": {"repeats", "grows", "changes"},
        "Locked": {"unpicklable"},
        "Remade": {"unpicklable", "remade"},
    }
    assert made[0].changes is False
