import pytest

import polytoken as pt
from polytoken.datasets.examples import Input, Reader
from polytoken.registry import get_domain

pytest.importorskip("lancedb")


@pytest.fixture
def untrained(scrambled):
    """Make a run of one domain with random weights: equal inputs still get equal vectors, and others do not."""

    def make(domain, column=None, width=32, **options):
        declared = get_domain(domain)
        if domain in ("text", "code"):
            options["vocab"] = pt.train_vocabulary(["def return the memory of a model"], size=270)
        spec = Input(column or domain, domain, files=not declared.written)
        model = scrambled({domain: options}, depth=1, width=width)
        reader = Reader((spec,), {domain: declared.resolve(options)})
        return pt.Run(models=(model,), reader=reader, targets=(), context=None, report={"tasks": {}})

    return make
