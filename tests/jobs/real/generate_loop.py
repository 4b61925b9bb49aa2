"""GPT-2 continues a file of prompts, with generate() in a loop."""

import argparse
import csv
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=1)
parser.add_argument("--prompts", type=int, default=320)
args = parser.parse_args()

NAME = "openai-community/gpt2"
device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = AutoTokenizer.from_pretrained(NAME, padding_side="left")
tokenizer.pad_token = tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained(NAME).to(device)
with open("texts.csv", newline="", encoding="utf-8") as file:
    prompts = [text[:80] for text, _ in csv.reader(file)][: args.prompts]

answers = []
began = time.time()
for start in range(0, len(prompts), args.batch_size):
    inputs = tokenizer(prompts[start : start + args.batch_size], return_tensors="pt", padding=True).to(device)
    tokens = model.generate(**inputs, max_new_tokens=12, do_sample=False, pad_token_id=tokenizer.eos_token_id)
    answers += tokenizer.batch_decode(tokens, skip_special_tokens=True)
print(f"finished in {time.time() - began:.2f} s")
with open("answers.txt", "w", encoding="utf-8") as file:
    file.write("\n".join(answers))
