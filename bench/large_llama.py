"""Trains an adapter on a Llama of 7B random weights, on two stages, and prints each rank's peak.

It writes 13.5 GB to the temporary folder, and takes minutes.
"""

import argparse
import json
import math
import os
import random
import struct
import subprocess
import tempfile
from pathlib import Path

from sides import ranks_environments

# Llama 2 7B's.
BLOCKS, WIDTH, INNER_WIDTH, HEADS, VOCABULARY = 32, 4096, 11008, 32, 32000
STEPS, MICRO_BATCHES = 3, 2


def shapes_of(blocks: int) -> dict[str, list[int]]:
    block = {f"self_attn.{name}_proj": [WIDTH, WIDTH] for name in "qkvo"}
    block |= {f"mlp.{name}_proj": [INNER_WIDTH, WIDTH] for name in ("gate", "up")}
    block["mlp.down_proj"] = [WIDTH, INNER_WIDTH]
    block |= {"input_layernorm": [WIDTH], "post_attention_layernorm": [WIDTH]}
    shapes = {name: [VOCABULARY, WIDTH] for name in ("model.embed_tokens", "lm_head")}
    shapes["model.norm"] = [WIDTH]
    for index in range(blocks):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in block.items()}
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def write_weights(path: Path, blocks: int) -> None:
    """In fp16, as Llama 2's are. Each row is a random stretch of one long run of normal values."""
    draw = random.Random(0)
    count = 1 << 22
    normals = struct.pack(f"<{count}e", *(draw.gauss(0, 0.02) for _ in range(count)))
    shapes = shapes_of(blocks)
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "F16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with path.open("wb", buffering=1 << 22) as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for shape in shapes.values():
            if len(shape) == 1:
                file.write(struct.pack("<e", 1) * shape[0])
                continue
            for _ in range(shape[0]):
                first = draw.randrange(count - shape[1])
                file.write(normals[2 * first : 2 * (first + shape[1])])


def write_job(folder: Path, blocks: int, tokens: int) -> None:
    config = {
        "model_type": "llama",
        "num_hidden_layers": blocks,
        "hidden_size": WIDTH,
        "intermediate_size": INNER_WIDTH,
        "num_attention_heads": HEADS,
        "vocab_size": VOCABULARY,
        "max_position_embeddings": 4096,
    }
    (folder / "config.json").write_text(json.dumps(config))
    write_weights(folder / "model.safetensors", blocks)
    draw = random.Random(1)
    with (folder / "records.jsonl").open("w") as file:
        for _ in range(MICRO_BATCHES):
            ids = draw.choices(range(VOCABULARY), k=tokens + 1)
            print(json.dumps({"input_ids": ids}), file=file)


def train(build: Path, folder: Path, settings: list[str]) -> list[int]:
    """Gives each rank's largest resident set, in bytes."""
    command: list[str | Path] = [build / "cli" / "headrace", "train", "--model", folder]
    command += ["--out", folder / "out"]
    flags = f"--lora 16 --quantize nf4 --stages 2 --threads 1 --steps {STEPS} --save-every {STEPS}"
    flags += f" --set train_batch_size={MICRO_BATCHES} --set train_micro_batch_size_per_gpu=1"
    command += ["--data", folder / "records.jsonl", *(f"--set={setting}" for setting in settings)]
    ranks = [
        subprocess.Popen([*map(str, command), *flags.split()], env=os.environ | environment)
        for environment in ranks_environments(build)
    ]
    endings = [os.wait4(rank.pid, 0) for rank in ranks]
    if any(status != 0 for _, status, _ in endings):
        raise SystemExit("bench: the job failed")
    print("CPU seconds:", ", ".join(f"{use.ru_utime + use.ru_stime:.0f}" for _, _, use in endings))
    return [usage.ru_maxrss * 1024 for _, _, usage in endings]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="a Headrace build folder")
    parser.add_argument("--tokens", type=int, default=64, help="in each micro-batch")
    parser.add_argument("--blocks", type=int, default=BLOCKS, help="fewer make a smaller model")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a Headrace setting"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_job(folder, options.blocks, options.tokens)
        peaks = train(options.build, folder, options.set)
        print((folder / "out" / "metrics.jsonl").read_text(), end="")
    each = " + ".join(f"{peak / 2**30:.2f}" for peak in peaks)
    print(f"Peaks: {each} = {sum(peaks) / 2**30:.2f} GiB")


if __name__ == "__main__":
    main()
