"""`gpuwhy.use_gpu` and `gpuwhy.pin_trainer`, with the real torch and frameworks."""

import json

import pytest

from support.runs import script

pytestmark = pytest.mark.simulated

REFUSAL = """
import json, gpuwhy

def refusal(function, *arguments):
    try:
        function(*arguments)
    except gpuwhy.GpuwhyError as error:
        return str(error)
"""


def said_by(machine, text, **options):
    done = machine.run("python", script(machine, REFUSAL + text), **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def kernels_on(machine):
    return [sum(process["kernels"] for process in gpu["processes"]) for gpu in machine.truth()["gpus"]]


IN_TIME = """
import os, subprocess, torch

said = {"count before": torch.cuda.device_count(), "unknown": refusal(gpuwhy.use_gpu, "h100")}
said["untouched"] = "CUDA_VISIBLE_DEVICES" not in os.environ
gpuwhy.use_gpu("t4")
gpuwhy.use_gpu("free:3")
gpuwhy.use_gpu(0)
torch.cuda.is_available()
said.update(again=refusal(gpuwhy.use_gpu, "1650"), late=refusal(gpuwhy.use_gpu, 1))
said["next job"] = subprocess.getoutput("env -u CUDA_VISIBLE_DEVICES gpuwhy run --gpu free:2 -- true")
torch.ones(8, device="cuda").exp()
print(json.dumps({**said, "count": torch.cuda.device_count(), "mask": os.environ["CUDA_VISIBLE_DEVICES"]}))
"""


def test_use_gpu_works_after_importing_torch_and_until_cuda_starts(cards):
    machine = cards()
    said = said_by(machine, IN_TIME)
    assert (said["count before"], said["count"], said["mask"], said["again"]) == (3, 1, "0", None)
    assert "Tesla T4" in said["unknown"] and said["untouched"]
    assert "Restart the kernel" in said["late"] and "use_gpu(1)" in said["late"] and "cuda:" not in said["late"]
    assert [count > 0 for count in kernels_on(machine)] == [True, False, False]
    assert "Tesla T4) as cuda:1.\n" in said["next job"], "only the GPU in use stays claimed"


SPAWNING = """
import multiprocessing, os

gpuwhy.use_gpu("free")

def mask():
    return os.environ["CUDA_VISIBLE_DEVICES"]

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        masks = [mask(), pool.apply(mask)]
    os.environ["LOCAL_WORLD_SIZE"] = "2"
    print(json.dumps([*masks, refusal(gpuwhy.use_gpu, "free")]))
"""


def test_the_processes_of_one_job_never_find_different_cards_free(cards):
    own, workers, ranks = said_by(cards("2xt4"), SPAWNING)
    assert own == workers
    assert "gpuwhy run --gpu free:2" in ranks


TRAINER = """
import torch, warnings
from transformers import Trainer, TrainingArguments

seen = []

class Model(torch.nn.Linear):
    def forward(self, x, labels):
        seen.append([str(x.device), str(self.weight.device), len(x)])
        return {"loss": super().forward(x).sum()}

arguments = TrainingArguments(
    "out", per_device_train_batch_size=4, per_device_eval_batch_size=4, max_steps=3, save_steps=2, report_to=[]
)
said = {"before": arguments.train_batch_size, "late": refusal(gpuwhy.use_gpu, 0)}
said.update(two=refusal(gpuwhy.pin_trainer, arguments, "0,1"), other=refusal(gpuwhy.pin_trainer, {}, 0))
gpuwhy.pin_trainer(arguments, 0)
data = [{"x": torch.zeros(8), "labels": 0}] * 16
trainer = Trainer(Model(8, 2), arguments, train_dataset=data, eval_dataset=data)
trainer.train()
trainer.evaluate()
with warnings.catch_warnings(record=True) as warned:
    gpuwhy.pin_trainer(arguments, 2)
said.update(seen=seen, wrapped=type(trainer.model_wrapped).__name__, warned=str(warned[0].message))
print(json.dumps(said))
"""


def test_a_pinned_trainer_keeps_to_one_card_and_its_own_batch(cards):
    machine = cards()
    said = said_by(machine, TRAINER)
    assert (said["before"], said["wrapped"], said["seen"]) == (12, "Model", [["cuda:2", "cuda:2", 4]] * 7)
    assert [count > 0 for count in kernels_on(machine)] == [True, False, False]
    assert "gpuwhy.pin_trainer(training_args, 0)" in said["late"] and "Lightning" not in said["late"]
    assert ("one GPU" in said["two"], "given dict" in said["other"], "make it again" in said["warned"]) == (True,) * 3


RECIPES = """
import re, torch, accelerate, lightning
from fastai.basics import DataLoaders, Learner
from mmengine.model import BaseModel
from mmengine.runner import Runner

torch.cuda.init()
recipes = dict(re.findall(r"^  (\\w+): (.*)", refusal(gpuwhy.use_gpu, 0), re.MULTILINE))
data, seen = [(torch.zeros(8), torch.zeros(2))] * 4, {}

def follow(name):
    torch.cuda.set_device(0)
    exec(recipes[name].partition(", ")[0])

def note(name, layer, x):
    seen[name] = [str(layer.weight.device), str(x.device)]
    return torch.nn.functional.linear(x, layer.weight)

follow("fastai")
where = re.search('device="(.*?)"', recipes["fastai"])[1]
layer = torch.nn.Linear(8, 2)
layer.forward = lambda x: note("fastai", layer, x)
loaders = DataLoaders.from_dsets(data, data, bs=2, num_workers=0, device=where)
Learner(loaders, layer, loss_func=torch.nn.MSELoss()).fit(1)

follow("Accelerate")
layer, loader = accelerate.Accelerator().prepare(torch.nn.Linear(8, 2), torch.utils.data.DataLoader(data))
note("Accelerate", layer, next(iter(loader))[0])

class Mm(BaseModel):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 2)

    def forward(self, x, y, mode):
        return {"loss": note("mmengine", self.layer, x).sum()}

follow("mmengine")
training = {"train_cfg": {"by_epoch": True, "max_epochs": 1}, "optim_wrapper": {"optimizer": {"type": "SGD", "lr": 1}}}
hooks = {"default_hooks": {"checkpoint": None}, "log_level": "ERROR"}
Runner(Mm(), "work", torch.utils.data.DataLoader(data), **training, **hooks).train()

class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 2)

    def training_step(self, batch):
        return note("Lightning", self.layer, batch[0]).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())

torch.cuda.set_device(0)
trainer = eval("lightning." + recipes["Lightning"].replace("...", "max_steps=1, barebones=True"))
trainer.fit(Lit(), torch.utils.data.DataLoader(data))
print(json.dumps({"seen": seen, "plain": recipes["PyTorch"]}))
"""


def test_each_frameworks_recipe_works_once_cuda_has_started(cards):
    said = said_by(cards(), RECIPES)
    assert said["seen"] == {name: ["cuda:2"] * 2 for name in ("fastai", "Accelerate", "mmengine", "Lightning")}
    assert 'torch.device("cuda:2")' in said["plain"]
