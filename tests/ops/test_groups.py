"""The raw ops behind `gnnops.torch_scatter`, whose values its own tests check."""

import pytest
import torch
from torch.testing import assert_close

from gnnops.ops import groups

INDEX = torch.tensor([0, 2, 0, 2, 2, 3])
LAYOUTS = {
    "vector": (INDEX, 1, False),
    "elements": (torch.stack([INDEX, 3 - INDEX, INDEX // 2], 1)[None], 0, False),
    "pointers": (torch.tensor([[0, 2, 2, 5, 6]]), 0, True),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("combine", [groups.SUM, groups.MEAN, groups.MAX])
def test_opcheck_and_forward_mode(layout, combine):
    index, start, pointers = LAYOUTS[layout]
    src = torch.randn(2, 6, 3, dtype=torch.float64, requires_grad=True)
    reduce, spread = torch.ops.gnnops.reduce_by_index, torch.ops.gnnops.spread_by_index
    checks = "test_schema", "test_autograd_registration", "test_faketensor"

    def there_and_back(x):
        found = reduce(x, index, 1, start, 4, combine, pointers)[0]
        return spread(found, index, 1, start, 6, pointers)

    torch.library.opcheck(reduce, (src, index, 1, start, 4, combine, pointers), test_utils=checks)
    torch.library.opcheck(spread, (src[:, :4], index, 1, start, 6, pointers), test_utils=checks)
    tangent = torch.randn_like(src)
    moved = (there_and_back(src + 1e-7 * tangent) - there_and_back(src)) / 1e-7
    assert_close(torch.func.jvp(there_and_back, (src,), (tangent,))[1], moved, rtol=0, atol=1e-6)
