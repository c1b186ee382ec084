import torch
import torch.nn.functional as F

from gnnops.ops.embed import embed
from tests.promises import Case, Promises, values


class TestEmbed(Promises):
    def case(self, size, width):
        starts, limits = torch.tensor([1, 4]), torch.tensor([3, 5])
        label = torch.randint(-1, 7, (5000 if size == "large" else 7 * size, 2))
        known = (label >= 0) & (label < limits)
        columns = (F.one_hot((label + starts) * known, 9) * known[..., None]).sum(1).double()
        return Case(
            lambda labels, weight, bias: embed(weight, bias, *labels),
            lambda weight, bias: columns @ weight + bias,
            (label, starts, limits),
            {"weight": values(9, width), "bias": values(width)},
        )

    def misshapen(self, name, value):
        return [value[None]]

    def independent_axis(self, name, value):
        return -1

    def compare_non_finite(self, found, expected):
        """One-hot zeros spread a NaN in the reference, so only its finite entries count."""
        (ours,), (theirs,) = found, expected
        super().compare_non_finite([ours.cpu()[theirs.isfinite()]], [theirs[theirs.isfinite()]])
        assert ours.isfinite().all() == theirs.isfinite().all()
