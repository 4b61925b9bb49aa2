"""No secret reaches a report in any format, and what only resembles one stays."""

import io
import random
import shutil
import string
import time
from dataclasses import replace
from pathlib import Path

import pytest

import gpuwhy
from explain.pastes import rendered
from gpuwhy.actions.dialogue import Dialogue
from gpuwhy.api.shown import Shown
from gpuwhy.cli import main
from gpuwhy.probe.secrets import MARK, Secrets, commands
from gpuwhy.render import FORMATS, gate
from gpuwhy.render.html import fragment
from page.reports import full, words

IN_SOURCE = (
    'PASSWORD = "hunter"',
    "db_password: str = 'hunter two'",
    'login("hunter")',
    'wandb.login(key="hunter")',
    'os.environ["WANDB_API_KEY"] = "hunter"',
    'os.environ.setdefault("HF_TOKEN", "hunter")',
    'token = os.getenv("HF_TOKEN") or "hunter"',
    'parser.add_argument("--hub-token", type=str, default="hunter")',
    'subprocess.run(["upload", "--password", "hunter"])',
    'os.system("upload --token hunter")',
    'requests.get(url, auth=("ada", "hunter"))',
    'requests.get(url, headers={"Authorization": f"Bearer hunter"})',
    'pymysql.connect("db", "ada", "hunter")',
    'engine = create_engine("postgresql://ada:hun@hunter@db/runs")',
    'fetch("https://store.example/a.tar?sv=1&sig=hunter%2Bhunter")',
    'post("https://hooks.example/services/T1/hunterhunter1hunterhunter")',
    f'load(name, "{"hf"}_hunterHUNTERhunter12")',
    'Client("hunterQx7Lm2Zp9Rt4Vw8Yb3Nc")',
    "%env WANDB_API_KEY=hunter",
    "!wandb login hunter",
    "!wandb login --relogin --host=https://wandb.example hunter",
    "!curl -u ada:hunter https://data.example/a.tar",
    'os.system("sshpass -p hunter scp a b")',
    'get("https://api.telegram.org/bot123456789:AAhunterhunterhunterhunterhunter/sendMessage")',
    "train()  # password: hunter",
    '# smtp.login("ada", "hunter")',
    "# old: hunterQx7Lm2Zp9Rt4Vw8Yb3Nc",
    '"""\nsmtp.login("ada", "hunter")\n"""',
    'Mailbox("ada", "hunter2!Winter")',
    'DB_PASSWORD_PROD = "hunter"',
    'TOKEN_HF = "hunter"',
    'user, password = "ada", "hunter"',
    'config.set("password", "hunter")',
    'config = {"aws_secret_access_key": b"hunter"}',
    'SECRET = "hunter, and the line is cut',
    'SECRET = (\n    "a"\n    "hunter"\n)',
    'KEY = """\n-----BEGIN RSA PRIVATE KEY-----\nhunter\n-----END RSA PRIVATE KEY-----\n"""',
)
IN_TEXT = (
    "HF_TOKEN=hunter gpuwhy tune -- python train.py",
    "python train.py --api-key hunter --lr 3",
    "python train.py '--password=hunter'",
    "python train.py --HF_TOKEN hunter --Password hunter --passwd hunter --auth hunter --db-pass hunter",
    "python train.py postgresql://ada:hun/hunter@db/runs",
    "python train.py --db_password 'a hunter'",
    "pip install torch --index-url https://ada:hunter@mirror.example/simple",
    "HTTPError: 401 for https://api.example/v1?access_token=hunter",
    "ValueError: bad header {'Authorization': 'Bearer hunter'}",
    "OPENAI_KEY=hunter GH_PAT=hunter PGPASSWORD=hunter MY_LAB_KEY=hunter python train.py",
    "$env:KAGGLE_KEY = 'hunter'",
    'setx HF_TOKEN "hunter"',
    "python train.py logger.wandb.api_key=hunter",
    '{\\"client_secret\\": \\"hunter\\"}',
    "fetch --password hunter2024 failed: hunter2024 has expired",
    "docker login -u ada -p hunter registry.example",
    "AuthenticationError: bad password hunter2024",
    '    smtp.login("ada", "hunter")',
    "a line that was cut at https://ada:hunter",
    "The line `login('hunter')` failed.",
)
HARMLESS = (
    'tokenizer.pad_token = "[PAD]"',
    'model = AutoModel.from_pretrained("Qwen/Qwen2.5-7B-Instruct", token=args.token).to("cuda")',
    'token = os.environ["HF_TOKEN"]',
    'password = os.getenv("DB_PASSWORD")',
    'rows.sort(key=lambda row: row["score"])',
    'loader = DataLoader(hf_dataset_for_training, collate_fn=pick("token", "label"), num_workers=4)',
    'out = model.generate(max_new_tokens=128, image_key="pixel_values")',
    "step()  # don't call it (it's slow) # really",
    'TOKEN_COL = "input_ids"',
    "# from transformers import Wav2Vec2ForSequenceClassification",
    'use_auth_token=True, revision="main", device_map="auto",',
    'for token in tokens: print("next")',
    'run("python -u hf_train_ViT.py --use_auth_token --num_workers 4 --pad_token <pad>")',
    'os.chdir("/data/sk-learn-experiments/hf_env_A100")',
    'print("forward pass: done", "author: ada")',
    f'model = load("org/name", revision="{"3fa9c07b" * 5}")',
    'WEIGHTS_KEY, image_token = "state_dict", "<image>"',
    'headers = {"Authorization": f"Bearer {token}"}',
)
HARMLESS_TEXT = (
    "token_ids=[101, 2054] tokenizer=bert-base-uncased max_new_tokens=128 eos_token: </s> tokens/s: 5120",
    "TOKENIZERS_PARALLELISM=false HF_TOKEN=$HF_TOKEN python train.py --tokenizer_name gpt2 --token_file ~/token",
    "CUDA_VISIBLE_DEVICES=GPU-2f8168e8-7c1d-4b0a-9e3f-5a6b7c8d9e0f,MIG-0ac2d218-11aa-5bcd-8e21-77f0c3d94b6a",
    f"/home/ada/.cache/huggingface/hub/models--gpt2/snapshots/{'607a30d7' * 5}/config.json",
    r"C:\Users\ada\AppData\Local\Temp\torchinductor_ada\x7\cx7kq2vzj4wmh5b3ndy6tfgr2lqp.py",
    f"commit {'3fa9c07b' * 5}, sha256:{'9be1f04c' * 8}, at 0x7f3a9c07b1e0",
    "undefined symbol: _ZN3c104cuda9SetDeviceEi5f8qZxKv, in sm80_xmma_gemm_f16f16_f16f32_tilesize128x128x32",
    "Unexpected key: 'layer1.0.conv1.weight'. KeyError: 'input_ids'. Invalid token passed.",
    "pip install git+ssh://git@github.com/org/name https://download.pytorch.org/whl/cu126/torch-2.7.1%2Bcu126.whl",
    "    model = load(name, token=args.token, use_auth_token=True)",
)


