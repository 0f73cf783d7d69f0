"""What the flags mean, and what the command shows."""

import fcntl
import json
import os
import pty
import random
import re
import struct
import termios

from support import (
    DATA,
    HEADRACE,
    MODEL,
    REFERENCE,
    CommandTest,
    column,
    read_lines,
    reference_rows,
    write_tables,
)

SGD = ["--config", REFERENCE / "sgd" / "ds_config.json"]


class DataTest(CommandTest):
    def test_the_three_formats_give_the_same_rows(self):
        length = 20
        tokens = bytes(random.Random(1).choices(range(32, 127), k=11 * length + 7))
        (self.folder / "a.txt").write_bytes(tokens)
        (self.folder / "a.bin").write_bytes(struct.pack(f"<{len(tokens)}H", *tokens))
        rows = [tokens[row * length :][: length + 1] for row in range(11)]
        for dtype in ("I64", "I32", "U16", "U8"):
            write_tables(self.folder / f"{dtype}.safetensors", dtype, input_ids=rows)

        first, *others = sorted(self.folder.iterdir())
        expected = self.train("--data", first)
        self.assertEqual(column(expected.metrics, "weight"), [11 * length])
        for data in others:
            with self.subTest(data=data.name):
                self.assert_same_bits(self.train("--data", data, "--seq-len", length), expected)

    def test_rows_are_as_long_as_the_model_allows_by_default(self):
        (self.folder / "a.txt").write_text("x" * 96)
        self.assertEqual(self.evaluate("--data", "a.txt")["weight"], 64)

    def test_steps_and_epochs(self):
        a_pass = [16, 32, 48, 64, 80, 87]
        two_passes = a_pass + [87 + samples for samples in a_pass]
        for flags, steps in [
            (["--steps", 2], 2),
            (["--steps", 8], 8),
            (["--epochs", 2], 12),
            (["--epochs", 2, "--steps", 7], 7),
            (["--epochs", 1, "--steps", 7], 6),
        ]:
            with self.subTest(flags=flags):
                job = self.train(*SGD, "--stages", 2, "--replicas", 2, *flags)
                self.assertEqual(column(job.metrics, "samples"), two_passes[:steps])
                self.assertEqual(column(job.metrics, "step"), list(range(1, steps + 1)))

    def test_each_pass_has_its_own_order_whatever_the_layout(self):
        def weights(*flags):
            """Rows differ in their labelled tokens, so these tell which rows each step took."""
            return column(self.train(*SGD, "--epochs", 2, *flags).metrics, "weight")

        in_order, shuffled = weights("--no-shuffle"), weights()
        self.assertEqual(in_order[:6], in_order[6:])
        self.assertNotEqual(shuffled[:6], in_order[:6])
        self.assertNotEqual(shuffled[:6], shuffled[6:])
        self.assertEqual([sum(shuffled[:6]), sum(shuffled[6:])], [sum(in_order[:6])] * 2)
        self.assertEqual(weights("--stages", 2, "--replicas", 4), shuffled)
        self.assertEqual(weights("--set", "train_micro_batch_size_per_gpu=8"), shuffled)
        self.assertNotEqual(weights("--seed", 1), shuffled)

    def test_a_replica_may_get_no_rows_at_all(self):
        ids, _ = reference_rows()
        data = write_tables(self.folder / "one.safetensors", input_ids=ids[:1])
        flags = [*SGD, "--data", data, "--steps", 3]
        self.assert_same_bits(
            self.train(*flags, "--stages", 2, "--replicas", 2), self.train(*flags)
        )

    def test_a_job_without_any_label_fails_and_saves_no_model(self):
        ids, _ = reference_rows()
        labels = [[-100] * len(row) for row in ids]
        data = write_tables(self.folder / "none.safetensors", input_ids=ids, labels=labels)
        flags = "--model", MODEL, "--data", data, "--stages", 2, "--steps", 2
        self.assert_failed(
            self.finish(self.start("train", *flags)), "no step has made an update", data
        )
        self.assertFalse((self.folder / "out" / "model").exists())

    def test_a_step_without_labels_is_skipped_and_has_no_loss(self):
        ids, labels = reference_rows()
        labels[16:32] = [[-100] * 32] * 16
        data = write_tables(self.folder / "gap.safetensors", input_ids=ids, labels=labels)
        job = self.train(*SGD, "--data", data, "--no-shuffle", "--stages", 2, "--steps", 3)
        self.assertEqual(column(job.metrics, "skipped"), [False, True, False])
        self.assertRegex(job.stdout, r"left  1 skipped\n.*\n1 of 3 steps were skipped")
        self.assertEqual(
            [job.metrics[1][k] for k in ("weight", "loss", "perplexity")], [0, None, None]
        )

        data = write_tables(data, input_ids=ids[16:32], labels=labels[16:32])
        self.assertEqual(
            self.evaluate("--data", data), {"weight": 0, "loss": None, "perplexity": None}
        )

    def test_a_job_that_diverges_still_writes_json(self):
        flags = ["--model", MODEL, "--data", DATA, *SGD, "--set", "optimizer.params.lr=1e38"]
        self.assert_failed(self.finish(self.start("train", *flags, "--steps", 3)), "diverged")
        last = read_lines(self.folder / "out" / "metrics.jsonl")[-1]
        self.assertEqual((last["step"], last["grad_norm"], last["skipped"]), (3, None, True))

    def test_it_says_how_the_data_was_read(self):
        tokens = list(random.Random(1).randbytes(99))
        (self.folder / "wide").write_bytes(struct.pack("<99I", *tokens))
        (self.folder / "a.bin").write_bytes(struct.pack("<99H", *tokens))
        wide = ["--data", "wide", "--data-format", "uint32", "--seq-len", 7]
        job = self.train(*wide, "--eval-data", "wide")
        self.assert_same_bits(job, self.train("--data", "a.bin", "--seq-len", 7))
        line = r"wide: 14 rows of 7 predictions, read as .*uint32.*\n"
        self.assertRegex(job.stdout, f"data    {line}eval    {line}")
        self.assertRegex(self.succeed("eval", "--model", MODEL, *wide, "--json").stderr, line)


