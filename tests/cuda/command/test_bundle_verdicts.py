"""How scripts/gpu-check's bundle decides, from its steps' figures, whether a GPU has passed."""

import contextlib
import io
import math
import tempfile
import unittest
from pathlib import Path

from agreement import judge_real_size
from evidence import Summary
from gpu_workloads import OFFLOAD, SPEED, TRANSFERS
from kernel_profile import Profile
from llama_targets import judge_llama
from llama_workloads import TIMED
from offload_targets import JOBS, judge_offload
from targets import judge_peers, judge_speed, judge_transfers, judge_update
from verdicts import Verdict


def met(verdicts):
    return {verdict.name: verdict.met for verdict in verdicts}


def side(step_seconds, last_loss=9.0, peak=700e12):
    seconds = [50.0] * SPEED.warm_up + [step_seconds] * 3
    return {"seconds": seconds, "losses": [11.0, last_loss], "peak": peak}


class TargetsTest(unittest.TestCase):
    def test_a_kernel_needs_four_fifths_of_a_copy(self):
        verdicts = judge_update({"update": {"copy": 3e12, "quick": 2.41e12, "slow": 2.39e12}})
        self.assertEqual(met(verdicts), {"quick": True, "slow": False})

    def test_training_must_be_a_tenth_faster_than_the_faster_compiled_peer(self):
        peers = {"compiled-autocast": side(0.2), "compiled-bf16-weights": side(0.11)}
        for seconds, expected in [(0.099, True), (0.101, False)]:
            self.assertIs(met(judge_peers(peers | {"headrace": side(seconds)}))["GPT-2"], expected)

    def test_the_target_is_not_judged_without_a_compiled_peer(self):
        sides = {"headrace": side(0.01), "compiled-autocast": side(1), "compiled-bf16-weights": {}}
        self.assertEqual(met(judge_peers(sides)), {"compiled-autocast": True})

    def test_a_side_is_held_against_the_best_peak(self):
        (verdict,) = judge_speed({"headrace": side(0.128), "eager-autocast": side(1, peak=800e12)})
        # A token takes 6 × (123,532,032 weights + 9,437,184 for attention) FLOP.
        self.assertIn("256,000 tokens/s, 128.0 ms a step, 25.5% of 800 TFLOP/s", verdict.figures)

    def test_a_side_that_does_not_learn_misses(self):
        for loss in (11.0, math.nan):
            self.assertEqual(met(judge_speed({"headrace": side(0.1, loss)})), {"headrace": False})

    def test_every_path_must_give_the_same_bits(self):
        def job(bits):
            return {"seconds": [0.1] * (TRANSFERS.warm_up + 1), "bits": bits, "transports": []}

        others = {"transfers-none": job("a"), "transfers-staged": job("a")}
        for direct, expected in [(job("a"), True), (job("b"), False), ({}, False)]:
            verdicts = judge_transfers(others | {"transfers-direct": direct})
            self.assertIs(met(verdicts)["bits by path"], expected)

    def test_offload_must_change_no_bit_and_zero_3_only_the_rounding(self):
        seconds = [9.0] * OFFLOAD.warm_up + [0.25]
        job = {"seconds": seconds, "losses": [5.0], "bits": "a", "bytes": 4 << 20}
        job["forecast_bytes"] = 3 << 20

        def missed(name, figures):
            verdicts = judge_offload(dict.fromkeys(JOBS, job) | {name: figures})
            return [verdict.name for verdict in verdicts if verdict.met is False]

        self.assertEqual(missed("zero-0", job | {"bits": "b", "losses": [5.001]}), [])
        self.assertEqual(missed("zero-0", job | {"losses": [5.01]}), ["ZeRO 3 loss"])
        self.assertEqual(missed("offload-activations", job | {"bits": "b"}), ["bits by offload"])
        self.assertEqual(missed("zero-3-file-stages", {}), ["bits under ZeRO 3"])
        shown = judge_offload({"zero-3": job})[0].figures
        self.assertEqual(shown, "250.0 ms a step, 4 MiB of the GPU, and 3 MiB forecast")

    def test_llama_must_agree_in_each_job_and_learn_while_it_is_timed(self):
        exact = {"loss": [10.0], "norm": [2.0]}
        check = {"exact": exact, "own": exact | {"norm": [2.01]}, "bits": {"1": "a", "2": "b"}}
        timing = {"seconds": [9.0] * TIMED.warm_up + [0.5], "losses": [10.0, None]}
        verdicts = judge_llama({"llama-lora-fp32": check, "llama-full-speed": timing})
        self.assertEqual(
            met(verdicts),
            {
                "lora fp32 loss": True,
                "lora fp32 norm": False,
                "lora fp32 bits by stages": False,
                "full bf16 speed": False,
            },
        )
        self.assertIn(f"{2 * TIMED.step_tokens():,} tokens/s", verdicts[-1].figures)

    def test_a_rehearsal_can_miss_anything_but_a_speed(self):
        for is_rehearsal, expected in [(False, ["speed", "bits"]), (True, ["bits"])]:
            with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
                summary = Summary(Path(folder) / "summary.txt", is_rehearsal)
                summary.add_verdict(Verdict("speed", False, "", is_of_speed=True))
                summary.add_verdict(Verdict("bits", False, ""))
                summary.add_verdict(Verdict("figure", None, ""))
            self.assertEqual(summary.failures, expected)


