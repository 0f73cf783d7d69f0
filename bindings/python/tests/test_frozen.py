"""What headrace.torch and headrace.jax 0.2 stored goes on as plain PyTorch and JAX do."""

import runpy
import shutil

import headrace
from support import ROOT, Test, has, needs

if has("torch"):
    import torch
    from headrace.torch import Job
    from torch_support import assert_close
if has("jax", "optax"):
    import jax
    import jax_support
    import optax

RELEASE = ROOT / "tests" / "frozen" / "0.2"
SAVED_STEP, LAST_STEP = 2, 4


@needs("torch")
class TorchTest(Test):
    def setUp(self):
        super().setUp()
        self.program = runpy.run_path(RELEASE / "torch_job.py")
        self.engine = self.program["start"](headrace.World.join())

    def check_goes_on(self, losses):
        model, each = self.program["make_model"](), self.program["MICRO_BATCHES"]
        optimizers = self.program["make_optimizers"](model.parameters())
        schedulers = [self.program["make_scheduler"](optimizer) for optimizer in optimizers]
        expected = []
        for step in range(LAST_STEP):
            batches = self.program["BATCHES"][step * each : (step + 1) * each]
            loss = sum(torch.nn.functional.mse_loss(model(x), y) for x, y in batches) / each
            model.zero_grad()
            loss.backward()
            for stepped in optimizers + schedulers:
                stepped.step()
            expected.append(loss.item())

        assert_close(losses, expected[SAVED_STEP:])
        weights = dict(model.named_parameters()) | dict(model.named_buffers())
        assert_close(self.engine.gather_parameters(), weights)

    def test_a_job(self):
        out = shutil.copytree(RELEASE / "files" / "torch" / "job", self.folder / "job")
        with Job(self.engine, out, steps=LAST_STEP) as job:
            self.assertEqual(job.client_state, {"best": 0.5})
            losses = [job.run(task).item() for task in job]
        self.check_goes_on(losses)

    def test_a_tagged_checkpoint(self):
        _, state = self.engine.load_checkpoint(RELEASE / "files" / "torch" / "tagged", "chosen")
        self.assertEqual(state, {"epoch": 7})
        self.check_goes_on([self.engine.train_batch().item() for _ in range(SAVED_STEP, LAST_STEP)])


@needs("jax", "optax")
class JaxTest(Test):
    def test_a_checkpoint(self):
        program = runpy.run_path(RELEASE / "jax_job.py")
        with program["start"](headrace.World.join()) as engine:
            engine.load(RELEASE / "files" / "jax")
            for batch in program["BATCHES"][SAVED_STEP:]:
                engine.train_batch(*batch)
            got = engine.fetch_parameters()

        @jax.grad
        def gradient(parameters, x, targets):
            return program["loss"](x @ parameters[0]["w"] @ parameters[1]["w"], targets)

        parameters, optimizer = program["PARAMETERS"], program["make_optimizer"]()
        state = optimizer.init(parameters)
        for batch in program["BATCHES"]:
            updates, state = optimizer.update(gradient(parameters, *batch), state)
            parameters = optax.apply_updates(parameters, updates)
        jax_support.assert_close(got, parameters)
