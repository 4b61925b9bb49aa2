"""Jobs that fill a card of 4 GiB, each for its own reason."""

import os
import sys

import torch
from planted import job, main

MIB = 1 << 20


def block(mib):
    return torch.empty(int(mib * MIB), dtype=torch.uint8, device="cuda")  # blame: fragmented modest


def wide(layers=4, width=1024):
    return torch.nn.Sequential(*[torch.nn.Linear(width, width) for _ in range(layers)])


def step(model, x):
    output = model(x)
    output.sum().backward()
    return output


@job("memory-leak", gpus="gtx1650")
def kept_outputs():
    model, x, outputs = wide().cuda(), torch.zeros(2048, 1024, device="cuda"), []
    for _ in range(30):
        outputs.append(step(model, x).detach())  # blame


class Meter:
    def __init__(self):
        self.total = 0

    def add(self, loss):
        self.total += loss  # blame: kept_graphs


@job("memory-leak", gpus="gtx1650")
def kept_graphs():
    model, x, meter = wide().cuda(), torch.zeros(8192, 1024, device="cuda"), Meter()
    for _ in range(200):
        step(model, x)
        meter.add(model(x).sum())


@job(None, gpus="gtx1650")
def ever_longer_inputs():
    model = wide().cuda()
    for length in range(1, 60):
        x = torch.zeros(256 * length, 1024, device="cuda")
        output = step(model, x)
    return output


@job("grad-in-eval", gpus="gtx1650")
def validation_with_gradients():
    model = wide(12).cuda()
    for _ in range(3):
        step(model, torch.zeros(1024, 1024, device="cuda"))
    model.eval()
    model(torch.zeros(100_000, 1024, device="cuda"))  # blame


@job("oom-huge-allocation", gpus="gtx1650")
def broadcast():
    x = torch.zeros(200_000, device="cuda")
    try:
        return x - x[:, None]  # blame
    except torch.OutOfMemoryError:
        print("skipped")


@job("oom-fragmentation", gpus="gtx1650")
def fragmented():
    large = [block(400) for _ in range(8)]
    del large
    kept, between = [], []
    for _ in range(8):
        kept.append(block(30))
        between.append(block(370))
    del between
    block(1200)


@job("oom-workload-too-large", gpus="gtx1650")
def large_batch():
    import torchvision

    model = torchvision.models.resnet50().cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    x = torch.zeros(int(os.environ.get("BATCH", 256)), 3, 224, 224, device="cuda")
    for _ in range(3):
        optimizer.zero_grad()
        model(x).sum().backward()  # blame
        optimizer.step()


@job("oom-workload-too-large", gpus="gtx1650")
def large_optimizer():
    model = unfilled(18, 4096).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    step(model, torch.zeros(8, 4096, device="cuda"))
    optimizer.step()  # blame


def unfilled(layers, width):
    """Its pages are never written, so it costs no RAM."""
    with torch.device("meta"):
        return wide(layers, width).to_empty(device="cpu")


@job("oom-workload-too-large", gpus="gtx1650")
def large_weights():
    unfilled(int(os.environ.get("LAYERS", 20)), 8192).cuda()  # blame


@job("oom-workload-too-large", gpus="gtx1650")
def adapter_at_batch_one():
    model = torch.nn.Sequential(
        torch.nn.Embedding(100, 1024),
        *[torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.GELU()) for _ in range(40)],
    )
    model.requires_grad_(False).cuda()[0].requires_grad_(True)
    optimizer = torch.optim.SGD(model[0].parameters(), lr=0.1)
    model(torch.zeros(1, 32768, dtype=torch.long, device="cuda")).sum().backward()  # blame
    optimizer.step()


@job("oom-other-process", gpus="gtx1650")
def modest():
    block(2400)


def fits(network):
    """Train at the given batch size. A search within one process would find the allocator in another state."""
    model, batch_of = network()
    optimizer = torch.optim.AdamW(model.parameters())
    try:
        for _ in range(4):
            optimizer.zero_grad()
            batch_of(int(sys.argv[2])).backward()
            optimizer.step()
    except torch.OutOfMemoryError:
        sys.exit(1)


def resnet():
    def network():
        import torchvision

        model = torchvision.models.resnet50().cuda()
        return model, lambda batch: model(torch.zeros(batch, 3, 224, 224, device="cuda")).sum()

    fits(network)


def transformer():
    def network():
        import transformers

        model = transformers.BertForMaskedLM(transformers.BertConfig(num_hidden_layers=3)).cuda()

        def loss(batch):
            tokens = torch.zeros(batch, 128, dtype=torch.long, device="cuda")
            return model(input_ids=tokens, labels=tokens).loss

        return model, loss

    fits(network)


if __name__ == "__main__":
    main(globals())
