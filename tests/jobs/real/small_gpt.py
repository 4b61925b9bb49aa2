"""A small GPT learns the bytes of a text, in float32 and a hand-written loop."""

import argparse
import time
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=32)
parser.add_argument("--steps", type=int, default=100)
args = parser.parse_args()

WIDTH, HEADS, LAYERS, CONTEXT = 384, 6, 6, 256


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.project, self.merge = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mix = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x):
        heads = self.project(self.first_norm(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.mix(self.second_norm(x))


class Gpt(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(256, WIDTH), nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        self.blocks = nn.Sequential(*[Block() for _ in range(LAYERS)], nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256))

    def forward(self, tokens):
        return self.blocks(self.tokens(tokens) + self.positions)


torch.manual_seed(0)
text = torch.tensor(list(Path("texts.csv").read_bytes()), device="cuda")
window = torch.arange(CONTEXT + 1, device="cuda")
model = Gpt().cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)

began = time.time()
for step in range(1, args.steps + 1):
    tokens = text[torch.randint(len(text) - CONTEXT, (args.batch_size, 1), device="cuda") + window]
    loss = functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    if step % 20 == 0:
        print(f"step {step}: loss {loss.item():.5f} after {time.time() - began:.3f} s")
print(f"finished in {time.time() - began:.2f} s")
