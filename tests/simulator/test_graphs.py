"""The simulator's CUDA graphs, and the rules of stream capture."""

import json
import sys
import textwrap

import pytest

pytestmark = pytest.mark.simulated

UNSUPPORTED, INVALIDATED, MERGE, UNMATCHED, UNJOINED = range(900, 905)
ISOLATION, IMPLICIT, CAPTURED_EVENT, WRONG_THREAD = range(905, 909)
# Autograd's thread can abort an interpreter that shuts down just after backward(), so jobs skip the shutdown.
EXIT = "\nimport os; os._exit(0)"

# Another library, which captures through the driver while the job calls the runtime.
LIBRARY = """
    import ctypes, json
    from concurrent.futures import ThreadPoolExecutor
    from ctypes import byref, c_int, c_size_t, c_void_p
    driver, runtime = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(None)
    GLOBAL, THREAD_LOCAL, RELAXED = range(3)
    BLOCKING, NON_BLOCKING = range(2)
    def made(create, *arguments):
        handle = c_void_p()
        assert create(byref(handle), *arguments) == 0
        return handle
    other, event = made(driver.cuStreamCreate, NON_BLOCKING), made(runtime.cudaEventCreate)
    memory = made(runtime.cudaMalloc, c_size_t(8))
    def work(stream):
        return runtime.cudaMemsetAsync(memory, 0, c_size_t(8), stream)
    def during(call, mode=GLOBAL, flags=NON_BLOCKING):
        stream, graph = made(driver.cuStreamCreate, flags), c_void_p()
        assert driver.cuStreamBeginCapture_v2(stream, mode) == 0
        results = [call(stream), driver.cuStreamEndCapture(stream, byref(graph))]
        assert bool(graph) == (results[1] == 0)
        assert not graph or driver.cuGraphDestroy(graph) == 0
        assert driver.cuStreamDestroy_v2(stream) == 0
        return results
    def elsewhere(call, mode=GLOBAL):
        def run(stream):
            assert driver.cuThreadExchangeStreamCaptureMode(byref(c_int(mode))) == 0
            return call(stream)
        return lambda stream: ThreadPoolExecutor().submit(run, stream).result()
"""


def printed(machine, *parts):
    done = machine.run(sys.executable, "-uc", "".join(map(textwrap.dedent, parts)) + EXIT)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_capture_takes_no_gpu_time_and_each_replay_takes_all_of_it(simulate):
    machine = simulate()
    job = """
        import json, torch
        graph, side, source = torch.cuda.CUDAGraph(), torch.cuda.Stream(), torch.ones(2, device="cuda")
        with torch.cuda.graph(graph):
            for _ in range(2000):  # more than the launch queue holds
                torch.cuda._sleep(50_000)
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                torch.cuda._sleep(200_000_000)
            torch.cuda.current_stream().wait_stream(side)
            torch.full((2,), 7.0, device="cuda")  # leaves its block to the next tensor
            computed = source * source
            copied = source.clone()
        before = copied.tolist()
        source.fill_(3)
        graph.replay()
        graph.replay()
        print(json.dumps([torch.cuda.current_stream().query(), before, copied.tolist(), computed.tolist()]))
    """
    assert printed(machine, job) == [False, [0, 0], [3, 3], [0, 0]]
    assert machine.truth()["gpus"][0]["busy_seconds"] == pytest.approx(0.6, abs=0.005)


def test_graphed_callables_train_and_a_read_spoils_a_capture(simulate):
    job = """
        import json, torch
        batch = torch.ones(8, 8, device="cuda")
        model = torch.cuda.make_graphed_callables(torch.nn.Linear(8, 4).cuda(), (batch,))
        model(batch).sum().backward()
        seen = [list(model.weight.grad.shape)]
        try:
            with torch.cuda.graph(torch.cuda.CUDAGraph()):
                batch.sum().item()
        except RuntimeError as error:
            seen += [str(error), str(error.__context__)]
        print(json.dumps(seen))
    """
    shape, at_the_end, at_the_read = printed(simulate(), job)
    assert shape == [4, 8]
    assert "operation failed due to a previous error during capture" in at_the_end
    assert "operation not permitted when stream is capturing" in at_the_read


