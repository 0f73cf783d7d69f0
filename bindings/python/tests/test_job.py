"""Jobs, and how they and plain loops stop."""

import sys

import headrace
from headrace import TaskKind
from headrace._native import command_path
from support import BINDING, ROOT, TESTS, Test, code_blocks, launch, needs, on_ranks, run
from test_engine import chain, first, multiplying, queue_of, vector

TRAINER = BINDING / "examples/trainer.py"


def row_number(rows):
    return {None: vector(rows[0] + 1)}


class JobTest(Test):
    def test_a_job_stops_on_request_and_goes_on_from_the_same_row(self):
        engine = chain(headrace.World.join(), [50])

        def attempt():
            seen = []
            with headrace.Job(engine, self.folder, rows=4, epochs=2, shuffle=False) as job:
                for task in job:
                    seen.append((job.epoch, job.row, task.rows))
                    if job.step == 2:
                        job.set_blob(b"third")
                        engine.request_stop()
                    job.run(task, row_number, multiplying(1))
                blob = job.checkpoint and job.checkpoint.blob
                return seen, job.stop_reason, blob, first(engine.parameter("w0"))

        steps = [(epoch, row, [[row]]) for epoch in range(2) for row in range(4)]
        self.assertEqual(attempt(), (steps[:3], 1, None, 44))
        self.assertEqual(attempt(), (steps[3:], 0, b"third", 30))

    def test_an_evaluation_may_be_longer_than_the_queue(self):
        def rank(world):
            with headrace.Job(
                chain(world, [2, 3]), self.folder, steps=1, evaluation_rows=199
            ) as job:
                job.run(job.next(), lambda rows: {None: vector(0.5)}, multiplying(2))
                loss = job.run(job.next(), row_number, multiplying(2)).loss
                return loss, job.next().kind

        self.assertEqual(on_ranks(2, rank), [(0.5 * 2 * 100, TaskKind.DONE)] * 2)

    def test_it_goes_back_to_a_named_checkpoint_and_refuses_other_facts(self):
        engine = chain(headrace.World.join(), [50])
        settings = {"rows": 3, "shuffle": False}
        with headrace.Job(engine, self.folder, facts={"data": "a"}, **settings) as job:
            for task in job:
                if job.run(task, row_number, multiplying(1)).step == 2:
                    job.request_save("second")
            job.go_back("second")
            self.assertEqual((job.step, job.last_step, first(engine.parameter("w0"))), (2, 3, 47))
        with self.assertRaisesRegex(headrace.Error, "data"):
            headrace.Job(engine, self.folder, facts={"data": "b"}, **settings)

    def test_every_rank_hears_one_ranks_request_to_stop(self):
        def rank(world):
            engine = chain(world, [2, 3])
            before = engine.train(queue_of(1), multiplying(2)).should_stop
            if world.rank == 1:
                engine.request_stop(15)
            result = engine.train(queue_of(1), multiplying(2))
            return before, result.should_stop, result.stop_reason

        self.assertEqual(on_ranks(2, rank), [(False, True, 15)] * 2)


class SignalsTest(Test):
    def ending(self, case, ranks=1):
        return launch(ranks, TESTS / "interrupted.py", case, self.folder).splitlines()

    def test_a_loop_that_ignores_the_stop_is_interrupted_on_all_ranks_and_can_save(self):
        self.assertEqual(self.ending("unheeded", ranks=2), ["saved step 3"] * 2)

    def test_a_second_ctrl_c_cancels_but_an_echo_does_not(self):
        self.assertEqual(self.ending("twice"), ["outlived the echo", "interrupted"])

    def test_a_program_that_has_finished_training_ends_on_one_ctrl_c(self):
        self.assertEqual(self.ending("idle"), ["interrupted"])

    def test_sigterm_saves_a_job_and_exits_with_its_status(self):
        self.assertEqual(self.ending("terminated"), ["status 143", "resumes at step 3"])

    def test_a_programs_own_handler_is_left_alone(self):
        self.assertEqual(self.ending("handled"), ["handled", "should_stop False"])

    def test_a_forked_loader_outlasts_ctrl_c_under_a_job(self):
        self.assertEqual(self.ending("forked"), ["the child's status is 0"])


@needs("numpy")
class GuideTest(Test):
    def test_the_guides_trainer_learns_alike_on_one_and_two_ranks(self):
        self.assertEqual(code_blocks("bindings/python.md", "python")[0], TRAINER.read_text())
        alone = run(sys.executable, TRAINER, self.folder / "one", 60)
        self.assertEqual(launch(2, TRAINER, self.folder / "two", 60), alone)
        losses = [float(line.split()[-1]) for line in alone.splitlines()]
        self.assertLess(losses[-1], losses[0] / 20)

    def test_it_resumes_to_the_same_bits_after_each_ctrl_c(self):
        driver = [sys.executable, ROOT / "bindings/together/interrupt.py"]
        run(*driver, "--headrace", command_path(), "--", sys.executable, TRAINER)
