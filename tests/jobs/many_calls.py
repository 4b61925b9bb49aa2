"""Loops of many small module calls, in which any cost for each call shows."""

import os

import torch
from planted import main, tick
from torch import nn

ROUNDS = int(os.environ["PLANTED_BATCHES"])


def rollout():
    """As in reinforcement learning: many actions with no gradients, then one update."""
    encoder, policy, value = (nn.Linear(32, 32).cuda() for _ in range(3))
    optimizer, x = torch.optim.SGD(policy.parameters(), lr=0.01), torch.zeros(1, 32, device="cuda")
    for number in range(ROUNDS):
        with torch.no_grad():
            for _ in range(100 + number % 50):
                value(policy(encoder(x)))
        value(policy(encoder(x))).sum().backward()
        optimizer.step()
        tick()


def decoder():
    cell, head = nn.GRUCell(32, 32).cuda(), nn.Linear(32, 32).cuda()
    optimizer, x = torch.optim.SGD(cell.parameters(), lr=0.01), torch.zeros(4, 32, device="cuda")
    for number in range(ROUNDS):
        state = output = x
        for _ in range(40 + number % 10):
            state = cell(output, state)
            output = head(state)
        output.sum().backward()
        optimizer.step()
        tick()


def generation():
    import transformers

    config = transformers.GPT2Config(n_layer=4, n_embd=64, n_head=2, eos_token_id=None, pad_token_id=1)
    model, prompt = transformers.GPT2LMHeadModel(config).cuda().eval(), torch.zeros(1, 4, dtype=torch.long).cuda()
    for _ in range(ROUNDS):
        model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=4, do_sample=False)
        tick()


if __name__ == "__main__":
    main(globals())
