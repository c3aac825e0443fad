import pandas as pd
import pytest

from gpucausal._discover.stability import gram_blocks
from gpucausal._expression import correlation, subsampling
from gpucausal._expression.correlation import Correlator
from tests.networks import make_linear_network, run_discover


@pytest.fixture
def computed_blocks(monkeypatch):
    """The blocks whose products were computed. Ctrl-C comes at the twentieth."""
    monkeypatch.setattr(subsampling, "MIN_SAMPLES_FOR_BLOCKS", 100)
    monkeypatch.setattr(gram_blocks, "_DISK_BYTES_PER_SECOND", 1e30)
    done, requested = [], []
    cache_block_gram, compute_gram = Correlator.cache_block_gram, correlation.compute_gram

    def record_request(self, block, saved=None):
        requested.append(block)
        return cache_block_gram(self, block, saved)

    def record_product(*arguments):
        done.append(requested[-1])
        if len(done) == 20:
            raise KeyboardInterrupt
        return compute_gram(*arguments)

    monkeypatch.setattr(Correlator, "cache_block_gram", record_request)
    monkeypatch.setattr(correlation, "compute_gram", record_product)
    return done


def test_a_resumed_run_does_not_multiply_its_blocks_again(computed_blocks, tmp_path, device):
    X, context = make_linear_network(0, 12, (200, 150))
    options = {"method": "lcd-bst", "device": device}
    with pytest.raises(KeyboardInterrupt):
        run_discover(X, context, checkpoint=tmp_path, **options)
    resumed = run_discover(X, context, checkpoint=tmp_path, **options)
    assert computed_blocks[20:] == list(range(19, 32))
    pd.testing.assert_frame_equal(resumed.edges, run_discover(X, context, **options).edges, check_exact=True)

    for other in ({"X": X + X.shift(1, fill_value=0)}, {"X": X, "seed": 1}):
        before = len(computed_blocks)
        run_discover(context=context, checkpoint=tmp_path, **other, **options)
        assert computed_blocks[before:] == list(range(32))
