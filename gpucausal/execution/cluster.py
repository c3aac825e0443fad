"""Runs a job's tasks on the workers of a Dask cluster."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import replace
from math import ceil
from typing import Any

import psutil

from gpucausal import __version__
from gpucausal.dispatch import create_device
from gpucausal.errors import InputError, MissingDependencyError, SchedulerError, import_optional_dependency
from gpucausal.execution.batching import Batch, Batches, BatchPolicy
from gpucausal.execution.job import Job, PartialResult, Worker
from gpucausal.execution.progress import Advance
from gpucausal.resources.threads import limit_blas_threads

distributed = import_optional_dependency("distributed", "Running on a cluster", "dask[distributed]")

_MAX_FAILURES_PER_WORKER = 3  # consecutive ones
_WORKER_TIMEOUT_SECONDS = 120
_BATCH_LOCK = threading.Lock()  # a batch uses all of its worker's threads, and the job's buffers
_Running = dict[Any, tuple[str, list[int]]]  # for each future, its worker's address and the submitted tasks


class _RemoteJob:
    """A job on a Dask worker, where its `Worker` is created on first use."""

    def __init__(self, job: Job, device: str, threads: int | None) -> None:
        self.arguments = job, device, threads
        self.worker: Worker | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _RemoteJob, self.arguments  # omits the worker's state


def _run_batch(remote: _RemoteJob, tasks: list[int], policy: BatchPolicy) -> Batch:
    with _BATCH_LOCK, limit_blas_threads():
        if remote.worker is None:
            job, device, threads = remote.arguments
            threads = threads or distributed.get_worker().state.nthreads
            remote.worker = job.create_worker(create_device(device, threads))
        return policy.run_batch(remote.worker, deque(tasks))


def _describe_worker(device_name: str, dask_worker: Any) -> tuple[str, str, int]:
    device, manager = create_device(device_name, 1), dask_worker.memory_manager
    available = device.get_available_memory()
    if (
        manager.memory_limit
    ):  # below its limit, Dask pauses a worker, or spills the job and so loses its state
        usable = manager.memory_limit * min(
            manager.memory_spill_fraction or 1, manager.memory_pause_fraction or 1
        )
        available = min(available, int(usable) - psutil.Process().memory_info().rss)
    return __version__, device.name, max(available, 0)


class Cluster:
    def __init__(self, client: Any, device: str, threads: int | None) -> None:
        if not isinstance(client, distributed.Client):
            raise InputError(f"`client` must be a dask.distributed.Client, got {type(client).__name__}.")
        self._client, self._device, self._threads = client, device, threads
        # A scheduler in this process reaches the workers, so results need not be copied through it.
        is_local = isinstance(getattr(client.cluster, "scheduler", None), distributed.Scheduler)
        self._is_direct = is_local if client.direct_to_workers is None else client.direct_to_workers
        self._job: Job | None = None
        self._remote_jobs: dict[str, Any] = {}  # futures of the latest job, by worker address

    def query_workers(self) -> tuple[str, int]:
        """Return the names of the workers' devices, and the least available memory among them."""
        remedy = f"Install gpucausal {__version__} on every worker."
        try:
            with self._translate_disconnection():
                self._wait_for_workers()
                descriptions = self._client.run(_describe_worker, self._device)
        except ImportError as error:
            raise MissingDependencyError(
                f"A Dask worker cannot load gpucausal ({error}). {remedy}"
            ) from error
        versions, names, sizes = zip(*descriptions.values(), strict=True)
        if other_versions := set(versions) - {__version__}:
            raise InputError(f"A Dask worker has gpucausal {min(other_versions)}. {remedy}")
        return ", ".join(sorted(set(names))), min(sizes)

    def call_on_workers[Value](self, function: Callable[[], Value]) -> list[Value]:
        with self._translate_disconnection():
            return list(self._client.run(function).values())

    def iter_batches(self, job: Job, pending: deque[int], policy: BatchPolicy, advance: Advance) -> Batches:
        """Yield results as they complete. A worker runs one batch at a time; a lost one is resubmitted."""
        if job is not self._job:
            self._job, self._remote_jobs = job, {}
        running: _Running = {}
        try:
            with self._translate_disconnection():
                completed, failure_count = distributed.as_completed(loop=self._client.loop), 0
                while pending or running:
                    completed.update(self._submit_batches(job, pending, policy, running))
                    tasks, result = self._collect_batches(
                        job, completed.next_batch() if running else [], pending, running
                    )
                    failure_count = 0 if tasks else failure_count + 1
                    if tasks:
                        completed.update(self._submit_batches(job, pending, policy, running))  # before saving
                        advance(len(tasks))
                        yield tasks, result
                        del result
                    elif failure_count >= _MAX_FAILURES_PER_WORKER * len(self._wait_for_workers()):
                        raise InputError(
                            "The cluster's workers keep dying, most often for lack of memory. Give them "
                            "more, or decrease `memory`."
                        )
        finally:
            for future in running:
                future.release()

    def _collect_batches(self, job: Job, futures: list[Any], pending: deque[int], running: _Running) -> Batch:
        """Merge the results of completed `futures` as they are received.

        Re-queue the tasks that did not run.
        """
        all_tasks, total = list[int](), PartialResult()
        while futures:
            address, submitted = running.pop(future := futures.pop())
            try:
                tasks, part = self._client.gather(future, direct=self._is_direct)
            except (CancelledError, distributed.KilledWorker):
                pending += submitted
                self._remote_jobs.pop(address, None)
                continue
            pending += submitted[len(tasks) :]
            total = job.merge_results(total, part) if all_tasks else part
            all_tasks += tasks
            del part  # it may be as large as the next one
        return all_tasks, total

    def _submit_batches(
        self, job: Job, pending: deque[int], policy: BatchPolicy, running: _Running
    ) -> list[Any]:
        """Submit an equal part of `pending` to each idle worker, which runs as many as `policy` allows."""
        addresses, futures = self._wait_for_workers() if pending else [], []
        busy = {address for address, _ in running.values()}
        size = min(ceil(len(pending) / max(len(addresses), 1)), policy.max_tasks)
        if policy.max_unsaved_tasks and addresses:
            policy = replace(policy, max_unsaved_tasks=policy.max_unsaved_tasks / len(addresses))
        for address in addresses:
            if pending and address not in busy and (remote := self._scatter_job(job, address)) is not None:
                tasks = [pending.popleft() for _ in range(min(size, len(pending)))]
                options = {"workers": [address], "allow_other_workers": True, "pure": False}
                futures.append(self._client.submit(_run_batch, remote, tasks, policy, **options))
                running[futures[-1]] = address, tasks
        return futures

    def _scatter_job(self, job: Job, address: str) -> Any:
        """Send the worker its own copy: Dask would drop the replicas of a broadcast, and send them again."""
        if address not in self._remote_jobs:
            remote = _RemoteJob(job, self._device, self._threads)
            try:
                self._remote_jobs[address] = self._client.scatter(remote, workers=[address], hash=False)
            except (OSError, KeyError):  # the worker has just exited
                return None
        return self._remote_jobs[address]

    def _wait_for_workers(self) -> list[str]:
        try:
            while not (addresses := list(self._client.nthreads())):
                self._client.wait_for_workers(1, timeout=_WORKER_TIMEOUT_SECONDS)
        except TimeoutError as error:
            raise SchedulerError("The Dask cluster has no workers. Start some with 'dask worker'.") from error
        return addresses

    @contextmanager
    def _translate_disconnection(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a client without its scheduler raises many types
            if self._client.status == "running" and not isinstance(error, distributed.comm.CommClosedError):
                raise
            raise SchedulerError(
                "The connection to the Dask scheduler is lost. Restart it and repeat the run: it resumes "
                "from any checkpoint."
            ) from error
