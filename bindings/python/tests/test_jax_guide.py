"""The trainer of docs/bindings/jax.md."""

import json
import os
import sys

from headrace._native import command_path
from support import BINDING, ROOT, Test, code_blocks, launch, needs, run

TRAINER = BINDING / "examples" / "jax_trainer.py"


@needs("jax", "optax")
class GuideTest(Test):
    def test_the_guide_shows_the_example(self):
        [shown] = code_blocks("bindings/jax.md", "python")
        self.assertEqual(shown, TRAINER.read_text().split('"""\n\n')[1])

    def test_it_learns_alike_on_any_stages_and_after_interrupts(self):
        environment = os.environ | {
            "XLA_FLAGS": "",  # As a user has them.
            "JAX_COMPILATION_CACHE_DIR": str(self.folder / "cache"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        losses = []
        for ranks in (2, 1):
            out = self.folder / str(ranks)
            launch(ranks, TRAINER, out, 30, env=environment)
            lines = (out / "metrics.jsonl").read_text().splitlines()
            losses.append([json.loads(line)["loss"] for line in lines])
        self.assertEqual(losses[0], losses[1])
        self.assertLess(losses[0][29], losses[0][0] - 2)

        interrupter = ROOT / "bindings" / "together" / "interrupt.py"
        command = "--headrace", command_path(), "--", sys.executable, TRAINER
        run(sys.executable, interrupter, *command, env=environment)
