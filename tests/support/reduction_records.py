"""Each differentiable reduction, beside what it means for a dense tensor (*batch, M, N, width)."""

import torch


def merged(values, dim):
    """With a pair of axes as one."""
    return (values.flatten(*dim), dim[0]) if isinstance(dim, tuple) else (values, dim)


def ranking(descending):
    def dense(values, weight, dim):
        values, axis = merged(values, dim)
        best = values.sort(dim=axis, descending=descending, stable=True).values.narrow(axis, 0, 2)
        return best.movedim(axis, -2).squeeze(-1)

    return dense


def plain(name):
    def dense(values, weight, dim):
        values, axis = merged(values, dim)
        result = getattr(values, name)(axis)
        return result[0] if isinstance(result, tuple) else result

    return lambda formula, weight, dim, **options: getattr(formula, name)(dim, **options), dense


def weights(values, dim):
    return (values - values.logsumexp(dim, keepdim=True)).exp()


# Both take the values, a positive weight that only some use, and the axis.
REDUCTIONS = {
    **{name: plain(name) for name in ("sum", "mean", "var", "std", "prod", "min", "max")},
    "logsumexp": plain("logsumexp"),
    "weighted logsumexp": (
        lambda formula, weight, dim, **options: formula.logsumexp(dim, weight=weight, **options),
        lambda values, weight, dim: (values + weight.log()).logsumexp(dim),
    ),
    "sumsoftmaxweight": (
        lambda formula, weight, dim, **options: formula.sumsoftmaxweight(weight, dim, **options),
        lambda values, weight, dim: (weights(values, dim) * weight).sum(dim),
    ),
    "Kmin": (lambda formula, _, dim, **options: formula.Kmin(2, dim, **options), ranking(False)),
    "Kmax": (lambda formula, _, dim, **options: formula.Kmax(2, dim, **options), ranking(True)),
}


def _shares(parts, generator):
    """Of few bits, so that they are the same in every dtype."""
    return [torch.randn(part.shape, generator=generator).bfloat16() for part in parts]


def derivatives(result, inputs, order):
    """The result, and gradients of rising order: each of a fixed mixture of the last ones."""
    generator, latest, found = torch.Generator().manual_seed(0), [result], [result]
    for remaining in reversed(range(order)):
        shares = _shares(latest, generator)
        mixture = sum((part * s.to(part)).sum() for part, s in zip(latest, shares, strict=True))
        # The sum with 0 keeps a constant mixture differentiable.
        mixture = mixture + 0 * inputs[0].flatten()[0]
        latest = torch.autograd.grad(
            mixture, inputs, create_graph=remaining > 0, materialize_grads=True
        )
        # torch's own zero gradients may have no memory.
        found += [part.clone() for part in latest]
    return found


def derivatives_in_jax(function, inputs, order):
    """The same numbers, under `jax.jit`."""
    import jax

    def differentiated(step, shares):
        def mixture(*at):
            pairs = zip(step(*at), shares, strict=True)
            return sum((part * s.float().numpy().astype(part.dtype)).sum() for part, s in pairs)

        return jax.grad(mixture, tuple(range(len(inputs))))

    generator, steps = torch.Generator().manual_seed(0), [lambda *at: [function(*at)]]
    for _ in range(order):
        shares = _shares(jax.eval_shape(steps[-1], *inputs), generator)
        steps.append(differentiated(steps[-1], shares))
    return jax.jit(lambda *at: [part for step in steps for part in step(*at)])(*inputs)
