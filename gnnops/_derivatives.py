"""Ops with derivatives: gradients of any order, forward mode and the transforms of torch.func.

An op's fused backward kernel serves the ordinary gradient. Everything else rests on a few
multilinear ops, whose derivatives are those same ops. Every other op gives its formula in terms of
them and of PyTorch's ops, or it refuses.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd.forward_ad import make_dual
from torch.compiler import is_compiling

from gnnops import _compat
from gnnops._compat import is_transformed, needs_dispatcher
from gnnops._library import LIBRARY, Fake, by_name, register, require_constant, split_dual
from gnnops._schema import Arguments, Schema, arguments

Tensors = dict[str, Tensor | None]

# Backward passes under way whose tensors may be wrapped, which only the dispatcher understands.
# The dispatcher is always right, so it does no harm that other threads see these too.
_unusual_passes: list[None] = []


@contextmanager
def through_dispatcher() -> Iterator[None]:
    """A context in which no op takes its short cut."""
    _unusual_passes.append(None)
    try:
        yield
    finally:
        _unusual_passes.pop()


class Differentiable:
    """An op with derivatives. Call it with a keyword for each argument of its schema.

    The functions below take the call's `Arguments`, `a`. There `a.needed` names the inputs whose
    gradients are wanted.

    Args:
        inputs: the names of the tensors that have gradients.
        gradients: `gradients(a, *upstream)` gives those of the inputs, by name. Of several upstream
            gradients, that of an unused result is None.
        keep: `keep(a, output)` gives the tensors to save, which the other functions then find in
            `a`. By default they are the inputs. The first and the last may be left out if no
            derivative depends on them.
        outputs: the number of leading results that have gradients.
        formula: `formula(a)` computes those results with ops that have all derivatives.
        multilinear: whether a call is linear in each input, and `gradients` is made of ops that
            have all derivatives when `a.fused` is false. Such a call needs no formula.
        adjoint: for a call that is linear in its first input and needs no other gradient,
            `adjoint(a)` may give the arguments to change so that the op computes its own gradient;
            or else None. That is the cheapest way back, and can replace `keep` and `gradients`.
        channels: the inputs that may have any trailing axes, which the op treats alike.
    """

    def __init__(
        self,
        schema: str,
        fake: Fake,
        *,
        inputs: Sequence[str],
        gradients: Callable[..., Tensors] | None = None,
        keep: Callable[[Arguments, Any], Tensors] | None = None,
        outputs: int = 1,
        formula: Callable[[Arguments], Any] | None = None,
        multilinear: Callable[[Arguments], bool] | bool = False,
        adjoint: Callable[[Arguments], dict[str, Any] | None] | None = None,
        channels: Collection[str] = (),
    ) -> None:
        self.schema, self.inputs, self.outputs = Schema(schema), tuple(inputs), outputs
        self.formula, self.adjoint = formula, adjoint
        self.gradients: Callable[..., Tensors] = gradients or self._by_adjoint
        if gradients is None:
            keep, multilinear = lambda *_: {}, True
        self.keep = keep or (lambda a, _: {name: vars(a)[name] for name in inputs})
        self.multilinear = multilinear if callable(multilinear) else lambda _: multilinear
        self.op = register(self.schema, by_name(self.schema, fake), channels)
        LIBRARY.impl(self.op, self._differentiate, "Autograd", with_keyset=True)

        title = self.schema.name.title().replace("_", "")
        self._function = _compat.new_function(title, self._forward, self._backward)
        self._apply = _compat.direct_apply(self._function)
        linear = _compat.new_function(title, self._linear_forward, self._linear_backward)
        self._apply_linear = _compat.direct_apply(linear)
        self._kernel = _compat.direct_kernel(self.op)
        self._blank = dict.fromkeys(inputs)
        self._needed = cache(
            lambda flags: frozenset(n for n, on in zip(inputs, flags[1:], strict=True) if on)
        )

    def __call__(self, **named: Any) -> Any:
        return self.call(named)

    def call(self, named: dict[str, Any]) -> Any:
        """The op on a dictionary of its arguments, which it may change."""
        if is_compiling() or _unusual_passes or needs_dispatcher():
            return self.op(*self.schema.flatten(named))
        # On a batch of molecules, the dispatcher's Python kernels take longer than ours.
        output = self._kernel(self.schema.flatten(named))
        return self.attach(named, output) if is_grad_enabled() else output

    def attach(self, named: dict[str, Any], output: Any) -> Any:
        """Gives gradients to what the op computes from these arguments. For eager mode only."""
        a = Arguments()
        a.__dict__ = named
        if self.adjoint and (changes := self.adjoint(a)):
            self._apply_linear([named, changes, output], named[self.inputs[0]])
        else:
            self._apply([a, output], *map(named.get, self.inputs))
        return output

    def _linear_forward(self, ctx: Any, call: list[Any], _: Tensor) -> Tensor:
        named, changes, output = call
        named.update(changes)
        ctx.named, ctx.factors = named, [n for n in self.inputs[1:] if named[n] is not None]
        if ctx.factors:
            ctx.save_for_backward(*map(named.get, ctx.factors))
        named.update(self._blank)
        return output[0] if type(output) is tuple else output

    def _linear_backward(self, ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        named = {**ctx.named, self.inputs[0]: grad}
        if ctx.factors:
            named.update(zip(ctx.factors, ctx.saved_tensors))  # noqa: B905
        flat = self.schema.flatten(named)
        found = self.op(*flat) if is_grad_enabled() or is_transformed(grad) else self._kernel(flat)
        return None, found[0] if type(found) is tuple else found

    def _by_adjoint(self, a: Arguments, grad: Tensor) -> Tensors:
        changes = self.adjoint and self.adjoint(a)
        return {self.inputs[0]: self.call({**vars(a), **(changes or {}), self.inputs[0]: grad})}

    def _forward(self, ctx: Any, call: list[Any], *inputs: Any) -> Any:
        """Ties the results of a call, [arguments, output], to its inputs, in place."""
        a, output = call
        a.needed = self._needed(ctx.needs_input_grad)
        kept = self.keep(a, output)
        ctx.save_for_backward(*kept.values())
        first, last = inputs[0], inputs[-1]
        ctx.record = a.__dict__, [*kept], first.shape, last is not None and last.shape, first.dtype
        a.__dict__.update(self._blank)
        if type(output) is not tuple:
            return output
        if self.outputs == 1:
            return output[0]
        ctx.set_materialize_grads(False)
        return output[: self.outputs]

    def _backward(self, ctx: Any, *upstream: Any) -> tuple[Tensor | None, ...]:
        given = upstream[0] if upstream[0] is not None else upstream[-1]
        if given is None:
            return None, *self._blank.values()
        named, kept, first_shape, last_shape, dtype = ctx.record
        a = Arguments()
        a.__dict__ = named = named.copy()
        named.update(zip(kept, ctx.saved_tensors))  # noqa: B905
        named["fused"] = fused = not (is_grad_enabled() or is_transformed(given))
        if fused:
            return None, *map(self.gradients(a, *upstream).get, self.inputs)
        with through_dispatcher():
            for name, shape in ((self.inputs[0], first_shape), (self.inputs[-1], last_shape)):
                if named[name] is None and shape is not False:
                    named[name] = torch.zeros((), dtype=dtype, device=given.device).expand(shape)
            return None, *map(self._composed_gradients(a, upstream).get, self.inputs)

    def _composed_gradients(self, a: Arguments, upstream: Sequence[Any]) -> Tensors:
        """Gradients that can be differentiated and batched in their turn."""
        again = is_grad_enabled()
        if self.multilinear(a) or not (self.formula or again):
            return self.gradients(a, *upstream)
        with torch.enable_grad():
            wanted = {}
            for name in a.needed:
                # A view keeps the gradient partial when one input was computed from another.
                view = vars(a)[name].view_as(vars(a)[name])
                wanted[name] = view if view.requires_grad else _new_leaf(view)
            results = self._evaluate(vars(a) | wanted)
        used = [pair for pair in zip(results, upstream, strict=True) if pair[1] is not None]
        results, upstream = zip(*used, strict=True)
        grads = torch.autograd.grad(
            results, list(wanted.values()), upstream, create_graph=again, materialize_grads=True
        )
        return dict(zip(wanted, grads, strict=True))

    def _evaluate(self, named: dict[str, Any]) -> tuple[Tensor, ...]:
        if self.formula is None:
            raise RuntimeError(
                f"gnnops.{self.schema.name} has no second derivative, and none in forward mode or "
                "under torch.func; call backward() without create_graph=True"
            )
        device = next(named[name].device for name in self.inputs if named[name] is not None)
        with torch.autocast(device.type, enabled=False):
            found = self.formula(arguments(named))
        return found if isinstance(found, tuple) else (found,)

    def _differentiate(self, keys: Any, *flat: Any) -> Any:
        """The raw op's Autograd kernel. Each level of torch.func calls it on its own tensors."""
        if not (is_grad_enabled() or _compat.may_have_tangents()):  # as in compiled code
            return _compat.below_autograd(self.op, keys, flat)
        named = self.schema.name_all(flat)
        require_constant(self.op, [v for name, v in named.items() if name not in self.inputs])
        given = {name: named[name] for name in self.inputs if named[name] is not None}
        duals = {name: split_dual(tensor) for name, tensor in given.items()}
        tangents = {name: tangent for name, (_, tangent) in duals.items() if tangent is not None}
        tracked = is_grad_enabled() and any(t.requires_grad for t in given.values())
        transformed = tangents or (tracked and _compat.under_transform())
        if transformed and not self.multilinear(arguments(named)):
            return self._by_formula(named, given)
        if tangents:
            return self._product_rule(named | {name: duals[name][0] for name in tangents}, tangents)
        output = _compat.below_autograd(self.op, keys, flat)
        if tracked:
            _compat.apply_in_kernel(
                self._function, [arguments(named), output], *map(named.get, self.inputs)
            )
        return output

    def _by_formula(self, named: dict[str, Any], given: dict[str, Tensor]) -> Any:
        """The formula's results. The kernel supplies those that have no gradient."""
        constant = named | {name: tensor.detach() for name, tensor in given.items()}
        output = self.op(*self.schema.flatten(constant))
        named["needed"] = frozenset(given)
        results = self._evaluate(named | self.keep(arguments(named), output) | given)
        return (*results, *output[self.outputs :]) if isinstance(output, tuple) else results[0]

    def _product_rule(self, named: dict[str, Any], tangents: dict[str, Tensor]) -> Any:
        def results(values: dict[str, Any]) -> tuple[Tensor, ...]:
            found = self.op(*self.schema.flatten(values))
            return found if isinstance(found, tuple) else (found,)

        first, *others = results(named)
        terms = [results(named | {n: t.to(named[n].dtype)})[0] for n, t in tangents.items()]
        dual = make_dual(first, sum(terms[1:], terms[0]), level=0)
        return (dual, *others) if others else dual


def _new_leaf(like: Tensor) -> Tensor:
    """Stands in for an input that was not kept. Inside vmap, `requires_grad_()` is refused."""
    return torch.zeros(like.shape, dtype=like.dtype, device=like.device, requires_grad=True)
