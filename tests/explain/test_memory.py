"""The arithmetic of every form of the out-of-memory message."""

import pytest

from explain.pastes import facts, finding, out_of_memory

GIB = 1 << 30
OLD = "RuntimeError: CUDA out of memory. Tried to allocate 1.00 GiB (GPU 0; 16.00 GiB total capacity; "


@pytest.mark.parametrize(
    "text",
    [
        OLD + "12.00 GiB already allocated; 512.00 MiB free; 2.00 GiB cached)",
        OLD + "12.00 GiB already allocated; 512.00 MiB free; 14.00 GiB reserved in total by PyTorch)",
        OLD + "12,00 GiB already allocated; 512,00 MiB free; 14,00 GiB reserved in total by PyTorch)",
        out_of_memory("1.00 GiB", "16.00 GiB", "512.00 MiB", "12.00 GiB", "2.00 GiB"),
        out_of_memory("1.00 GiB", "16.00 GiB", "512.00 MiB", "12.00 GiB", "2.00 GiB").replace("capacity", "capacty"),
        out_of_memory("1.00 GiB", "16.00 GiB", "512.00 MiB", "12.00 GiB", "2.00 GiB").replace(
            "PyTorch, and", "PyTorch, with 1.00 GiB allocated in private pools (e.g., CUDA Graphs), and"
        ),
    ],
)
def test_each_form_gives_the_same_account(text):
    found = finding(text)
    assert found.id == "oom-fragmentation"
    parts = [found.data[f"{name}_bytes"] / GIB for name in ("requested", "allocated", "cached", "others", "free")]
    assert parts == [1, 12, 2, 1.5, 0.5]
    assert "12.00 GiB tensors, 2.00 GiB cache, 1.50 GiB CUDA and other processes" in found.evidence[0]


def test_the_async_backend():
    text = """Allocation on device 0 would exceed allowed memory. (out of memory)
Currently allocated     : 6.90 GiB
Requested               : 512.00 MiB
Device limit            : 8.00 GiB
Free (according to CUDA): 0 bytes
PyTorch limit (set by user-supplied memory fraction)
                        : 17179869184.00 GiB"""
    figures = facts(text).symptom("gpu-out-of-memory").details["figures"]
    assert (figures.requested, figures.total, figures.free, figures.allowed) == (GIB // 2, 8 * GIB, 0, None)
    assert finding(text).id == "oom-workload-too-large"


@pytest.mark.parametrize(
    ("figures", "cause"),
    [
        (("1.00 GiB", "24.00 GiB", "300.00 MiB", "23.00 GiB", "100.00 MiB"), "oom-workload-too-large"),
        # A cache larger than the request is usual, and no sign of fragmentation while it is small.
        (("20.00 MiB", "24.00 GiB", "5.00 MiB", "23.00 GiB", "400.00 MiB"), "oom-workload-too-large"),
        # A quarter of a small GPU is only the context and the desktop.
        (("50.00 MiB", "4.00 GiB", "10.00 MiB", "2.90 GiB", "40.00 MiB"), "oom-workload-too-large"),
        # Others hold much, but the request would not have fitted without them either.
        (("15.00 GiB", "24.00 GiB", "4.00 GiB", "14.00 GiB", "0 bytes"), "oom-workload-too-large"),
        (("1.00 GiB", "24.00 GiB", "300.00 MiB", "8.00 GiB", "100.00 MiB"), "oom-other-process"),
        (("2.00 GiB", "24.00 GiB", "300.00 MiB", "17.00 GiB", "6.00 GiB"), "oom-fragmentation"),
        (("90.00 GiB", "24.00 GiB", "20.00 GiB", "3.00 GiB", "0 bytes"), "oom-huge-allocation"),
    ],
)
def test_the_figures_decide(figures, cause):
    assert finding(out_of_memory(*figures)).id == cause


def test_in_a_container_the_job_is_not_its_own_stranger():
    listed = "Process 4242 has 23.60 GiB memory in use. "
    assert finding(out_of_memory("1.00 GiB", "24.00 GiB", "300.00 MiB", "23.00 GiB", "0 bytes", listed)).id == (
        "oom-workload-too-large"
    )
    listed = "Process 77 has 14.00 GiB memory in use. Process 4242 has 9.60 GiB memory in use. "
    assert (
        finding(out_of_memory("1.00 GiB", "24.00 GiB", "300.00 MiB", "9.00 GiB", "0 bytes", listed)).data["pid"] == 77
    )


def test_two_modest_holders_do_not_add_up_to_a_cause():
    own = "Including non-PyTorch memory, this process has 20.80 GiB memory in use. "
    message = out_of_memory("3.00 GiB", "23.60 GiB", "1.60 GiB", "12.00 GiB", "4.80 GiB", own)
    assert finding(message).id == "oom-fragmentation"


def test_a_limit_of_the_jobs_own_is_named():
    found = finding(out_of_memory("1.00 GiB", "24.00 GiB", "19.00 GiB", "4.50 GiB", "0 bytes", "4.80 GiB allowed; "))
    assert "limited to 4.80 GiB" in found.summary


@pytest.mark.parametrize(
    ("text", "cause", "confidence"),
    [
        ("CUDA out of memory. Tried to allocate more than 1EB memory.", "oom-huge-allocation", "measured"),
        ("CUDA out of memory. Tried to allocate 64.00 MiB. GPU", "oom-workload-too-large", "likely"),
        ("RuntimeError: CUDA error: out of memory", "oom-workload-too-large", "likely"),
        (
            "    torch._C._cuda_setDevice(device)\nRuntimeError: CUDA error: out of memory",
            "oom-other-process",
            "likely",
        ),
    ],
)
def test_messages_without_figures(text, cause, confidence):
    found = finding(text)
    assert (found.id, found.confidence) == (cause, confidence)


@pytest.mark.parametrize(
    ("context", "old", "advice"),
    [
        ("On Ubuntu.\n", False, "export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"),
        ("On Windows 11.\n", False, "set PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:128"),
        ("PS C:\\work> python train.py\n", False, "$env:PYTORCH_CUDA_ALLOC_CONF = 'max_split_size_mb:128'"),
        ("On Ubuntu, torch 1.13.1.\n", True, "export PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:128"),
        ("On Ubuntu, torch 1.7.1.\n", True, None),
    ],
)
def test_the_setting_is_one_that_this_torch_and_system_accept(context, old, advice):
    message = out_of_memory("1.00 GiB", "16.00 GiB", "0 bytes", "12.00 GiB", "3.00 GiB")
    if old:
        message = OLD + "12.00 GiB already allocated; 0 bytes free; 15.00 GiB reserved in total by PyTorch)"
    assert finding(context + message).fix.commands == ((advice,) if advice else ())
