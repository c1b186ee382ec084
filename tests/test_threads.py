import torch
import torch.nn.functional as F

from gnnops._threads import cross_entropy


def test_cross_entropy_is_pytorchs_and_restores_the_threads():
    scores, y = (
        torch.randn(9, 4, requires_grad=True),
        torch.randint(-1, 4, (9,)).index_fill(0, torch.tensor(0), 1),
    )
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        losses = cross_entropy(scores, y), F.cross_entropy(scores, y, ignore_index=-1)
        found, expected = ((loss, *torch.autograd.grad(2 * loss, scores)) for loss in losses)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