class AgreementTest(unittest.TestCase):
    def judge(self, precision, loss=10.0, norm=2.0, bits="aaa"):
        figures = {
            "exact": {"loss": [11.0, 10.0], "norm": [3.0, 2.0]},
            "own": {"loss": [11.0, loss], "norm": [3.0, norm]},
            "bits": dict(zip("124", bits, strict=False)),
        }
        return [verdict.met for verdict in judge_real_size({f"real-size-{precision}": figures})]

    def test_bf16s_error_is_too_much_for_fp32(self):
        self.assertEqual(self.judge("fp32", loss=10.00005, norm=2.0001), [True, True, True])
        self.assertEqual(self.judge("fp32", loss=10.005, norm=2.02), [False, False, True])
        self.assertEqual(self.judge("bf16", loss=10.005, norm=2.02), [True, True, True])
        self.assertEqual(self.judge("bf16", loss=9.98, norm=2.04), [False, False, True])

    def test_a_number_that_is_not_finite_misses(self):
        self.assertEqual(self.judge("bf16", loss=None, norm=math.nan), [False, False, True])

    def test_all_three_layouts_must_give_the_same_bits(self):
        for bits in ("aab", "aa"):
            self.assertEqual(self.judge("fp32", bits=bits), [True, True, False])


class ProfileTest(unittest.TestCase):
    def setUp(self):
        ours = "void headrace::gpu::(anonymous namespace)::norm<float, 4>(headrace::gpu::Rows, int)"
        events = [{"cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": 0, "dur": 900}, {}]
        for began in (1000, 0):
            events += [
                {"cat": "kernel", "name": ours, "ts": began, "dur": 100, "args": {"grid": [1]}},
                {
                    "cat": "kernel",
                    "name": ours,
                    "ts": began + 200,
                    "dur": 500,
                    "args": {"grid": [5]},
                },
                # On another stream, meanwhile.
                {"cat": "gpu_memcpy", "name": "Memcpy (Pinned)", "ts": began + 250, "dur": 50},
            ]
        self.profile = Profile(events, steps=2, step_seconds=1e-3)

    def test_kernels_by_name(self):
        expected = [
            "3 launches a step, busy for 0.60 ms of 1.00: 40.0% idle",
            " share  launches   us each  kernel",
            " 60.0%         2     300.0  norm<float, 4>",
            "  5.0%         1      50.0  Memcpy (Pinned)",
        ]
        self.assertEqual(self.profile.table(by_grid=False), expected)

    def test_kernels_by_grid(self):
        expected = [
            " 50.0%         1     500.0  norm<float, 4> [5]",
            " 10.0%         1     100.0  norm<float, 4> [1]",
        ]
        self.assertEqual(self.profile.table(by_grid=True)[2:4], expected)
