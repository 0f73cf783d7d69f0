"""Jobs, and how they and plain loops stop."""

import json
import os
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
                    seen.append((job.epoch, job.rows_taken, task.rows))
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

    def test_a_second_job_on_one_engine_takes_all_of_its_own_rows(self):
        engine = chain(headrace.World.join(), [50])
        for name, rows in ("first", 4), ("second", 3), ("third", 9):
            with headrace.Job(engine, self.folder / name, rows=rows, shuffle=False) as job:
                for task in job:
                    job.run(task, row_number, multiplying(1))
        self.assertEqual(first(engine.parameter("w0")), 50 - 10 - 6 - 45)
        with self.assertRaisesRegex(headrace.ArgumentError, "taken 16 steps already"):
            headrace.Job(engine, self.folder / "fourth", steps=5)

    def test_a_hosts_own_checkpoint_in_the_wrong_place_is_not_passed_over(self):
        engine = chain(headrace.World.join(), [50])
        engine.train(queue_of(1), multiplying(1))
        engine.save(self.folder)
        engine.await_save()
        [saved] = self.folder.iterdir()

        engine = chain(headrace.World.join(), [0])
        with self.assertRaisesRegex(headrace.FileError, f"{saved.name}; move it into"):
            headrace.Job(engine, self.folder, steps=2)
        (self.folder / "checkpoints").mkdir()
        saved.rename(self.folder / "checkpoints" / saved.name)
        with headrace.Job(engine, self.folder, steps=2) as job:
            self.assertEqual((job.step, first(engine.parameter("w0"))), (1, 49))

    def test_a_log_that_a_tool_has_rewritten_still_gets_each_step_once(self):
        log = self.folder / "metrics.jsonl"

        def train(**settings):
            with headrace.Job(chain(headrace.World.join(), [50]), self.folder, **settings) as job:
                for task in job:
                    job.run(task, lambda rows: {None: vector(1)}, multiplying(1))
            return [json.loads(line) for line in log.read_text().splitlines()]

        train(steps=2)
        lines = train(steps=4, final_checkpoint=False)
        log.write_text("".join(json.dumps(line, sort_keys=True) + "\n" for line in lines))
        self.assertEqual([line["step"] for line in train(steps=5)], [1, 2, 3, 4, 5])

    def test_it_goes_back_after_the_working_folder_has_changed(self):
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)
        with headrace.Job(chain(headrace.World.join(), [50]), "out", rows=2) as job:
            os.chdir("out")
            job.request_save("start")
            for task in job:
                job.run(task, row_number, multiplying(1))
            job.go_back("start")
            self.assertEqual(job.step, 0)

    def test_a_requested_save_is_not_dropped_in_silence(self):
        with headrace.Job(chain(headrace.World.join(), [50]), self.folder, rows=2) as job:
            job.request_save("start")
            job.run(job.next(), row_number, multiplying(1))
            job.request_save("middle")
            with self.assertRaisesRegex(headrace.Error, '"middle" is not saved yet'):
                job.go_back("start")
            for task in job:
                job.run(task, row_number, multiplying(1))
            with self.assertRaisesRegex(headrace.Error, "the job has ended"):
                job.request_save("end")
            job.go_back("middle")
            self.assertEqual(job.step, 1)

    def test_a_save_that_one_rank_alone_requests_is_refused_on_all(self):
        def rank(world):
            engine = chain(world, [2, 3], **{"headrace.wait_limit_seconds": 60})
            with headrace.Job(engine, self.folder, rows=2) as job:
                if world.rank == 0:
                    job.request_save("alone")
                with self.assertRaisesRegex(headrace.MismatchError, "preparing a job's save"):
                    job.run(job.next(), row_number, multiplying(2))

        on_ranks(2, rank)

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
