"""The simulator's stream-ordered allocator and cuDNN workspaces."""

import json
import sys
import textwrap

import pytest

pytestmark = pytest.mark.simulated

GIB = 1 << 30
# Autograd's thread can abort an interpreter that shuts down just after backward(), so jobs skip the shutdown.
EXIT = "\nimport os; os._exit(0)"


def printed(machine, job, **env):
    done = machine.run(sys.executable, "-uc", textwrap.dedent(job) + EXIT, env=env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_async_backend_trains_counts_and_runs_out(simulate):
    machine = simulate("t4:memory_mib=4096")
    job = """
        import json, torch
        from torch import cuda
        block = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
        held = cuda.memory_allocated()
        del block
        cuda.synchronize()
        seen = {"held": held, "freed": [cuda.memory_allocated(), cuda.memory_reserved(), cuda.max_memory_allocated()]}
        free = cuda.mem_get_info()[0]
        cuda.empty_cache()
        cuda.reset_peak_memory_stats()
        seen["emptied"] = [cuda.memory_reserved(), cuda.max_memory_allocated(), cuda.mem_get_info()[0] - free]
        try:
            torch.empty(4 << 30, dtype=torch.uint8, device="cuda")
        except torch.OutOfMemoryError as error:
            seen["error"] = str(error)
        model = torch.nn.Linear(8, 4).cuda()
        model(torch.ones(2, 8, device="cuda")).sum().backward()
        print(json.dumps({**seen, "gradient": list(model.weight.grad.shape)}))
    """
    seen = printed(machine, job, PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
    assert "Allocation on device 0 would exceed allowed memory" in seen.pop("error")
    assert seen == {"held": GIB, "freed": [0, GIB, GIB], "emptied": [0, 0, GIB], "gradient": [4, 8]}


def test_only_the_search_for_a_new_shape_takes_a_workspace(simulate):
    job = """
        import json, torch
        layer = torch.nn.Conv2d(64, 64, 3, padding=1, bias=False).cuda()
        def borrowed(batch):
            torch.cuda.reset_peak_memory_stats()
            output = layer(images := torch.empty(batch, 64, 128, 128, device="cuda"))
            return torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        plain = borrowed(16)
        torch.backends.cudnn.benchmark = True
        print(json.dumps([plain, borrowed(32), borrowed(32), borrowed(128)]))
    """
    unfolded = 128 * 128 * 64 * 3 * 3 * 4  # for one image
    # All of it does not fit for the largest batch.
    assert printed(simulate("t4:memory_mib=5120"), job) == [0, 32 * unfolded, 0, 128 * unfolded // 2]
