"""Embeds a file of texts with sentence-transformers."""

import csv

from sentence_transformers import SentenceTransformer

with open("texts.csv", newline="", encoding="utf-8") as file:
    texts = [text for text, _ in csv.reader(file)] * 4
model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
print(model.encode(texts).shape)
