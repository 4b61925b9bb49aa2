"""An image classifier behind FastAPI: `uvicorn fastapi_server:app`."""

import io

import torch
import torchvision
from fastapi import Body, FastAPI
from PIL import Image

weights = torchvision.models.ResNet18_Weights.DEFAULT
model = torchvision.models.resnet18().cuda().eval()
prepare = weights.transforms()
app = FastAPI()


@app.post("/classify")
def classify(photo: bytes = Body(media_type="image/jpeg")):
    image = Image.open(io.BytesIO(photo)).convert("RGB")
    batch = prepare(image).unsqueeze(0).cuda()
    with torch.inference_mode():
        label = model(batch).argmax().item()
    return {"label": weights.meta["categories"][label]}
