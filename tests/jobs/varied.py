"""Small programs on torch's less common paths. Each prints what it can observe, which gpuwhy must not change.

They run one after another in one process, so each also meets the probe in whatever state the others left it.
"""

import contextlib
import copy
import functools
import gc
import inspect
import io
import pickle
import random
import signal
import sys
import time
import traceback
import warnings
import weakref

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PROGRAMS = []
program = lambda function: PROGRAMS.append(function) or function  # noqa: E731


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1)).to(DEVICE)


def batch():
    return torch.linspace(0, 1, 12).reshape(3, 4).to(DEVICE)


def in_each_step(observe, steps=12):
    """The probe does other things in some steps than in others."""
    model, seen = network(), []
    for _ in range(steps):
        model(batch()).sum().backward()
        seen.append(observe(model))
    return sorted(set(map(repr, seen)))


@program
def pickled_methods():
    import cloudpickle

    def observe(model):
        methods = (torch.Tensor.cpu, torch.Tensor.item, torch.autograd.backward, torch.cuda.synchronize)
        again = [pickle.loads(pickle.dumps(method)).__name__ for method in (*methods, DataLoader.__init__)]
        return again, cloudpickle.loads(cloudpickle.dumps(model.__call__))(batch()).shape

    return in_each_step(observe)


@program
def dill_checkpoint():
    import dill

    model = network().cpu()
    optimizer, stored = torch.optim.Adam(model.parameters()), io.BytesIO()
    torch.save(model, stored, pickle_module=dill)
    return b"gpuwhy" in stored.getvalue() + dill.dumps(optimizer, recurse=True)


@program
def options_filtered_by_signature():
    functions = (DataLoader.__init__, torch.optim.Optimizer.__init__, torch.autograd.grad, torch.autograd.backward)
    plain = [(one.__code__.co_varnames[: one.__code__.co_argcount], one.__defaults__) for one in functions]
    more = (*functions, DataLoader, nn.Module.__call__, torch.cuda.set_stream, torch.cuda.CUDAGraph.replay)
    return plain, [(inspect.getfullargspec(one).args, inspect.isfunction(one), one.__name__) for one in more]


@program
def loader_subclass_and_wrapped_constructor():
    class Mine(DataLoader):
        @functools.wraps(DataLoader.__init__)
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)

    loader = copy.deepcopy(Mine(TensorDataset(torch.arange(6)), batch_size=4))
    return list(inspect.signature(Mine).parameters)[:3], [rows.tolist() for (rows,) in loader]


class Forces(nn.Module):
    def __init__(self):
        super().__init__()
        self.energy = nn.Linear(4, 1)

    def forward(self, x):
        torch.autograd.backward([self.energy(x).sum()])
        return torch.autograd.grad([self.energy(x).sum()], [x])[0]


@program
def scripted_gradients():
    return torch.jit.script(Forces())(torch.ones(2, 4, requires_grad=True)).shape


@program
def traced_exported_and_symbolic():
    model = nn.Sequential(network(), nn.ReLU())
    exported = [str(node.target) for node in torch.export.export(model, (batch(),)).graph.nodes]
    return torch.jit.trace(model, batch()).code, exported, torch.fx.symbolic_trace(model).code


@program
def function_transforms():
    model = network()
    call = lambda weights, x: torch.func.functional_call(model, weights, (x,)).sum()  # noqa: E731
    gradients = torch.vmap(torch.func.grad(call), (None, 0))(dict(model.named_parameters()), batch())
    return {name: gradient.tolist() for name, gradient in gradients.items()}


@program
def checkpointing_and_second_derivatives():
    model, x = network(), batch().requires_grad_()
    for reentrant in (True, False):
        torch.utils.checkpoint.checkpoint(model, x, use_reentrant=reentrant).sum().backward()
    (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    slope.square().sum().backward()
    return x.grad.tolist()


class Tree(nn.Module):
    def __init__(self):
        super().__init__()
        self.leaf = nn.Linear(1, 1)

    def forward(self, depth):
        try:
            return self(depth + 1)
        except RecursionError:
            return depth


@program
def deepest_recursion():
    return Tree()(0)


@program
def traceback_through_a_model():
    class Failing(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.clone())
        backward = staticmethod(lambda context, gradient: 1 / 0)

    said = []
    for attempt in (lambda: network()(batch()[:, :1]), lambda: Failing.apply(network()(batch())).sum().backward()):
        try:
            attempt()
        except (RuntimeError, ZeroDivisionError):
            said.append(traceback.format_exc())
    return said


@program
def stack_and_warning_inside_a_model():
    def hook(module, inputs):
        warnings.warn("from a hook", stacklevel=5)
        print([(frame.name, frame.lineno) for frame in traceback.extract_stack()])

    model = network()
    model[0].register_forward_pre_hook(hook)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model(batch())
    return [(warning.filename, warning.lineno) for warning in caught]


@program
def tensors_of_a_failed_call_are_freed_at_once():
    model, freed = nn.Sequential(nn.Linear(4, 1 << 20)).to(DEVICE), []
    gc.disable()
    for shape in [(1, 3)] + [(1 << 18, 4)] * (DEVICE == "cuda"):  # the wrong width, and too much for any GPU
        x = torch.zeros(shape, device=DEVICE)
        reference = weakref.ref(x)
        with contextlib.suppress(RuntimeError):
            model(x)
        del x
        freed.append(reference() is None)
    gc.enable()
    return freed


@program
def warnings_of_waits():
    if DEVICE == "cpu":
        return None
    model, x = nn.Sequential(*[nn.Linear(4, 4) for _ in range(20)]).cuda(), batch()
    with warnings.catch_warnings(record=True) as caught:
        torch.cuda.set_sync_debug_mode("warn")
        warnings.simplefilter("always")
        for _ in range(100):
            model(x).sum().backward()
        torch.cuda.set_sync_debug_mode("default")
    return [str(warning.message) for warning in caught if "prototype" not in str(warning.message)]


@program
def exceptions_from_a_signal_handler():
    def handler(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, handler)
    model, x, lost, chance = network(), batch(), 0, random.Random(0)
    for number in range(400):
        try:
            signal.setitimer(signal.ITIMER_REAL, chance.uniform(0.0005, 0.003))
            began = time.monotonic()
            with torch.no_grad():
                while time.monotonic() - began < 0.5:
                    model.train(bool(number % 2))(x)
            lost += 1
        except TimeoutError:
            torch.set_grad_enabled(True)
    return lost


if __name__ == "__main__":
    for one in PROGRAMS:
        if one.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(one.__name__, one(), flush=True)
    time.sleep(0.1)  # torch can abort if Python ends while autograd's thread is still tidying up