def every_form(report):
    shown = Shown.of(report)
    forms = [rendered(report, format) for format in FORMATS]
    return "".join([*forms, fragment(replace(report, ranks=())), str(shown.findings), str(shown.to_dict())])


@pytest.mark.parametrize("code", IN_SOURCE)
def test_a_secret_in_the_source_is_hidden(code):
    report = full("Slow", code)
    rows = code.split("\n")
    report = replace(report, patch=f"@@ -0,0 +1,{len(rows)} @@\n" + "".join(f"+{row}\n" for row in rows))
    assert "hunter" not in every_form(report)
    once = gate.passed(report)
    assert (once.findings[0].fix.text, gate.passed(once)) == (f"Slow {gate.KEEP_YOURS}", once)
    assert Secrets({}).in_code(code).count("\n") == code.count("\n")


@pytest.mark.parametrize("text", IN_TEXT)
def test_a_secret_in_a_command_or_a_message_is_hidden(text):
    report = full(text, "train()")
    assert "hunter" not in every_form(report)


def test_a_value_that_is_known_to_be_secret_is_hidden_everywhere(monkeypatch):
    monkeypatch.setenv("LAB_TOKEN", "swordfish")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "disabled")
    report = full("Neither swordfish nor hunter was disabled", 'password = "hunter"')
    assert "Neither <token> nor <token> was disabled" in words(report)
    assert "swordfish" not in every_form(report) and "hunter" not in every_form(report)