class ConfigTest(CommandTest):
    def test_defaults_without_a_config(self):
        job = self.train("--eval-data", DATA)
        self.assertEqual(column(job.metrics, "samples"), [32, 64, 87])
        self.assertEqual(column(job.metrics, "lr"), [0.001] * 3)
        self.assertEqual(column(read_lines(job.out / "eval.jsonl"), "step"), [3])
        self.assertEqual(job.stderr, "")
        self.assertEqual(column(self.train("--replicas", 3).metrics, "samples"), [36, 72, 87])

    def test_auto_total_steps_are_those_of_the_job(self):
        config = json.loads((REFERENCE / "adamw" / "ds_config.json").read_text())
        config["scheduler"]["params"]["total_num_steps"] = "auto"
        (self.folder / "auto.json").write_text(json.dumps(config))
        given = self.train("--config", REFERENCE / "adamw" / "ds_config.json", "--steps", 8)
        self.assert_same_bits(self.train("--config", "auto.json", "--steps", 8), given)

    def test_flags_override_set_which_overrides_the_file(self):
        job = self.train(
            *[*SGD, "--stages", 2, "--set", "pipeline.stages=3", "--steps", 1],
            *["--set", "optimizer.params.lr=0.5", "--set", "optimizer.params.lr=0.25"],
            *["--set", "headrace.partition=[1, 13]"],
        )
        self.assertIn("2 stages", job.stdout)
        self.assertEqual(job.metrics[0]["lr"], 0.25)

    def test_notices_are_printed_once(self):
        job = self.train(
            *["--stages", 2, "--replicas", 2, "--steps", 1],
            *["--set", "fp16.enabled=true", "--set", "zero_optimization.overlap_comm=true"],
        )
        lines = job.stderr.splitlines()
        self.assertEqual(len(lines), 2, job.stderr)
        self.assertIn("overlap_comm", lines[0])
        self.assertIn("fp16", lines[1])

    def test_under_a_launcher_it_is_one_rank(self):
        launched = self.train(*SGD, "--replicas", 2, launcher=["launch", "-n", 4, "--", HEADRACE])
        self.assertEqual(launched.stdout.count("2 stages x 2 replicas"), 1)
        self.assert_same_bits(launched, self.train(*SGD, "--replicas", 2))


class DisplayTest(CommandTest):
    def printed_steps(self, job, pattern):
        self.assertNotRegex(job.stdout, "[\r\x1b]")
        lines = re.findall(pattern, job.stdout, re.MULTILINE)
        for step, loss in lines:
            self.assertEqual(loss, f"{job.metrics[int(step) - 1]['loss']:.4f}")
        return [int(step) for step, _ in lines]

    def test_plain_lines_away_from_a_terminal(self):
        flags = [*SGD, "--stages", 2, "--steps", 12]
        plain = r"^step +(\d+)/12 +loss (\S+) "
        deepspeeds = r"^steps: (\d+) loss: (\S+) iter time"
        self.assertEqual(self.printed_steps(self.train(*flags), plain), [1, 10, 12])
        every_five = self.train(*flags, "--set", "steps_per_print=5")
        self.assertEqual(self.printed_steps(every_five, deepspeeds), [5, 10])
        self.assertEqual(self.printed_steps(every_five, plain), [])

    def test_a_bar_on_a_terminal(self):
        columns = 64
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        self.addCleanup(os.close, terminal)
        size = struct.pack("HHHH", 24, columns, 0, 0)
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, size)
        self.train(*SGD, "--stages", 2, stdout=terminal, env=os.environ | {"TERM": "xterm"})
        shown = b""
        while b"saved the model" not in shown:
            shown += os.read(screen, 4096)
        bars = re.findall(r"\r\x1b\[K(step [^\r]*)", shown.decode())
        self.assertRegex(bars[-1], r"step 6/6 █+ loss")
        self.assertLess(max(map(len, bars)), columns)

    def test_training_outlives_the_reader_of_its_output(self):
        reader, writer = os.pipe()
        os.close(reader)
        self.addCleanup(os.close, writer)
        self.assertEqual(len(self.train(*SGD, stdout=writer).metrics), 6)

    def test_eval_for_people(self):
        shown = self.succeed("eval", "--model", MODEL, "--data", DATA).stdout
        self.assertRegex(
            shown, r"\Adata .*\nloss: 5\.5235\d+ perplexity: 250\.5\d+ tokens: 1454\n\Z"
        )
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_eval_scores_random_weights_only_if_asked(self):
        model = self.write_model()
        command = ["eval", "--model", model, "--data", DATA]
        self.assert_failed(self.finish(self.start(*command)), model, "has no weights")
        shown = self.succeed(*command, "--random-weights", "--seed", 4).stdout
        self.assertIn("random weights from seed 4", shown)
        (model / "pytorch_model.bin").write_text("weights")
        for attempt in ([*command, "--random-weights"], ["train", *command[1:]]):
            self.assert_failed(self.finish(self.start(*attempt)), "pytorch_model.bin")

    def test_info(self):
        shown = self.succeed("info").stdout
        facts = dict(line.split(maxsplit=1) for line in shown.splitlines())
        self.assertEqual(self.succeed("--version").stdout, f"headrace {facts['version']}\n")
        self.assertIn("fp32 with", facts["kernels"])
        self.assertIn("tcp", facts["ucx"])
