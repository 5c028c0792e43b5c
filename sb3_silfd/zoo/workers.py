"""Carrying out a sweep's runs, in local processes or on a Ray cluster. A run that fails or dies gives an ``error``."""

import multiprocessing
import os
import signal
import socket
import threading
import time
import traceback
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import torch as th

from sb3_silfd.utils.optional import require
from sb3_silfd.zoo.algorithms import algorithm_class
from sb3_silfd.zoo.demo_sources import is_made, located
from sb3_silfd.zoo.experiment import Experiment
from sb3_silfd.zoo.launch import check_env
from sb3_silfd.zoo.sweep_file import Run

Outcome = dict[str, Any]
LOG_NAME = "log.txt"


def _error(error: BaseException) -> Outcome:
    return {"error": f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"}


def execute(run: Run, runs_folder: Path) -> Outcome:
    """Train one model, in a folder of its own that is a log folder to the zoo. Its output goes to a file there."""
    folder = runs_folder / run.name
    folder.mkdir(parents=True, exist_ok=True)  # an earlier attempt keeps its model, under the zoo's numbering
    with open(folder / LOG_NAME, "a", encoding="utf-8", buffering=1) as log, redirect_stdout(log), redirect_stderr(log):
        try:
            th.set_num_threads(1)
            check_env(run.env, run.gym_packages)
            settings = located(run.settings, run.data.folder)
            device = settings.pop("device", "auto")
            if device.startswith("cuda") and not th.cuda.is_available():  # SB3 would take the CPU without a word
                raise ValueError(f"`device: {device}` needs a GPU, and torch finds none")
            experiment = Experiment.of(
                run.algo,
                run.env,
                settings,
                str(folder),
                seed=run.seed,
                eval_freq=-(-run.settings["n_timesteps"] // run.n_evaluations),
                n_eval_episodes=run.eval_episodes,
                n_eval_envs=run.eval_envs,
                verbose=1,
                device=device,
            )
            experiment.first_evaluation, experiment.clock = 0, time.process_time
            if run.deterministic is not None:
                experiment.deterministic_eval = run.deterministic
            if is_made(run.settings.get("demos")):
                experiment.demos = run.data.made(run.env, run.settings["demos"])
            model, _ = experiment.setup_experiment()
            experiment.run(model, run.final_episodes)
            experiment.save_trained_model(model)
            return experiment.outcome()
        except Exception as error:
            traceback.print_exc()
            return _error(error)


def _work(run: Run, runs_folder: Path, connection: Connection) -> None:
    def exit_with_parent() -> None:
        connection.poll(None)  # the parent sends nothing, so this returns when it is gone
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    threading.Thread(target=exit_with_parent, daemon=True).start()
    connection.send(execute(run, runs_folder))


def run_locally(runs: Sequence[Run], runs_folder: Path, jobs: int) -> Generator[tuple[Run, Outcome]]:
    """Give each run a process, ``jobs`` at a time, and yield outcomes as they come."""
    # Runs share no state, and a fork server pays for the imports once. torch imports _dynamo with its first optimizer.
    context: Any = multiprocessing.get_context("forkserver" if os.name == "posix" else "spawn")
    modules = dict.fromkeys(name for run in runs for name in (algorithm_class(run.algo).__module__, *run.gym_packages))
    context.set_forkserver_preload([__name__, "torch._dynamo", *modules])
    waiting = deque(runs)
    running: dict[Any, tuple[Run, Any]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                ours, theirs = context.Pipe()
                run = waiting.popleft()
                process = context.Process(target=_work, args=(run, runs_folder, theirs))
                process.start()
                theirs.close()
                running[ours] = run, process
            ready: list[Any] = wait(list(running))
            for connection in ready:
                run, process = running.pop(connection)
                with connection:
                    try:
                        outcome = connection.recv()
                    except EOFError, ConnectionError:
                        process.join()
                        outcome = {"error": f"The run's process died with exit code {process.exitcode}"}
                process.join()
                yield run, outcome
    finally:
        for _, process in running.values():
            process.kill()
            process.join()


def run_on_ray(runs: Sequence[Run], runs_folder: Path, address: str) -> Generator[tuple[Run, Outcome]]:
    """Give each run one CPU of a running Ray cluster, and yield outcomes as they come."""
    url = urlsplit(address if "//" in address else f"//{address}")
    if url.port:  # Ray itself would retry for minutes
        try:
            socket.create_connection((url.hostname, url.port), timeout=10).close()
        except OSError as error:
            raise ConnectionError(f"No Ray cluster answers at {address}: {error}") from error
    ray = require("ray", "ray")
    with ray.init(address=address, log_to_driver=False, logging_level="error"):
        # A new worker for each run, as locally. One retry covers a lost node.
        task = ray.remote(num_cpus=1, max_calls=1, max_retries=1)(execute)
        pending = {task.remote(run, runs_folder): run for run in runs}
        while pending:
            (reference,), _ = ray.wait(list(pending))
            try:
                outcome = ray.get(reference)
            except ray.exceptions.RayError as error:
                outcome = _error(error)
            yield pending.pop(reference), outcome
