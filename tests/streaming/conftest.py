import pytest

from gpucausal._discover.stability import memory_plan
from gpucausal.data.matrix import lazy, rows
from gpucausal.io import anndata_reader, stored_rows


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """Stream every file, in many chunks and requests."""
    monkeypatch.setattr(anndata_reader, "MIN_STREAMED_VALUE_COUNT", 1)
    monkeypatch.setattr(memory_plan, "_MAX_LOADED_BYTES", 0)
    monkeypatch.setattr(rows, "_CHUNK_VALUE_COUNT", 12_000)
    monkeypatch.setattr(lazy, "_PIECE_VALUE_COUNT", 15_000)
    monkeypatch.setattr(stored_rows, "_MAX_GAP", 100)
    monkeypatch.setattr(stored_rows, "_MAX_SPAN", 5_000)
