"""The job behind `gpuwhy demo`: a small classifier whose samples are unpacked as they are needed."""

import bz2
import random
import warnings

warnings.filterwarnings("ignore", "Failed to initialize NumPy")

import torch  # noqa: E402

SIDE, CLASSES, BATCH, EPOCHS = 96, 10, 16, 5


class Pictures(torch.utils.data.Dataset):
    def __init__(self, count: int) -> None:
        pixels = [bytes(random.choices(range(256), k=3 * SIDE * SIDE)) for _ in range(CLASSES)]
        self.files = [bz2.compress(picture) for picture in pixels]
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> "tuple[torch.Tensor, int]":
        label = index % CLASSES
        pixels = bz2.decompress(self.files[label])
        return torch.frombuffer(bytearray(pixels), dtype=torch.uint8).view(3, SIDE, SIDE), label


def best_device() -> str:
    """A GPU that this build of torch has no kernels for would end the demo."""
    for device in ("cuda", "xpu", "mps"):
        backend = getattr(torch.backends if device == "mps" else torch, device, None)
        try:
            if backend and backend.is_available():
                torch.ones(1, device=device).item()
                return device
        except RuntimeError:
            continue
    return "cpu"


def main() -> None:
    device = best_device()
    loader = torch.utils.data.DataLoader(Pictures(20 * BATCH), batch_size=BATCH, shuffle=True)
    layers = [torch.nn.Conv2d(3, 16, 8, stride=8), torch.nn.ReLU(), torch.nn.Flatten()]
    model = torch.nn.Sequential(*layers, torch.nn.Linear(16 * (SIDE // 8) ** 2, CLASSES)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(EPOCHS):
        for pictures, labels in loader:
            loss = torch.nn.functional.cross_entropy(model(pictures.to(device) / 255), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


if __name__ == "__main__":
    main()