def test_unsafe_calls_depend_on_the_modes_of_the_capture_and_the_thread(simulate):
    job = """
        calls = [
            lambda _: runtime.cudaMalloc(byref(c_void_p()), c_size_t(8)),
            lambda _: runtime.cudaFree(None),
            lambda _: runtime.cudaEventQuery(event),
            lambda _: runtime.cudaEventSynchronize(event),
            lambda _: runtime.cudaStreamQuery(other),
            lambda _: runtime.cudaStreamSynchronize(None),
        ]
        def by_thread(call):
            return [call, *(elsewhere(call, mode) for mode in range(3))]
        print(json.dumps([[[during(one, mode) for one in by_thread(call)] for mode in range(3)] for call in calls]))
    """
    fine, spoiled = [0, 0], [UNSUPPORTED, INVALIDATED]
    # A row for each mode of the capture. Columns: its own thread, then another in each mode.
    table = [[spoiled, spoiled, fine, fine], [spoiled, fine, fine, fine], [fine, fine, fine, fine]]
    assert printed(simulate(), LIBRARY, job) == [table] * 6


def test_some_calls_conflict_with_a_capture_in_any_mode(simulate):
    fork = "runtime.cudaEventRecord(event, stream) or runtime.cudaStreamWaitEvent(other, event, 0) or work(other)"
    back = "runtime.cudaEventRecord(event, other) or runtime.cudaStreamWaitEvent(stream, event, 0)"
    cases = {
        ("runtime.cudaStreamQuery(stream)", "NON_BLOCKING"): [UNSUPPORTED, INVALIDATED],
        ("runtime.cudaDeviceSynchronize()", "NON_BLOCKING"): [UNSUPPORTED, INVALIDATED],
        ("runtime.cudaDeviceSynchronize() and work(stream)", "NON_BLOCKING"): [INVALIDATED, INVALIDATED],
        ("runtime.cudaEventRecord(event, stream) or runtime.cudaEventQuery(event)", "NON_BLOCKING"): [
            CAPTURED_EVENT,
            INVALIDATED,
        ],
        ("work(None)", "NON_BLOCKING"): [0, 0],
        ("work(None)", "BLOCKING"): [IMPLICIT, INVALIDATED],
        ("runtime.cudaStreamQuery(None)", "BLOCKING"): [IMPLICIT, INVALIDATED],
        ("runtime.cudaEventRecord(event, None)", "BLOCKING"): [IMPLICIT, INVALIDATED],
        ("driver.cuStreamIsCapturing(None, byref(c_int()))", "BLOCKING"): [IMPLICIT, 0],
        (back, "NON_BLOCKING"): [ISOLATION, INVALIDATED],
        (fork, "NON_BLOCKING"): [0, UNJOINED],
        (f"{fork} or {back}", "NON_BLOCKING"): [0, 0],
        (f"{fork} or driver.cuStreamEndCapture(other, byref(c_void_p()))", "NON_BLOCKING"): [UNMATCHED, INVALIDATED],
    }
    calls = ", ".join(f"during(lambda stream: {call}, RELAXED, {flags})" for call, flags in cases)
    results = printed(simulate(), LIBRARY, f"print(json.dumps([{calls}]))")
    assert dict(zip(cases, results, strict=True)) == cases


def test_a_capture_belongs_to_one_graph_and_one_thread(simulate):
    job = """
        def merge(stream):
            runtime.cudaEventRecord(event, stream)
            return during(lambda second: runtime.cudaStreamWaitEvent(second, event, 0))
        def ended_elsewhere(mode):
            stream = made(driver.cuStreamCreate, NON_BLOCKING)
            driver.cuStreamBeginCapture_v2(stream, mode)
            return elsewhere(lambda stream: driver.cuStreamEndCapture(stream, byref(c_void_p())))(stream)
        print(json.dumps([during(merge), ended_elsewhere(GLOBAL), ended_elsewhere(RELAXED)]))
    """
    assert printed(simulate(), LIBRARY, job) == [[[MERGE, INVALIDATED], INVALIDATED], WRONG_THREAD, 0]
