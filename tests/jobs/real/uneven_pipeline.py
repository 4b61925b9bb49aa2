"""A Transformers pipeline classifies texts of very different lengths."""

import csv

from transformers import pipeline

with open("texts.csv", newline="", encoding="utf-8") as file:
    texts = [text[: 20 + number * 37 % 900] for number, (text, _) in enumerate(csv.reader(file))] * 2
classify = pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
print(len(classify(texts, batch_size=8, truncation=True)))
