"""Runs a job's tasks, in this process or on Dask, with a progress bar and checkpoints."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from os import PathLike
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from gpucausal.dispatch import Device, use_device
from gpucausal.execution.batching import Batches, BatchPolicy
from gpucausal.execution.checkpoint import FORMAT_VERSION, Checkpoint, compute_fingerprint, find_checkpoints
from gpucausal.execution.job import ArrayJob, Job, PartialResult
from gpucausal.execution.progress import Advance, show_progress
from gpucausal.resources.memory import MemorySize, get_available_memory, resolve_memory_limit
from gpucausal.run_log import RunLog

_MAX_UNSAVED_FRACTION = 0.1  # of a job's tasks


@dataclass
class Executor:
    """Where and how the jobs of one run are executed."""

    device: Device  # of this process
    device_name: str  # of the devices that run the tasks
    run_log: RunLog
    memory_limit: int  # bytes per process
    cluster: Any = None
    checkpoint_directory: Path | None = None
    quiet: bool = False
    loaded_checkpoints: set[Path] = field(default_factory=set, init=False)
    exit_callbacks: list[Callable[[], None]] = field(default_factory=list)  # called if the run succeeds
    _job: Job | None = field(default=None, init=False, repr=False)
    _job_cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    def _get_cached(self, job: Job, name: str, create: Callable[[], Any]) -> Any:
        """Only the latest job's values are kept, so that the arrays of the previous one are freed first."""
        if job is not self._job:
            self._job, self._job_cache = job, {}
        if name not in self._job_cache:
            self._job_cache[name] = create()
        return self._job_cache[name]

    def get_local_worker(self, job: Job) -> Any:
        """Return the job's worker in this process."""
        return self._get_cached(job, "worker", lambda: job.create_worker(self.device))

    def get_checkpoint(self, job: Job, part: Any, legacy_key: Callable[[], str] | None) -> Checkpoint | None:
        """Return the checkpoint of one `part` of `job`, or None if the run saves no progress."""
        if self.checkpoint_directory is None:
            return None
        hash_job = self._get_cached(
            job, "hash", lambda: cache(partial(compute_fingerprint, job.definition, job))
        )
        get_key = cache(lambda: compute_fingerprint(hash_job(), self.device_name, part))
        return Checkpoint(self.checkpoint_directory, get_key, legacy_key, self.loaded_checkpoints)

    def run_job(
        self,
        title: str,
        job: Job,
        tasks: range,
        max_batch_size: int | None = None,
        legacy_key: Callable[[], str] | None = None,
        result_bytes: int = 0,
    ) -> PartialResult:
        """Return the merged result of `tasks`. `title` is only displayed."""
        checkpoint = self.get_checkpoint(job, tasks, legacy_key)
        completed, total = checkpoint.load() if checkpoint else (set(), None)
        if completed:
            note = f"{title}: resumed from saved progress, with {len(completed)} of {len(tasks)} done."
            self.run_log.add_note(note)
        pending = deque(task for task in tasks if task not in completed)
        max_unsaved = len(tasks) * _MAX_UNSAVED_FRACTION if checkpoint or self.cluster else None
        policy = BatchPolicy(max_batch_size or len(tasks), max_unsaved, result_bytes)
        iter_batches = self.cluster.iter_batches if self.cluster else self._iter_batches
        with (
            show_progress(title, len(tasks), self.quiet, len(completed)) as advance,
            closing(iter_batches(job, pending, policy, advance)) as batches,
        ):
            start = monotonic()
            for batch_tasks, part in batches:
                total = part if total is None else job.merge_results(total, part)
                completed.update(batch_tasks)
                del part  # it may be as large as the next one
                if checkpoint and policy.is_worth_saving(monotonic() - start):
                    checkpoint.save(completed, total)
        return total or {}

    def collect_arrays(self, title: str, job: ArrayJob, task_count: int) -> list[np.ndarray]:
        """Return the array of each task, in order."""
        arrays = self.run_job(title, job, range(task_count))
        return [arrays[str(task)] for task in range(task_count)]

    def _iter_batches(self, job: Job, pending: deque[int], policy: BatchPolicy, advance: Advance) -> Batches:
        while pending:
            yield policy.run_batch(self.get_local_worker(job), pending, advance)


@contextmanager
def create_executor(
    run_log: RunLog,
    device: str = "auto",
    threads: int | None = None,
    memory: MemorySize = None,
    client: Any = None,
    checkpoint: str | PathLike[str] | None = None,
    quiet: bool = False,
) -> Iterator[Executor]:
    """Yield the executor for the options that the long-running functions share, and log its device."""
    # On a cluster the workers have the GPUs; this process only prepares the data and ranks the results.
    with use_device(device if client is None else "cpu", threads) as local:
        cluster, name, available = None, local.name, local.get_available_memory()
        if client is not None:
            from gpucausal.execution.cluster import Cluster

            cluster = Cluster(client, device, threads)
            name, available = cluster.query_workers()
        run_log.device, limit = name, resolve_memory_limit(memory, min(available, get_available_memory()))
        directory = None if checkpoint is None else Path(checkpoint)
        saved = find_checkpoints(directory) if directory else set()
        executor = Executor(local, name, run_log, limit, cluster, directory, quiet)
        yield executor
        for callback in executor.exit_callbacks:
            callback()
    # A resumed run replaces a file of format 1 by one of format 2, and from then on reads only that.
    loaded = saved & executor.loaded_checkpoints
    if any(not loaded or path.name.startswith(f"v{FORMAT_VERSION}-") for path in saved - loaded):
        amount, scope = ("Some", "That part") if loaded else ("The", "The run")
        run_log.add_note(
            f"{amount} saved progress in {directory} does not match the input, options, device or version, "
            f"or is damaged. {scope} started afresh."
        )