@pytest.mark.parametrize("code", HARMLESS)
def test_ordinary_code_stays_as_it_is(code):
    assert Secrets({}, code=[code]).in_code(code) == code


def test_the_key_of_a_tracker_on_ones_own_server_is_hidden():
    assert Secrets({}).in_code(f'start("local-{"0a1b" * 10}")') == 'start("<token>")'


def test_a_forum_post_names_no_node():
    report = replace(full("Slow", "train()"), verdict="Rank 1 on node bigiron is slow.")
    report = replace(report, ranks=({"rank": 1, "host": "bigiron.lab"},))
    assert "bigiron" not in rendered(report, "markdown")


@pytest.mark.parametrize("text", HARMLESS_TEXT)
def test_ordinary_text_stays_as_it_is(text):
    assert Secrets({}).in_text(text) == text


def test_a_token_with_no_name_and_no_known_prefix_is_hidden():
    draw = random.Random(0)
    tokens = ["".join(draw.choices(string.ascii_letters + string.digits, k=32)) for _ in range(300)]
    assert sum(token in Secrets({}).in_text(f"401 for {token}.") for token in tokens) <= 3


def test_a_password_that_is_also_a_folder_leaves_paths_whole():
    shown = Secrets({"DB_PASSWORD": "ubuntu"}).in_text("/home/ubuntu/train.py was refused with ubuntu")
    assert shown == "/home/ubuntu/train.py was refused with <token>"


def test_a_quote_that_begins_after_a_secrets_name_does_not_show_it():
    for length in range(60, 130, 3):
        text = f"run --password hunter {'x' * length} Expected all tensors to be on the same device"
        assert "hunter" not in str(gpuwhy.explain(text).to_dict())


def test_errors_and_questions_pass_the_same_filter(capsys):
    assert main(["explain", "HF_TOKEN=hunter python train.py"]) == 2
    with pytest.raises(SystemExit):
        main(["gpus", "--password", "hunter"])
    Dialogue(asked := io.StringIO(), "posix").say("It adds https://ada:hunter@mirror.example", ["api_key: hunter"])
    said = capsys.readouterr().err + asked.getvalue()
    assert (said.count("<token>"), "hunter" in said) == (4, False)


@pytest.mark.parametrize(
    "piece",
    ["token=", "key=a,", "key ", "--key=", "://", "://a:", "?a=", "a/", "hf_", "aB3", '"', "(", "#login('", "curl "],
)
def test_the_time_grows_no_faster_than_the_text(piece):
    def seconds(size):
        text, began = piece * (size // len(piece)), time.process_time()
        Secrets({}).in_text(text), Secrets({}).in_code(text)
        return time.process_time() - began

    assert seconds(40_000) < 30 * max(seconds(4_000), 0.005)  # a square would be 100 times


@pytest.mark.parametrize("format", FORMATS)
def test_a_record_that_holds_secrets_is_filtered_when_it_is_shown(tmp_path, capsys, format):
    record = shutil.copytree(Path(__file__).parents[1] / "run/records/format-1", tmp_path / "record")
    file = next(record.glob("process-*"))
    file.write_text(file.read_text().replace('"code":"', '"code":"login(\\"hunter\\"); '))
    main(["show", str(record), "--format", format, "--verbose"])
    shown = capsys.readouterr().out
    assert ("login(" in shown, "hunter" in shown) == (True, False)


def test_a_record_keeps_only_the_harmless_values_of_a_command():
    typed = "yolo classify train workers=0 model=a.yaml --key hunter2 -b 64 --arch resnet18 swordfish --tag=letmein"
    kept = " ".join(commands.for_record(typed.split())).replace(MARK, "?")
    assert kept == "yolo classify train workers=0 model=a.yaml --key ? -b 64 --arch resnet18 ? --tag=?"
    assert commands.for_record(["python", "train.py", "swordfish"])[2] == MARK
