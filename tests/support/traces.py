"""Writes traces in torch.profiler's format, from a model of a host that queues kernels on one GPU. Microseconds."""

import contextlib
import gzip
import json

A100 = {"id": 0, "name": "NVIDIA A100-SXM4-40GB", "computeMajor": 8, "computeMinor": 0, "warpSize": 32}
GEMM = "ampere_bf16_s16816gemm_bf16_128x128_ldg8_f2f_stages_32x5_tn"
ELEMENTWISE = "void at::native::vectorized_elementwise_kernel<4, at::native::MulFunctor<float> >(int)"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
SIDE = 4096
MAIN, AUTOGRAD = 1, 2


class Recorder:
    def __init__(self):
        self.events, self.thread = [], MAIN
        self.now = self.free = 1e9
        self.count = self.sequence = 0

    def event(self, category, name, start, end, **args):
        place = {"pid": 0, "tid": 7} if category in ("kernel", "gpu_memcpy") else {"pid": 100, "tid": self.thread}
        self.events.append(
            {"ph": "X", "cat": category, "name": name, **place, "ts": start, "dur": end - start, "args": args}
        )

    @contextlib.contextmanager
    def span(self, category, name, **args):
        self.count += 1
        start, order = self.now, self.count
        self.now += 1
        yield
        self.now += 1
        self.event(category, name, start, self.now, **{"External id": order}, **args)

    def function(self, name):
        return self.span("python_function", name)

    def mark(self, name):
        return self.span("user_annotation", name)

    def launch(self, kernel, length, call="cudaLaunchKernel", category="kernel", **args):
        self.count += 1
        self.event("cuda_runtime", call, self.now, self.now + 5, correlation=self.count)
        self.now += 5
        start = max(self.free, self.now)
        self.free = start + length
        self.event(category, kernel, start, self.free, correlation=self.count, device=0, stream=7, **args)

    def wait(self, longer=0):
        self.count += 1
        start, self.now = self.now, max(self.now, self.free) + 2 + longer
        self.event("cuda_runtime", "cudaStreamSynchronize", start, self.now, correlation=self.count)

    def operator(self, name, kernel, length, dtype="c10::BFloat16", side=SIDE, **args):
        shapes = {"Input Dims": [[side, side]] * 2, "Input type": [dtype] * 2}
        with self.span("cpu_op", name, **shapes, **args):
            self.now += 10
            self.launch(kernel, length)

    def item(self):
        with self.span("cpu_op", "aten::item"):
            self.launch("Memcpy DtoH (Device -> Pageable)", 2, "cudaMemcpyAsync", "gpu_memcpy", bytes=4)
            self.wait()

    def forward(self, layers, product, elementwise):
        nodes = []
        for layer in range(layers):
            for module, line, name, kernel, length in (
                ("Projection", 10, "aten::mm", GEMM, product),
                ("Gate", 20, "aten::mul", ELEMENTWISE, elementwise),
            ):
                self.sequence += 1
                with self.function(f"nn.Module: {module}_{layer}"), self.function(f"model.py({line}): forward"):
                    self.operator(name, kernel, length, **{"Sequence number": self.sequence, "Fwd thread id": 0})
                nodes.append((self.sequence, name, kernel, length))
        return nodes

    def backward(self, nodes, exchange):
        self.thread = AUTOGRAD
        for number, name, kernel, length in reversed(nodes):
            numbers = {"Sequence number": number, "Fwd thread id": 1}
            with self.span("cpu_op", "autograd::engine::evaluate_function: Backward0", **numbers):
                self.operator(name, kernel, length)
        if exchange:
            hook = "autograd::engine::evaluate_function: torch::autograd::AccumulateGrad"
            with self.span("cpu_op", hook), self.mark("nccl:all_reduce"):
                self.launch(ALL_REDUCE, exchange)
        self.thread = MAIN

    def step(self, number, layers=10, product=600, elementwise=50, loading=0, workers=0, passes=1, **more):
        """`more`: exchange (in each pass), exchange_last, saving, reads, marked."""
        loader = "_MultiProcessingDataLoaderIter" if workers else "_SingleProcessDataLoaderIter"
        marked = self.mark(f"ProfilerStep#{number}") if more.get("marked", True) else contextlib.nullcontext()
        with marked, self.function("train.py(5): train"):
            with self.mark(f"enumerate(DataLoader)#{loader}.__next__"), self.function("data.py(30): __getitem__"):
                self.now += loading
            for left in reversed(range(passes)):
                exchange = more.get("exchange", 0) or (0 if left else more.get("exchange_last", 0))
                self.backward(self.forward(layers, product, elementwise), exchange)
            with self.mark("Optimizer.step#SGD.step"):
                self.operator("aten::_foreach_add_", "multi_tensor_apply_kernel", 20)
            self.item()
            with self.function("log.py(40): save"), self.function("torch/serialization.py(900): save"):
                self.now += more.get("saving", 0)


def document(events, device=A100, rank=None, world=2):
    ranks = {} if rank is None else {"distributedInfo": {"rank": rank, "world_size": world}}
    return {"schemaVersion": 1, "deviceProperties": [device], **ranks, "traceEvents": events}


def training(steps=4, **options):
    recorder = Recorder()
    for number in range(steps):
        recorder.step(number, **options)
    return recorder.events


def write(path, events, **head):
    data = json.dumps(document(events, **head), indent=1).encode()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def write_long(path, size):
    """Of about so many bytes, a step at a time."""
    recorder, number = Recorder(), 0
    with open(path, "w") as file:
        file.write(json.dumps(document([], rank=0, world=1))[:-2])
        while file.tell() < size:
            recorder.step(number, layers=100)
            file.write("," * bool(number) + ",\n".join(map(json.dumps, recorder.events)))
            recorder.events.clear()
            number += 1
        file.write("]}")
